"""The statistics of Agarwal et al. (2021). A stratum holds the runs' scores on one task."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Scores = NDArray[np.float64]
RESAMPLES = 2000
BATCH = 250  # resamples at a time, which bounds the memory


class Estimate(NamedTuple):
    """With a 95% interval, which is NaN where some stratum has only one run."""

    value: float
    low: float
    high: float


def estimate(statistic: Callable[..., Any], strata: Sequence[Scores]) -> Estimate:
    """A percentile bootstrap that resamples each stratum by itself, the same way each time."""
    value = float(statistic(*strata))
    if min(map(len, strata)) < 2:
        return Estimate(value, np.nan, np.nan)
    rng = np.random.default_rng(0)
    picks = [rng.integers(len(scores), size=(RESAMPLES, len(scores))) for scores in strata]
    values = [
        statistic(*(s[p[start : start + BATCH]] for s, p in zip(strata, picks, strict=True)))
        for start in range(0, RESAMPLES, BATCH)
    ]
    return Estimate(value, *np.percentile(np.concatenate(values), [2.5, 97.5]))


def iqm(strata: Sequence[Scores]) -> Estimate:
    """The mean of the middle half of all scores."""
    return estimate(lambda *scores: stats.trim_mean(np.concatenate(scores, -1), 0.25, -1), strata)


def wins(x: Scores, y: Scores) -> Any:
    """The share of pairs with x above y, along the last axis, from the sum of x's ranks."""
    n, m = x.shape[-1], y.shape[-1]
    ranks = stats.rankdata(np.concatenate([x, y], -1), axis=-1)
    return (ranks[..., :n].sum(-1) - n * (n + 1) / 2) / (n * m)


def improvement(first: Sequence[Scores], second: Sequence[Scores]) -> Estimate:
    """The chance that a run of `first` beats one of `second`, averaged over tasks. Ties halve."""

    def chance(*scores: Scores) -> Any:
        pairs = zip(scores[: len(first)], scores[len(first) :], strict=True)
        return np.mean([wins(x, y) for x, y in pairs], 0)

    return estimate(chance, [*first, *second])


def profile(strata: Sequence[Scores], levels: Scores) -> Scores:
    """The share of a task's runs above each level, averaged over the tasks."""
    return np.asarray(np.mean([(scores[:, None] > levels).mean(0) for scores in strata], 0))


def reach(count: Any) -> Any:
    """Half the 95% interval of a mean of so many values, in standard errors (Student's t)."""
    return stats.t.ppf(0.975, count - 1)


def thirds(curve: Scores) -> list[Scores]:
    """The last two are rounded up, so the first may be shorter."""
    length = math.ceil(len(curve) / 3)
    return np.split(curve, [-2 * length, -length])


def area(x: Scores, y: Scores) -> float:
    """The area under a curve divided by its width, so that it is in the curve's units."""
    return float(np.trapezoid(y, x) / (x[-1] - x[0]) if len(x) > 1 else y[0])
