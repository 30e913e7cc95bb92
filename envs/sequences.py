"""What differs from task to task in a sequence. A task depends only on the seed and its number."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..agents.core.settings import Count, Natural, Positive, setting
from .spaces import Spaces

Change = Literal["same", "permute", "drift", "offset"]
Factors = tuple[Positive, Positive] | None
View = tuple[NDArray[np.float32], NDArray[np.float32]]  # x becomes matrix @ x + offset
PHYSICS = "gravity", "friction", "motors"


@dataclass(frozen=True, kw_only=True)
class SequenceSettings:
    sequence: str | None = setting(None, "a name for it in folders and reports", "tasks")
    task_steps: Count | None = setting(None, "the length of each task of a sequence", "tasks")
    task_seed: Natural | None = setting(None, "of the tasks; by default the run's", "tasks")
    task_observations: Change = setting("same", "how they change at each task", "tasks")
    task_actions: Change = setting("same", "how they change at each task", "tasks")
    task_drift: Positive = setting(0.2, "the radians by which `drift` turns them", "tasks")
    task_offset: Positive = setting(0.5, "the largest shift that `offset` draws", "tasks")
    task_gravity: Factors = setting(None, "[low, high] of a factor for each task", "tasks")
    task_friction: Factors = setting(None, "the same for sliding friction", "tasks")
    task_motors: Factors = setting(None, "the same for the actuators' forces", "tasks")
    task_factors: Literal["uniform", "log-uniform"] = setting("uniform", "their draws", "tasks")
    task_envs: tuple[str, ...] = setting((), "environments that take turns", "tasks")
    task_env_kwargs: tuple[dict[str, Any], ...] = setting((), "arguments that take turns", "tasks")
    task_warmup_steps: Natural | None = setting(None, "a later task's steps without updates")
    task_warmup_random: bool = setting(True, "whether those take random actions")
    task_keeps_buffer: bool = setting(False, "whether the earlier tasks' transitions stay")
    task_keeps_temperature: bool = setting(True, "otherwise it starts anew at each task")
    task_keeps_heads: bool = setting(True, "otherwise the output layers are drawn anew")
    task_boundaries: Literal["told", "hidden"] = setting(
        "told", "methods intervene once a task, or by their period"
    )

    def __post_init__(self) -> None:
        fields = dataclasses.fields(SequenceSettings)
        given = [x.name for x in fields if getattr(self, x.name) != x.default]
        if {*given} - {"sequence"} and not self.task_steps:
            raise ValueError(f"{given[-1]} does nothing without task_steps")
        for name in PHYSICS:
            if (bounds := getattr(self, f"task_{name}")) and bounds[0] > bounds[1]:
                raise ValueError(f"task_{name} must be [low, high]")

    def physics(self, seed: int, task: int) -> dict[str, float]:
        """The factor on each quantity that changes."""
        factors = {}
        for place, name in enumerate(PHYSICS):
            if bounds := getattr(self, f"task_{name}"):
                (low, high), share = bounds, self.random(seed, task, 2 + place).random()
                even = self.task_factors == "uniform"
                drawn = low + (high - low) * share if even else low * (high / low) ** share
                factors[name] = drawn if task else 1.0
        return factors

    def view(self, seed: int, task: int, side: int, size: int) -> View | None:
        """Of the observations (side 0) or the actions (side 1). The first task has none."""
        change = (self.task_observations, self.task_actions)[side]
        if change == "same" or not task:
            return None
        matrix, offset, rng = np.eye(size), np.zeros(size), self.random(seed, task, side)
        if change == "permute":
            matrix = rng.permutation(matrix) * rng.choice([-1, 1], size)
        elif change == "offset":
            offset = rng.uniform(-self.task_offset, self.task_offset, size)
        else:
            for earlier in range(1, task + 1):
                matrix = turned(matrix, self.task_drift, self.random(seed, earlier, side))
        return matrix.astype(np.float32), offset.astype(np.float32)

    def random(self, seed: int, task: int, purpose: int) -> np.random.Generator:
        seed = seed if self.task_seed is None else self.task_seed
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(8, task, purpose)))


def turned(matrix: NDArray[Any], angle: float, rng: np.random.Generator) -> NDArray[Any]:
    """`matrix`, followed by a rotation in a random plane."""
    plane = np.linalg.qr(rng.normal(size=(len(matrix), 2))).Q
    cos, sin = math.cos(angle), math.sin(angle) * rng.choice([-1, 1])
    result: NDArray[Any] = matrix + plane @ [[cos - 1, -sin], [sin, cos - 1]] @ (plane.T @ matrix)
    return result


class TaskSpaces(Spaces):
    """The spaces as an agent meets them in one task. They are stored without the task's views."""

    def __init__(self, spaces: Spaces, settings: SequenceSettings, seed: int, task: int) -> None:
        super().__init__(**dataclasses.asdict(spaces))
        self.of_observations = settings.view(seed, task, 0, self.observation_size)
        self.of_actions = settings.view(seed, task, 1, self.action_size)

    def flatten(self, observation: Any) -> NDArray[np.float32]:
        return seen(super().flatten(observation), self.of_observations)

    def scale(self, action: NDArray[np.float32]) -> NDArray[Any]:
        return super().scale(seen(action, self.of_actions))

    def unscale(self, actions: NDArray[Any]) -> NDArray[np.float32]:
        plain, view = super().unscale(actions), self.of_actions
        return plain if view is None else (plain - view[1]) @ view[0]  # The matrix is orthogonal.


def seen(x: NDArray[np.float32], view: View | None) -> NDArray[np.float32]:
    return x if view is None else view[0] @ x + view[1]
