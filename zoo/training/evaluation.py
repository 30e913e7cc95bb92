"""Plays episodes with the deterministic policy."""

import itertools
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..config.config import TrainConfig
from ..config.protocol import Agent
from ..envs import registry
from ..envs.changing import ChangingEnvironment
from ..envs.environment import Environment, global_generators_kept
from ..errors import explained


def make_environment(config: TrainConfig, render: bool = False) -> Environment:
    run = config.run

    def make(name: str | None = None, kwargs: dict[str, Any] | None = None) -> Any:
        with global_generators_kept(run.seed):
            if config.factory:
                with registry.making():
                    return config.factory()
            arguments = run.env_kwargs | (kwargs or {})
            return registry.make(name or config.task, run.seed, arguments, render)

    options: dict[str, Any] = {"bounds": run.action_bounds, "repeat": run.action_repeat}
    with explained(config.task):
        if run.task_steps:
            return ChangingEnvironment(make, run, run.seed, **options)
        return Environment(make(), **options)


class Played(NamedTuple):
    returns: list[float]
    successes: list[float | None]

    @property
    def figures(self) -> dict[str, float]:
        returns = self.returns
        found = {"return": statistics.fmean(returns), "std": statistics.pstdev(returns)}
        found |= {"min": min(returns), "max": max(returns)}
        return found | success_rate(self.successes)


def success_rate(successes: list[float | None]) -> dict[str, float]:
    """Where only some episodes report success, the others have failed."""
    if all(success is None for success in successes):
        return {}
    return {"success": statistics.fmean(success or 0 for success in successes)}


def play(
    agent: Agent,
    env: Environment,
    episodes: range,
    seed: int,
    max_steps: int,
    on_step: Callable[[], object] | None = None,
) -> Played:
    """An episode's start depends only on `seed` and on its number."""
    played = Played([], [])
    with global_generators_kept():
        for episode in episodes:
            start = np.random.SeedSequence(seed, spawn_key=(5, episode)).generate_state(1)[0]
            env.reset(int(start))
            for _ in itertools.count() if env.has_time_limit else range(0, max_steps, env.repeat):
                *_, terminated, truncated = env.step(agent.act(env.observation, deterministic=True))
                if on_step:
                    on_step()
                if terminated or truncated:
                    break
            played.returns.append(env.episode_return)
            played.successes.append(env.success)
    return played
