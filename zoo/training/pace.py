"""How many updates are due by each environment step."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

from ..config.settings import TrainSettings

KEYS = "replay_ratio", "warmup_steps", "priming_updates", "task_warmup_steps", "task_keeps_buffer"


@dataclass(frozen=True)
class Pace:
    """`replay_ratio` updates for each action after `step`, by which `updates` had been made."""

    step: int
    updates: int
    replay_ratio: float
    repeat: int = 1  # steps for each action
    priming: int = 0  # further updates, at `step`
    task_steps: int = 0
    pause: int = 0  # steps without updates, at the start of each task but the first

    @classmethod
    def of(cls, run: TrainSettings, step: int = 0, updates: int = 0) -> Self:
        """From this moment on. Of the settings, it depends on `KEYS` and on some that are fixed."""
        priming = run.priming_updates if step < run.warmup_steps else 0
        start = max(step, run.warmup_steps), updates, run.replay_ratio
        return cls(*start, run.action_repeat, priming, run.task_steps or 0, run.later_warmup)

    @cached_property
    def ratio(self) -> Fraction:
        return Fraction(self.replay_ratio).limit_denominator(10**9) / self.repeat

    def unpaused(self, step: int) -> int:
        if not 0 < self.task_steps < step:
            return step
        tasks, into = divmod(step, self.task_steps)
        return step - (tasks - 1) * self.pause - min(into, self.pause)

    def updates_by(self, step: int) -> int:
        if step < self.step:
            return self.updates
        steps, ratio = self.unpaused(step) - self.unpaused(self.step), self.ratio
        return self.updates + self.priming + steps * ratio.numerator // ratio.denominator

    def step_of(self, update: int) -> int:
        """The step in which this update, counted from 1, is made."""
        steps = range(0, 2**62, self.repeat)
        return self.repeat * bisect.bisect_left(steps, update, key=self.updates_by)


def within(schedule: Sequence[int], start: int, stop: int) -> Sequence[int]:
    """The part of an agent's schedule from `start` to before `stop`."""
    return schedule[bisect.bisect_left(schedule, start) : bisect.bisect_left(schedule, stop)]


def evenly_spaced(schedule: Sequence[int], count: int) -> set[int]:
    """At most `count` entries, ending with the last."""
    count = min(count, len(schedule))
    return {schedule[(len(schedule) * (i + 1)) // count - 1] for i in range(count)}
