"""One environment as an agent sees it, with episodes that a checkpoint can restore."""

import contextlib
import json
import math
import random
from array import array
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray

from . import EnvError
from .spaces import Spaces

Vector = NDArray[np.float32]


class Environment:
    """Gives flat float32 observations, takes actions in [-1, 1], and checks all numbers."""

    def __init__(self, env: gym.Env[Any, Any], bounds: tuple[float, float] | None = None) -> None:
        if not isinstance(env, gym.Env):
            raise EnvError(f"It is a {type(env).__name__}, not a single Gymnasium environment.")
        self.env = layer = env
        while isinstance(layer, gym.Wrapper):
            if isinstance(layer, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
                raise EnvError(
                    f"{type(layer).__name__} keeps running statistics, which evaluation and the "
                    "saved policy would not share. Scale by fixed numbers instead."
                )
            layer = layer.env
        self.spaces = Spaces.of(env, bounds)
        self.observation: Vector = np.zeros(0, np.float32)
        self.episode_return = 0.0
        self.seed = 0
        self.generators: list[Any] | None = None  # from before the reset; None in a seeded episode
        self.actions = array("f")

    @property
    def has_time_limit(self) -> bool:
        declared = self.env.spec.max_episode_steps if self.env.spec else None
        return math.isfinite(declared or getattr(self.env.unwrapped, "_step_limit", math.inf))

    @property
    def frames_per_second(self) -> float:
        dt = getattr(self.env.unwrapped, "dt", None)
        return float(1 / dt if dt else self.env.metadata.get("render_fps", 30))

    def reset(self, seed: int | None = None) -> Vector:
        if seed is None:
            self.generators = self.generator_states()
        else:
            self.seed, self.generators = seed, None
            seed_global_generators(seed)
            self.env.action_space.seed(seed)
        with simulator_faults():
            observation, _ = self.env.reset(seed=seed)
        self.actions, self.episode_return = array("f"), 0.0
        return self.observe(observation)

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool]:
        if not np.isfinite(action).all():
            raise EnvError("The policy's action is NaN.")
        with simulator_faults():
            observation, given, terminated, truncated, _ = self.env.step(self.spaces.scale(action))
            reward = float(np.asarray(given).item())
        if not abs(reward) <= np.finfo(np.float32).max:
            raise EnvError(f"The environment gave the reward {reward}.")
        self.actions.extend(action.tolist())
        self.episode_return += reward
        return self.observe(observation), reward, bool(terminated), bool(truncated)

    def observe(self, observation: Any) -> Vector:
        self.observation = self.spaces.flatten(observation)
        if not np.isfinite(self.observation).all():
            raise EnvError("The environment gave an observation with NaN or infinity.")
        return self.observation

    def generator_states(self) -> list[Any]:
        own: Any = self.env.unwrapped.np_random  # dm_control has the older kind
        legacy = isinstance(own, np.random.RandomState)
        state = own.get_state(legacy=False) if legacy else own.bit_generator.state
        return [state, global_generators()]

    def state_dict(self) -> dict[str, Any]:
        """Enough to play the current episode again, which works with any simulator."""
        generators = {"at_reset": self.generators, "now": global_generators()}
        actions = np.array(self.actions, np.float32).reshape(-1, self.spaces.action_size)
        return {
            "seed": self.seed,
            "generators": json.dumps(generators, default=np.ndarray.tolist),
            "actions": torch.from_numpy(actions),
            "observation": torch.from_numpy(self.observation),
            "return": self.episode_return,
        }

    def replay(self, state: dict[str, Any]) -> bool:
        """Return to a saved moment. Where that fails, start a new episode and give False."""
        self.reset(state["seed"])
        generators = json.loads(state["generators"])
        if generators["at_reset"]:
            own_state, global_states = generators["at_reset"]
            own: Any = self.env.unwrapped.np_random
            if isinstance(own, np.random.RandomState):
                own.set_state(own_state)
            else:
                own.bit_generator.state = own_state
            set_global_generators(global_states)
            self.reset()
        ended = any(any(self.step(action)[2:]) for action in state["actions"].numpy())
        same = np.array_equal(self.observation, state["observation"].numpy())
        set_global_generators(generators["now"])  # A user's agent may draw from them too.
        if ended or not same or self.episode_return != state["return"]:
            self.reset()
            return False
        return True


@contextlib.contextmanager
def simulator_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise EnvError(f"The environment raised {type(error).__name__}: {error}") from error


def global_generators() -> tuple[Any, Any, Any]:
    """Many home-made environments draw from these."""
    return random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state().numpy()


def set_global_generators(states: tuple[Any, Any, Any]) -> None:
    version, words, gauss = states[0]
    random.setstate((version, tuple(words), gauss))
    np.random.set_state(states[1])
    torch.set_rng_state(torch.as_tensor(states[2], dtype=torch.uint8))


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextlib.contextmanager
def global_generators_kept(seed: int | None = None) -> Iterator[None]:
    """Whatever is drawn inside leaves no trace in the global generators."""
    states = global_generators()
    try:
        if seed is not None:
            seed_global_generators(seed)
        yield
    finally:
        set_global_generators(states)
