"""Tries an environment's habits on two spare instances, which neither train nor evaluate.

Each comparison is between instances that have played equally many episodes, so that a schedule is
not taken for another habit.
"""

import enum

import numpy as np

from .environment import Environment, global_generators_kept
from .episodes import Episode

ACTIONS = 0.5, -0.25


class Habit(enum.Enum):
    UNREPEATABLE = enum.auto()  # With it, no other can be found.
    IGNORES_SEED = enum.auto()  # but draws from np_random, which `Environment` seeds
    REMEMBERS = enum.auto()  # One seed gives another episode the second time.
    SHARES_WORLD = enum.auto()


def trial(env: Environment, seed: int | None, neighbour: Environment | None = None) -> Episode:
    """The first steps of an episode. Before each, the neighbour plays as an evaluation would."""
    env.reset(seed)
    for value in ACTIONS:
        if neighbour:
            with global_generators_kept():
                trial(neighbour, (seed or 0) ^ 1)
        if any(env.step(np.full(env.spaces.action_size, value, np.float32))[2:]):
            break
    return env.episode


@global_generators_kept()
def habits(one: Environment, other: Environment, seed: int) -> list[Habit]:
    ours, theirs = ([trial(env, seed), trial(env, None)] for env in (one, other))
    if any(map(Episode.difference, ours, theirs)):
        return [Habit.UNREPEATABLE]
    again = trial(one, seed)
    other.seeds_generator = False
    found = {
        Habit.IGNORES_SEED: again.difference(trial(other, seed)),
        Habit.REMEMBERS: again.difference(ours[0]),
    }
    other.seeds_generator = True
    # A count that all instances keep together may change the task during one test, but not all.
    shares = all(disturbs(one, other, seed) for _ in range(3))
    return [habit for habit, sign in (found | {Habit.SHARES_WORLD: shares}).items() if sign]


def disturbs(one: Environment, other: Environment, seed: int) -> bool:
    difference = trial(one, seed).difference(trial(other, seed, neighbour=one))
    if difference:
        trial(other, seed)  # The next test falls elsewhere in a short cycle.
    return bool(difference)
