"""Pools runs that differ only in their seed."""

import dataclasses
import functools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..agents import AGENTS
from ..envs.registry import loosely
from ..errors import ZooError
from .labels import name, shown
from .look import Look
from .runs import Run
from .stats import Scores, thirds

GRID = 1000  # the most points at which seeds with different steps are averaged


def close(first: float, second: float) -> bool:
    """Whether curves that end at these steps count as equally long."""
    return math.isclose(first, second, rel_tol=0.02)


@dataclass
class Group:
    runs: list[Run]
    name: str = ""  # the agent, and the source of its curves
    score: str = ""  # the measure by which all runs on this task are judged
    differences: dict[str, str] = dataclasses.field(default_factory=dict)
    title: str = ""  # the user's own label

    @property
    def first(self) -> Run:
        return self.runs[0]

    def label(self, without: str = "") -> str:
        named = [f"{key}={value}" for key, value in self.differences.items() if key != without]
        return self.title or ", ".join([self.name, *named])

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.finished]

    @functools.cached_property
    def points(self) -> list[tuple[Scores, Scores]]:
        """The steps and scores of each run that counts."""
        return [curve for run in self.finished if len((curve := xy(run, self.score))[0])]

    @functools.cached_property
    def ends(self) -> tuple[float, float]:
        """The earliest and the latest of their last steps."""
        ends = [x[-1] for x, _ in self.points]
        return min(ends), max(ends)

    def along(self, axis: str, steps: Scores) -> Scores:
        """The seeds' mean of a column such as `seconds`, at these steps."""
        if not len(known := self.by_seed(axis)):
            raise ZooError(f"{self.first.origin} has no {axis}. Choose another --x.")
        return np.asarray(np.interp(steps, [0, *known.index], [0, *known.mean(axis=1)]))

    def by_seed(self, measure: str) -> pd.DataFrame:
        """Steps by seeds, interpolated where the seeds' steps differ."""
        curves = [(x, y, r.finished) for r in self.runs for x, y in [xy(r, measure)] if len(x)]
        if not curves:
            return pd.DataFrame()
        steps = np.unique(np.concatenate([x for x, _, _ in curves]))
        if len(steps) > max(GRID, *(len(x) for x, _, _ in curves)):
            steps = steps[np.linspace(0, len(steps) - 1, GRID).astype(int)]
        # A finished seed keeps its last value, so that the mean ends at the table's figure.
        seeds = [np.interp(steps, x, y, np.nan, None if done else np.nan) for x, y, done in curves]
        return pd.DataFrame(np.transpose(seeds), steps)


def xy(run: Run, measure: str) -> tuple[Scores, Scores]:
    table = run.curve if measure in run.curve else run.others
    if measure not in table:
        return np.zeros(0), np.zeros(0)
    x, y = table.index.to_numpy(float), table[measure].to_numpy(float)
    return x[np.isfinite(y)], y[np.isfinite(y)]


def late_score(run: Run) -> float:
    """The mean of the last third of its curve's points."""
    measures = sorted(run.kind.measures, key=lambda name: name != run.measure)
    scores = next((y for m in measures if len(y := xy(run, m)[1])), np.full(1, np.nan))
    return float(thirds(scores)[-1].mean())


def arranged(groups: list[Group], look: Look) -> list[Group]:
    """With the user's labels, order and measure."""
    for group in groups:
        group.title = look.labels.get(group.label(), "")
        group.score = look.measure if look.measure in group.first.kind.measures else group.score
    for (task, label), count in Counter((g.first.task, g.label()) for g in groups).items():
        if count > 1:
            raise ZooError(f"Two labels on {task} would be {label!r}. Give each its own.")
    return sorted(groups, key=lambda group: (group.first.task, look.place(group.label())))


def name_edited_files(runs: list[Run]) -> None:
    """Only a file with two versions parts runs, for seeds may well open different files."""
    versions: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run in runs:
        for file, digest in run.files.items():
            versions[run.task, file].add(digest)
    for run in runs:
        run.settings |= {f: d for f, d in run.files.items() if len(versions[run.task, f]) > 1}


def pooled(runs: list[Run], notes: list[str]) -> list[Group]:
    """A seed that is there twice counts once, with the run that got furthest."""
    name_edited_files(runs)
    spellings: dict[str, str] = {}
    pools: dict[Any, dict[str, Run]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: bool(run.source)):
        if (task := spellings.setdefault(loosely(run.task), run.task)) != run.task:
            notes.append(f"{run.task} is taken to be the task {task}.")
            run.task = task
        settings = frozenset((k, shown(v)) for k, v in run.settings.items() if v is not None)
        seeds = pools[run.task, run.agent, run.source, settings]
        if other := seeds.get(run.seed):
            run, spare = sorted([other, run], key=lambda run: (not run.finished, -len(run.curve)))
            notes.append(
                f"{spare.origin} has the settings and seed of {run.origin}, and is left out."
            )
        seeds[run.seed] = run
    groups = [Group(list(seeds.values())) for seeds in pools.values()]
    lacking = {
        (run.task, measure)
        for run in runs
        for measure in run.kind.measures
        if run.finished and not len(xy(run, measure)[0])
    }
    for group in groups:
        measures = group.first.kind.measures
        group.score = next(
            (m for m in measures if (group.first.task, m) not in lacking), measures[0]
        )
    order = [*AGENTS, "none"]
    return sorted(labelled(groups), key=lambda group: rank(group, order))


def labelled(groups: list[Group]) -> list[Group]:
    """Copies, each named by how it differs from the others."""
    return [
        dataclasses.replace(group, name=agent, differences=differences)
        for group, (agent, differences) in zip(groups, name([g.first for g in groups]), strict=True)
    ]


def rank(group: Group, order: list[str]) -> tuple[Any, ...]:
    """Our runs first, the baseline first among them, and numbers in rising order."""
    run = group.first
    place = order.index(run.agent) % len(AGENTS) if run.agent in order else len(order)
    values = [run.settings[key] for key in group.differences]
    numeric = [(0, v, "") if isinstance(v, int | float) else (1, 0, str(v)) for v in values]
    return run.task, run.source, place, run.agent, numeric
