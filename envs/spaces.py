"""Between an environment's spaces and the agent's flat observations and actions in [-1, 1]."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import EnvError

UNBOUNDED = 1e8  # dm_control writes ±1e10 for "no limit"

# Where an array sits in an observation, and its size. Categories add their counts and first values.
Leaf = tuple[list[Any], int, list[int], list[int]]


@dataclass(frozen=True)
class Spaces:
    """Plain data, so that a checkpoint can hold it and a policy needs no simulator."""

    leaves: list[Leaf]
    low: list[float]
    high: list[float]
    action_shape: list[int]
    action_dtype: str

    @classmethod
    def of(cls, env: Any, bounds: tuple[float, float] | None = None) -> "Spaces":
        from gymnasium.spaces import Box

        space = env.action_space
        if not isinstance(space, Box):
            raise EnvError(
                f"Its actions are {space}, and SAC needs continuous ones. "
                "Choose an environment with a Box action space."
            )
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        if bounds:
            low, high = np.maximum(low, bounds[0]), np.minimum(high, bounds[1])
            if (low > high).any():
                raise EnvError(f"action_bounds {list(bounds)} lie outside its actions, {space}.")
        if max(np.abs(low).max(), np.abs(high).max()) >= UNBOUNDED:
            raise EnvError(
                "Its actions have no finite bounds. Give some: --set 'action_bounds=[-1, 1]'."
            )
        found = list(leaves(env.observation_space, []))
        return cls(found, low.tolist(), high.tolist(), [*map(int, space.shape)], str(space.dtype))

    @cached_property
    def observation_size(self) -> int:
        return sum(sum(counts) or size for _, size, counts, _ in self.leaves)

    @property
    def action_size(self) -> int:
        return len(self.low)

    @cached_property
    def limits(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return np.array(self.low), np.array(self.high)

    def flatten(self, observation: Any) -> NDArray[np.float32]:
        """A new float32 vector: keys in sorted order, categories one-hot."""
        pieces = []
        try:
            for path, _, counts, starts in self.leaves:
                value = observation
                for key in path:
                    value = value[key]
                if counts:
                    chosen = zip(np.ravel(value).tolist(), starts, counts, strict=True)
                    pieces += [one_hot(path, *each) for each in chosen]
                else:
                    pieces.append(value)
            flat = np.concatenate(pieces, axis=None, dtype=np.float32)
            if len(flat) != self.observation_size:
                raise ValueError(f"{len(flat)} numbers instead of {self.observation_size}")
        except (LookupError, TypeError, ValueError) as error:
            raise EnvError(
                f"An observation does not fit the observation space: {error}."
            ) from error
        return flat

    def scale(self, action: NDArray[np.float32]) -> NDArray[Any]:
        """An action in [-1, 1], in the environment's range, shape and type."""
        low, high = self.limits
        scaled = np.minimum(np.maximum(((high + low) + action * (high - low)) / 2, low), high)
        if not self.action_dtype.startswith("float"):
            scaled = scaled.round()
        return scaled.astype(self.action_dtype).reshape(self.action_shape)

    def unscale(self, actions: NDArray[Any]) -> NDArray[np.float32]:
        """The inverse, for flat actions of shape (..., size)."""
        low, high = self.limits
        width = np.where(high > low, high - low, 1)
        return np.asarray((2 * actions - (high + low)) / width, np.float32)


def one_hot(path: list[Any], value: Any, start: int, count: int) -> NDArray[np.bool_]:
    if value not in range(start, start + count):
        where = f" at {''.join(f'[{key!r}]' for key in path)}" if path else ""
        raise ValueError(f"the value {value!r}{where} is not one of {start} to {start + count - 1}")
    return np.asarray(np.arange(count) == value - start)


def leaves(space: Any, path: list[Any]) -> Iterator[Leaf]:
    from gymnasium import spaces

    match space:
        case spaces.Dict() | spaces.Tuple():
            inner: Any = space.spaces
            keys = sorted(inner, key=str) if isinstance(inner, Mapping) else range(len(inner))
            for key in keys:
                yield from leaves(inner[key], [*path, key])
        case spaces.Discrete():
            yield path, 1, [int(space.n)], [int(space.start)]
        case spaces.MultiDiscrete():
            yield path, space.nvec.size, space.nvec.ravel().tolist(), space.start.ravel().tolist()
        case spaces.Box() | spaces.MultiBinary():
            pixels = len(space.shape) >= 3 and space.dtype == np.uint8
            if pixels or sum(side >= 16 for side in space.shape) >= 2:
                raise EnvError(
                    f"Its observations hold an image, of shape {space.shape}, and these agents "
                    "learn from vectors. Use its state instead. If that is no image, wrap the "
                    "environment in gymnasium.wrappers.FlattenObservation."
                )
            yield path, int(np.prod(space.shape)), [], []
        case _:
            raise EnvError(
                f"Its observations hold a {type(space).__name__}, which has no fixed size. "
                "Wrap the environment so that it gives a Box."
            )
