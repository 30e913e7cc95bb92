"""One environment as an agent sees it, with episodes that can be played again."""

import contextlib
import dataclasses
import math
import random
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray

from . import EnvError, registry
from .episodes import Episode
from .faults import OLD_API, OldApi, simulator_faults
from .spaces import Spaces

Vector = NDArray[np.float32]


class Limits(NamedTuple):
    observation: float
    reward: float


FINITE = Limits(*[float(np.finfo(np.float32).max)] * 2)
# Adam squares a gradient, which grows with the reward and with the square of an observation.
# Beyond these sizes, one transition in the buffer makes that overflow float32.
LEARNABLE = Limits(observation=1e10, reward=1e15)
TOO_LARGE = "and learning in float32 overflows beyond ±{:.0e}. Clip or scale it."


class Environment:
    """Gives flat float32 observations, takes actions in [-1, 1], and checks all numbers.

    A reset or a step that fails leaves the records as they were before it.
    """

    def __init__(
        self, env: gym.Env[Any, Any], bounds: tuple[float, float] | None = None, repeat: int = 1
    ) -> None:
        self.bounds, self.repeat, self.task = bounds, repeat, 0
        self.hold(env)
        self.limits = FINITE
        self.seeds_generator = True  # itself, because some environments ignore reset's seed
        self.observation: Vector = np.zeros(0, np.float32)
        self.episode = Episode()
        self.info: Any = {}  # of the latest step
        self.history: list[Episode] | None = None  # A list gets every episode as it starts.

    def hold(self, env: gym.Env[Any, Any]) -> None:
        if any(kind.__module__ == "gym.core" for kind in type(env).__mro__):
            raise OldApi(OLD_API)
        if not isinstance(env, gym.Env):
            raise EnvError(f"It is a {type(env).__name__}, not a single Gymnasium environment.")
        self.env = env
        self.layers = [env]  # from the outermost wrapper to the environment itself
        while isinstance(layer := self.layers[-1], gym.Wrapper):
            if isinstance(layer, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
                raise EnvError(
                    f"{type(layer).__name__} keeps running statistics, which evaluation and the "
                    "saved policy would not share. Scale by fixed numbers instead."
                )
            self.layers.append(layer.env)
        self.spaces = Spaces.of(env, self.bounds)

    def enter(self, task: int) -> None:
        """Become this task of a sequence. A reset must follow."""

    def is_bundled(self) -> bool:
        return registry.is_bundled(self.layers)

    @property
    def episode_return(self) -> float:
        return self.episode.total

    @property
    def observation_axes(self) -> int:
        """Of the first array in an observation. A batch has one more."""
        space: Any = self.env.observation_space
        for key in self.spaces.leaves[0][0]:
            space = space[key]
        return len(space.shape)

    @property
    def success(self) -> float | None:
        """What the latest step's `info` says, if it says anything."""
        info = self.info if isinstance(self.info, Mapping) else {}
        said = info.get("success", info.get("is_success"))
        return None if said is None or np.size(said) != 1 else float(bool(said))

    @property
    def has_time_limit(self) -> bool:
        if any(isinstance(layer, gym.wrappers.TimeLimit) for layer in self.layers):
            return True
        declared = self.env.spec.max_episode_steps if self.env.spec else None
        return math.isfinite(declared or getattr(self.env.unwrapped, "_step_limit", math.inf))

    @property
    def frames_per_second(self) -> float:
        dt = getattr(self.env.unwrapped, "dt", None)
        return float(1 / dt if dt else self.env.metadata.get("render_fps", 30)) / self.repeat

    def reset(self, seed: int | None = None, generators: Any = None) -> Vector:
        """Start from a seed, from an episode's `generators`, or with the generators as they are."""
        if seed is not None:
            seed_global_generators(seed)
            self.env.action_space.seed(seed)
            own: Any = self.env.unwrapped.np_random
            if self.seeds_generator and isinstance(own, np.random.Generator):
                own.bit_generator.state = type(own.bit_generator)(seed).state
        elif generators:
            self.set_generator_states(generators)
        states = self.generator_states() if seed is None else None
        episode = Episode(seed, states, bool(generators), self.task)
        with simulator_faults():
            result: Any = self.env.reset(seed=seed)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise OldApi(f"The environment's reset gave no (observation, info). {OLD_API}")
        self.observe(result[0], episode)
        if (
            self.history and not self.episode.rewound
        ):  # They take 10 kB, and a replay leads to them.
            self.history[-1] = dataclasses.replace(self.episode, generators=None)
        if self.history is not None:
            self.history.append(episode)
        self.episode = episode
        return self.observation

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool]:
        if not np.isfinite(action).all():
            raise EnvError("The policy's action is NaN.")
        scaled, reward = self.spaces.scale(action), -0.0  # which adds nothing to any number
        with simulator_faults():
            for _ in range(self.repeat):
                observation, given, terminated, truncated, self.info = self.env.step(scaled.copy())
                reward += float(np.asarray(given).item())
                if terminated or truncated:
                    break
        if not abs(reward) <= self.limits.reward:
            cause = f", {TOO_LARGE.format(LEARNABLE.reward)}" if math.isfinite(reward) else "."
            raise EnvError(f"The environment gave the reward {reward:g}{cause}")
        episode = self.episode
        self.observe(observation, episode)
        episode.actions.extend(action.tolist())
        episode.total += reward
        episode.over = bool(terminated or truncated)
        return self.observation, reward, bool(terminated), bool(truncated)

    def observe(self, observation: Any, episode: Episode) -> None:
        flat = self.spaces.flatten(observation)
        index = np.abs(flat).argmax()  # of the first NaN, if there is one
        if not abs(flat.item(index)) <= self.limits.observation:
            finite = math.isfinite(flat[index])
            cause = f", {TOO_LARGE.format(LEARNABLE.observation)}" if finite else "."
            raise EnvError(
                f"The environment gave an observation with {flat[index]:g} at index {index}{cause}"
            )
        self.observation, episode.checksum = flat, zlib.crc32(flat.data, episode.checksum or 0)

    def play_again(self, episode: Episode) -> str:
        """Take a recorded episode's actions from its start. Gives how it went otherwise, or ""."""
        self.enter(episode.task)
        self.reset(episode.seed, episode.generators)
        for action in np.array(episode.actions, np.float32).reshape(-1, self.spaces.action_size):
            if any(self.step(action)[2:]):
                break
        return episode.difference(self.episode)

    def generator_states(self) -> list[Any]:
        own: Any = self.env.unwrapped.np_random  # dm_control has the older kind
        legacy = isinstance(own, np.random.RandomState)
        state = own.get_state(legacy=False) if legacy else own.bit_generator.state
        return [state, global_generators()]

    def set_generator_states(self, states: list[Any]) -> None:
        own: Any = self.env.unwrapped.np_random
        if isinstance(own, np.random.RandomState):
            own.set_state(states[0])
        else:
            own.bit_generator.state = states[0]
        set_global_generators(states[1])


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
