"""Brings an environment back to an earlier moment, by playing its actions again."""

import json
from array import array
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .environment import (
    Environment,
    Vector,
    global_generators,
    global_generators_kept,
    set_global_generators,
)
from .episodes import Episode, as_json, packed, unpacked


@dataclass(frozen=True)
class Moment:
    episode: Episode
    observation: Vector
    generators: Any  # the global ones, from which a user's agent may draw too
    history: list[Episode]  # all of the instance's episodes, where they are kept

    @classmethod
    def of(cls, env: Environment) -> "Moment":
        """This stays true as long as `env` does not go on with the same episode."""
        return cls(env.episode, env.observation, global_generators(), list(env.history or []))

    def state_dict(self, seed: int) -> dict[str, Any]:
        episode = self.episode
        return {
            "seed": seed if episode.seed is None else episode.seed,
            "generators": as_json({"at_reset": episode.generators, "now": self.generators}),
            "actions": torch.from_numpy(np.array(episode.actions, np.float32)),
            "observation": torch.from_numpy(self.observation),
            "return": episode.total,
            "checksum": episode.checksum,
            "over": episode.over,
            "task": episode.task,
            "history": packed(self.history) if self.history else None,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Moment":
        generators, history = json.loads(state["generators"]), state.get("history")
        episode = Episode(
            seed=None if generators["at_reset"] else state["seed"],
            generators=generators["at_reset"],
            actions=array("f", state["actions"].numpy().tobytes()),
            checksum=state.get("checksum"),
            total=state["return"],
            over=state.get("over", False),
            task=state.get("task", 0),
        )
        observation = state["observation"].numpy().copy()
        return cls(episode, observation, generators["now"], unpacked(history) if history else [])


def replay_history(env: Environment, history: list[Episode]) -> str:
    """Take a new instance through all that another went through. Gives what differed, or ""."""
    for number, episode in enumerate(history, 1):
        if difference := env.play_again(episode):
            return f"{difference} in episode {number:,}"
    return ""


def replay_episode(env: Environment, moment: Moment) -> str:
    """Play the moment's own episode again. Gives what differed, or ""."""
    difference = env.play_again(moment.episode)
    same = np.array_equal(env.observation, moment.observation)
    return difference or ("" if same else "other observations")


def restore_generators(env: Environment, moment: Moment, after_fault: bool) -> None:
    """After a replay. A call that failed may have drawn numbers that it is to draw again, so then
    the global generators that the environment uses stay where the replay has left them."""
    states = list(moment.generators)
    if after_fault:
        start = env.episode.generators[1] if env.episode.generators else seeded_states(env)
        for index, (before, now) in enumerate(zip(start, global_generators(), strict=True)):
            if as_json(before) != as_json(now):
                states[index] = now
    set_global_generators((states[0], states[1], states[2]))


def seeded_states(env: Environment) -> tuple[Any, Any, Any]:
    with global_generators_kept(env.episode.seed):
        return global_generators()
