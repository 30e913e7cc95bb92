"""The numbers of a report. Only finished runs count in them."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from . import stats
from .columns import LABEL
from .comparison import Comparison, Ranking, span
from .groups import Group, xy
from .labels import shown
from .runs import RL, Kind
from .stats import Estimate

MISSING = "–"


def decimals(values: Iterable[float], least: int) -> int:
    """Enough to show the largest value to 2%, and up to three more if two would look the same."""
    found = set(values)
    if largest := max(map(abs, found), default=0):
        least = max(least, math.ceil(math.log10(50 / largest)))
    apart = [len({round(value, least + more) for value in found}) for more in range(4)]
    return least + apart.index(max(apart))


def usual_decimals(kind: Kind) -> int:
    return 1 if kind is RL else 3


def mean_sd(values: list[float], digits: int) -> str:
    if not values:
        return MISSING
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):z.{digits}f}{spread}"


def with_interval(estimate: Estimate, digits: int) -> str:
    value, low, high = (f"{number:z.{digits}f}" for number in estimate)
    return value if np.isnan(estimate.low) else f"{value} [{low}, {high}]"


def drops(group: Group) -> list[float]:
    """For each run, the mean of the return before a measured intervention less that after."""
    tables = [run.interventions for run in group.finished if "return_after" in run.interventions]
    means = [(table["return_before"] - table["return_after"]).mean() for table in tables]
    return [mean for mean in means if np.isfinite(mean)]


def results(groups: list[Group]) -> pd.DataFrame:
    tasks: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        tasks[group.first.task].append(group)
    return pd.concat(map(task_results, tasks.values()), ignore_index=True).fillna(MISSING)


def best(table: pd.DataFrame) -> pd.DataFrame:
    """Which cells of `results` are the highest of several on their task, as they are printed."""
    scored = table.filter(["final", "IQM [95%]", "area", "success"])
    means = scored.map(lambda cell: cell.split()[0]).apply(pd.to_numeric, errors="coerce")
    tasks = means.groupby(table.iloc[:, 0])
    found = (means == tasks.transform("max")) & (tasks.transform("count") > 1)
    return found.reindex(columns=table.columns, fill_value=False)


def task_results(groups: list[Group]) -> pd.DataFrame:
    """On one task, the figures of a column have the same number of decimals."""
    kind = groups[0].first.kind
    least = usual_decimals(kind)

    def averaged(samples: list[list[float]]) -> list[str]:
        digits = decimals((float(np.mean(sample)) for sample in samples if sample), least)
        return [mean_sd(sample, digits) for sample in samples]

    def seeds(group: Group) -> str:
        unfinished = len(group.runs) - len(group.finished)
        others = {"unfinished": unfinished, "unscored": len(group.finished) - len(group.points)}
        counts = [f"{count} {which}" for which, count in others.items() if count]
        return " + ".join([str(len(group.points)), *counts])

    finals = [[y[-1] for _, y in group.points] for group in groups]
    iqms = [stats.iqm([np.array(sample)]) if sample else None for sample in finals]
    digits = decimals((iqm.value for iqm in iqms if iqm), least)
    columns = {
        kind.task: groups[0].first.task,
        kind.agent: [group.label() for group in groups],
        "seeds": [seeds(group) for group in groups],
        f"last {kind.x}": [span(group.ends) if group.points else MISSING for group in groups],
        "final": averaged(finals),
        "IQM [95%]": [with_interval(iqm, digits) if iqm else MISSING for iqm in iqms],
        "area": averaged([[stats.area(x, y) for x, y in group.points] for group in groups]),
    }
    if kind is RL:
        columns["drop"] = averaged([drops(group) for group in groups])
        rates = [[y[-1] for r in g.finished if len(y := xy(r, "success")[1])] for g in groups]
        if any(rates) and groups[0].first.measure != "success":
            columns["success"] = [mean_sd(sample, 2) for sample in rates]
    else:
        columns["accuracy"] = groups[0].score.removesuffix("_accuracy")
    return pd.DataFrame(columns)


def ranking_lines(ranking: Ranking) -> list[str]:
    least = 3 if ranking.rescaled else usual_decimals(ranking.rows[0].group.first.kind)
    digits = decimals((row.estimate.value for row in ranking.rows), least)
    return [
        f"{r.label}: {with_interval(r.estimate, digits)} {r.where}{r.mark}" for r in ranking.rows
    ]


def winner(ranking: Ranking) -> str:
    first, *others = sorted(ranking.rows, key=lambda row: -row.estimate.value)
    rivals = sum(not row.estimate.high < first.estimate.low for row in others)
    doubt = f"Its interval does not set it apart from {rivals} of the other {len(others)}."
    sure = "Its interval lies above all others."
    return f"The highest IQM is that of {first.label}. {doubt if rivals else sure}"


def numbered(comparison: Comparison) -> dict[str, int]:
    labels = dict.fromkeys(label for pair in comparison.chances for label in pair)
    return {label: number for number, label in enumerate(labels, 1)}


def chance_table(comparison: Comparison) -> pd.DataFrame:
    numbers, rows = numbered(comparison), []
    for first, number in numbers.items():
        found = (comparison.chances.get((first, second)) for second in numbers)
        cells = (with_interval(row.estimate, 2) if row else MISSING for row in found)
        rows.append([f"{number}. {first}", *cells])
    return pd.DataFrame(rows, columns=["row beats column", *map(str, numbers.values())])


def chance_lines(comparison: Comparison) -> list[str]:
    """Which pairs of the table are compared on which tasks, and at which steps."""
    numbers = numbered(comparison)
    pairs: dict[str, list[str]] = defaultdict(list)
    for (first, second), row in comparison.chances.items():
        if numbers[first] < numbers[second]:
            pairs[row.where + row.mark].append(f"{numbers[first]} and {numbers[second]}")
    return [
        f"Compared {where}: {', '.join(found) if len(pairs) > 1 else 'every pair'}."
        for where, found in pairs.items()
    ]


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
            names = {
                "on": group.first.task,
                "label": group.label(),
                "measure": group.first.called(measure),
            }
            pieces.append(pd.DataFrame({**names, "at": seeds.index, **figures}))
    return pd.concat(pieces)


def every_curve(groups: list[Group], whole: bool = False) -> pd.DataFrame:
    """In the form that `zoo report` reads back or, `whole`, with the runs' further columns."""
    pieces, facts = [], []
    for group in groups:
        for run in group.runs:
            kind, ratio = run.kind, run.settings.get("replay_ratio")
            names = {kind.agent: run.agent, kind.task: run.task}
            names |= {"replay_ratio": shown(ratio)} if ratio is not None else {}
            scored = run.curve.where(np.isfinite(run.curve)).dropna(how="all")
            if run.measure != "return":
                scored = scored.rename(columns=run.called)
            if whole:
                scored = scored.join(run.others.drop(columns=[*scored, "seed"], errors="ignore"))
            pieces.append(scored.rename(index=int).reset_index())
            more = {**group.differences, "finished": run.finished, "source": run.source}
            facts.append({**names, "seed": run.seed, **more, LABEL: group.label()})
    curves = pd.concat(pieces, ignore_index=True)
    about = pd.DataFrame(facts, dtype=object)
    about = about.loc[about.index.repeat([len(piece) for piece in pieces])].reset_index(drop=True)
    split = list(about).index("seed") + 1
    table = pd.concat([about.iloc[:, :split], curves, about.iloc[:, split:]], axis=1)
    return table.astype({x: "Int64" for x in ("step", "task") if x in table})
