"""How many updates are due by each environment step."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property


@dataclass(frozen=True)
class Pace:
    """`replay_ratio` updates for each step after `step`, by which `updates` had been made."""

    step: int
    updates: int
    replay_ratio: float

    @cached_property
    def ratio(self) -> Fraction:
        return Fraction(self.replay_ratio).limit_denominator(10**9)

    def updates_by(self, step: int) -> int:
        return (
            self.updates + max(0, step - self.step) * self.ratio.numerator // self.ratio.denominator
        )

    def step_of(self, update: int) -> int:
        """The step in which this update, counted from 1, is made."""
        return self.step + math.ceil((update - self.updates) / self.ratio)


def within(schedule: range, start: int, stop: int) -> range:
    """The part of an agent's schedule from `start` to before `stop`."""
    first, last = (len(range(schedule.start, end, schedule.step)) for end in (start, stop))
    return schedule[first:last]


def evenly_spaced(schedule: range, count: int) -> set[int]:
    """At most `count` entries, ending with the last."""
    count = min(count, len(schedule))
    return {schedule[(len(schedule) * (i + 1)) // count - 1] for i in range(count)}
