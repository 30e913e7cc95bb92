"""The settings of a run, beside those of its learner and its methods."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from ..agents.core.settings import Count, LearnerSettings, Natural, Positive, setting
from ..envs.sequences import SequenceSettings
from ..envs.streams import Change
from .checking import with_role


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    seed: Annotated[int, ">= 0", "< 4294967296"] = setting(0, "of all random numbers")
    device: str = setting("auto", "auto, cpu, cuda or cuda:N", "rounding")
    threads: Literal["auto"] | Count = setting("auto", "for the products on a CPU", "rounding")
    checkpoint_minutes: Positive = setting(5.0, "the longest time between two", "recording")
    snapshot_every: Natural = setting(
        0, "steps, or tasks, between kept copies of the weights; 0 keeps none", "recording"
    )
    wandb: str | None = setting(None, "a Weights & Biases project to log to", "recording")


@dataclass(frozen=True, kw_only=True)
class LoopSettings(RunSettings):
    steps: Count = setting(100_000, "environment steps", "extent")
    warmup_steps: Natural = setting(10_000, "steps with random actions, and no updates")
    replay_ratio: Annotated[float, ">= 1e-6"] = setting(8.0, "updates for each later action")
    action_repeat: Count = setting(1, "steps for which each action is held", "shape")
    priming_updates: Natural = setting(0, "further updates, at the warm-up's end")
    eval_every: Count = setting(5_000, "steps between evaluations; the last is evaluated too")
    eval_episodes: Count = setting(10, "episodes in each evaluation")
    eval_max_steps: Count = setting(10_000, "ends an evaluation episode that has no time limit")
    log_every: Count = setting(250, "steps between TensorBoard points", "recording")
    snapshot_buffer: bool = setting(False, "snapshots keep the buffer, to branch from", "recording")
    measured_interventions: Natural = setting(10, "how many get their returns before and after")
    intervention_episodes: Count = setting(3, "episodes for each of those returns")
    action_bounds: tuple[float, float] | None = setting(None, "[low, high] for every action")
    env_kwargs: dict[str, Any] = field(
        default_factory=dict, metadata={"meaning": "passed to gymnasium.make", "roles": ()}
    )
    single_env: bool = setting(False, "evaluate in the training instance, and make no other")
    check_env: bool = setting(
        True, "probe an environment of your own, and replay all of it on resume", "recording"
    )

    def __post_init__(self) -> None:
        if self.action_bounds and self.action_bounds[0] >= self.action_bounds[1]:
            raise ValueError("action_bounds must be [low, high], with low below high")
        if odd := [key for key in self.env_kwargs if not key.isprintable()]:
            raise ValueError(f"the key {odd[0]!r} of env_kwargs holds an invisible character")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(SequenceSettings, LoopSettings):
    def __post_init__(self) -> None:
        LoopSettings.__post_init__(self)
        SequenceSettings.__post_init__(self)
        for key in ("steps", "task_steps"):
            if (getattr(self, key) or 0) % self.action_repeat:
                raise ValueError(f"{key} must be a multiple of action_repeat, {self.action_repeat}")
        if self.priming_updates and not self.warmup_steps:
            raise ValueError("priming_updates needs warmup_steps, which give it its transitions")
        for key in ("warmup_steps", "task_warmup_steps"):
            if self.task_steps and (steps := getattr(self, key) or 0) >= self.task_steps:
                raise ValueError(f"{key} is {steps:,}, which leaves a task no updates. Lower it")

    @property
    def later_warmup(self) -> int:
        """By default, a task that starts with an empty buffer fills it as the first one did."""
        if self.task_warmup_steps is None:
            return 0 if self.task_keeps_buffer or not self.task_steps else self.warmup_steps
        return self.task_warmup_steps

    @property
    def transitions(self) -> int:
        """The most that the run stores at one time."""
        span = self.steps if self.task_keeps_buffer else self.task_steps or self.steps
        return min(span, self.steps) // self.action_repeat


@dataclass(frozen=True, kw_only=True)
class ContinualSettings(RunSettings):
    dataset: Literal["mnist", "cifar10", "cifar100"] = setting("mnist", "downloaded once")
    data: str | None = setting(None, "a path to use instead of `dataset`", "extent")
    change: Change = setting("labels", "what differs from task to task", "fixed")
    tasks: Count = setting(40, "how many are learned", "extent")
    epochs: Count = setting(1, "passes over each task", "fixed")
    train_size: Count | None = setting(None, "the most inputs in a task", "fixed")
    classes_per_task: Count = setting(5, "with `change: classes`", "fixed")
    keep_classes: bool = setting(False, "whether such a task keeps the earlier classes", "fixed")

    def __post_init__(self) -> None:
        if self.data is not None:  # A run must find it from any folder.
            object.__setattr__(self, "data", str(Path(self.data).expanduser().absolute()))


KINDS = TrainSettings, ContinualSettings, LearnerSettings
# Runs that differ only in these are seeds of one experiment.
INCIDENTAL_KEYS = tuple(dict.fromkeys(with_role(KINDS, "rounding", "recording")))


def digest(values: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:8]
