"""The numbers of a report. Only finished runs count in them."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..listing import packaged_names
from . import stats
from .groups import Group
from .runs import RL
from .stats import Estimate, Scores

MISSING = "–"


def points(group: Group) -> list[tuple[Scores, Scores]]:
    curves = [run.curve[group.score].dropna() for run in group.finished]
    return [(curve.index.to_numpy(float), curve.to_numpy(float)) for curve in curves if len(curve)]


def mean_sd(values: list[float], digits: int) -> str:
    if not values:
        return MISSING
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def with_interval(estimate: Estimate, digits: int) -> str:
    value, low, high = (f"{number:.{digits}f}" for number in estimate)
    return value if np.isnan(estimate.low) else f"{value} [{low}, {high}]"


def drops(group: Group) -> list[float]:
    """For each run, the mean of the return before a measured intervention less that after."""
    tables = [run.interventions for run in group.finished if "return_after" in run.interventions]
    means = [(table["return_before"] - table["return_after"]).mean() for table in tables]
    return [mean for mean in means if not pd.isna(mean)]


def results(groups: list[Group]) -> pd.DataFrame:
    rows = []
    for group in groups:
        kind, curves = group.first.kind, points(group)
        digits, finals = 1 if kind is RL else 3, [y[-1] for _, y in curves]
        unfinished = len(group.runs) - len(group.finished)
        row = {
            kind.task: group.first.task,
            kind.agent: group.label(),
            "seeds": f"{len(curves)}" + (f" + {unfinished} unfinished" if unfinished else ""),
            f"last {kind.x}": f"{max(x[-1] for x, _ in curves):,.0f}" if curves else MISSING,
            "final": mean_sd(finals, digits),
            "IQM [95%]": with_interval(stats.iqm([np.array(finals)]), digits)
            if curves
            else MISSING,
            "area": mean_sd([stats.area(x, y) for x, y in curves], digits),
        }
        if kind is RL:
            row["drop"] = mean_sd(drops(group), digits)
        else:
            row["accuracy"] = group.score.removesuffix("_accuracy")
        rows.append(row)
    return pd.DataFrame(rows)


class Comparison(NamedTuple):
    horizons: dict[str, float]  # by task: the last step that all finished runs reach
    shared: list[str]  # the tasks on which every label has finished runs
    rescaled: bool
    iqms: dict[str, Estimate]
    chances: dict[tuple[str, str], Estimate]


def compare(groups: list[Group]) -> Comparison:
    done = [(group, curves) for group in groups if (curves := points(group))]
    horizons: dict[str, float] = {}
    for group, curves in done:
        task = group.first.task
        horizons[task] = min(horizons.get(task, np.inf), *(x[-1] for x, _ in curves))
    scores: dict[str, dict[str, Scores]] = defaultdict(dict)
    for group, curves in done:
        horizon = horizons[group.first.task]
        if all(x[0] <= horizon for x, _ in curves):
            at_horizon = [np.interp(horizon, x, y) for x, y in curves]
            scores[group.label()][group.first.task] = np.array(at_horizon)
    shared = [task for task in horizons if all(task in own for own in scores.values())]
    own_tasks = {group.first.task for group, _ in done if not group.first.source}
    if own_tasks and not shared:  # Other people's curves often cover more tasks than ours.
        scores = {label: own for label, own in scores.items() if own_tasks & set(own)}
        shared = [task for task in horizons if all(task in own for own in scores.values())]
    # Accuracies share a scale, and so do the returns of DeepMind Control, from 0 to 1,000.
    control = {name for name in packaged_names() if name.islower()}
    rescaled = len(shared) > 1 and groups[0].first.kind is RL and not set(shared) <= control
    for task in shared if rescaled else []:
        pooled = np.concatenate([own[task] for own in scores.values()])
        for own in scores.values():
            own[task] = (own[task] - pooled.min()) / (np.ptp(pooled) or 1)
    iqms = {label: stats.iqm([own[t] for t in shared]) for label, own in scores.items() if shared}
    chances = {}
    for (first, ours), (second, theirs) in itertools.combinations(scores.items(), 2):
        if tasks := [task for task in ours if task in theirs]:
            chance = stats.improvement([ours[t] for t in tasks], [theirs[t] for t in tasks])
            chances[first, second] = chance
            chances[second, first] = Estimate(1 - chance.value, 1 - chance.high, 1 - chance.low)
    return Comparison(horizons, shared, rescaled, iqms, chances)


def chance_table(comparison: Comparison) -> pd.DataFrame:
    labels = list(dict.fromkeys(label for pair in comparison.chances for label in pair))
    rows = []
    for number, first in enumerate(labels, 1):
        found = (comparison.chances.get((first, second)) for second in labels)
        rows.append([f"{number}. {first}", *(with_interval(e, 2) if e else MISSING for e in found)])
    return pd.DataFrame(rows, columns=["row beats column", *map(str, range(1, len(labels) + 1))])


def means(groups: list[Group]) -> pd.DataFrame:
    """The numbers behind the curves, unfinished runs included."""
    pieces = []
    for group in groups:
        kind = group.first.kind
        for measure in kind.measures:
            seeds = group.by_seed(measure).rename(index=int)
            figures = {
                "mean": seeds.mean(axis=1),
                "sd": seeds.std(axis=1),
                "seeds": seeds.count(axis=1),
            }
            names = {"on": group.first.task, "label": group.label(), "measure": measure}
            pieces.append(pd.DataFrame({**names, "at": seeds.index, **figures}))
    return pd.concat(pieces)


def every_curve(groups: list[Group]) -> pd.DataFrame:
    """In the form that `zoo report` reads back."""
    pieces, facts = [], []
    for group in groups:
        for run in group.runs:
            kind, ratio = run.kind, run.settings.get("replay_ratio")
            names = {kind.agent: run.agent, kind.task: run.task}
            names |= {"replay_ratio": f"{ratio:g}"} if isinstance(ratio, int | float) else {}
            pieces.append(run.curve.rename(index=int).reset_index())
            more = {**group.differences, "finished": run.finished, "source": run.source}
            facts.append({**names, "seed": run.seed, **more})
    curves = pd.concat(pieces, ignore_index=True)
    about = pd.DataFrame(facts, dtype=object)
    about = about.loc[about.index.repeat([len(piece) for piece in pieces])].reset_index(drop=True)
    split = list(about).index("seed") + 1
    table = pd.concat([about.iloc[:, :split], curves, about.iloc[:, split:]], axis=1)
    return table.astype({x: "Int64" for x in ("step", "task") if x in table})
