"""The figures of a report."""

import statistics
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from . import plots, stats
from .comparison import Comparison, Ranking, Row
from .groups import Group
from .look import AXES, Look
from .runs import RL
from .stats import Scores
from .tables import drops

FORMATS = "png", "pdf"
STEPS = [1, 2, 2.5, 5, 10]  # between ticks
BANDS = {
    "sd": "mean ± sd",
    "se": "mean ± standard error",
    "ci": "mean with its 95% interval",
    "range": "mean and range",
    "none": "mean",
}
MEASURES = {
    "dormant_0": "dormant share at 0",
    "dormant_0.1": "dormant share at 0.1",
    "grama_0.01": "share with next to no gradient",
    "srank": "srank",
    "effective_rank": "effective rank",
    "weight_norm": "weight norm",
    "gradient_norm": "gradient norm",
    "alpha": "AdaLin's α",
}
Bar = tuple[str, Group, float, float, float]  # name, group for the colour, value, low, high


class Sheets:
    """Draws one kind of runs. A label has the same colour in every figure."""

    def __init__(self, groups: list[Group], look: Look) -> None:
        self.groups, self.kind, self.spread = groups, groups[0].first.kind, look.band
        self.x = AXES.get(look.x, "step") if self.kind is RL else self.kind.x
        by_ratio: dict[tuple[str, str], list[Group]] = defaultdict(list)
        for group in groups:
            by_ratio[group.first.task, group.differences.get("replay_ratio", "")].append(group)
        # As in the papers, each replay ratio gets its own panel, if it has several curves.
        split = all(ratio and len(found) > 1 for (_, ratio), found in by_ratio.items())
        self.in_title = "replay_ratio" if split else ""
        self.facets: dict[str, list[Group]] = defaultdict(list)
        for (task, ratio), found in by_ratio.items():
            self.facets[f"{task}, replay ratio {ratio}" if split else task] += found
        ratios = len({ratio for _, ratio in by_ratio})
        self.columns = ratios if split and 1 < ratios <= 4 else 2 if len(self.facets) == 4 else 3
        ours_first = sorted(groups, key=lambda group: bool(group.first.source))
        ordered = sorted(ours_first, key=lambda group: look.place(group.label()))
        labels = dict.fromkeys(group.label(self.in_title) for group in ordered)
        self.looks = {label: plots.look(index) for index, label in enumerate(labels)}
        for group in (group for group in groups if group.label() in look.colors):
            self.look(group).update(color=look.colors[group.label()], linestyle="-")

    def places(self, group: Group, steps: Any) -> Scores:
        """Where these steps lie on the x-axis."""
        steps = np.asarray(steps, float)
        return steps if self.x == self.kind.x else group.along(self.x, steps)

    def look(self, group: Group) -> dict[str, Any]:
        return self.looks[group.label(self.in_title)]

    def legend(self, groups: list[Group]) -> dict[str, Any]:
        drawn = {group.label(self.in_title) for group in groups}
        behind = {g.label(self.in_title) for g in groups if len(g.finished) < len(g.runs)}
        return {
            label + " (unfinished)" * (label in behind): Line2D([], [], **look)
            for label, look in self.looks.items()
            if label in drawn
        }

    def band(self, axes: Any, group: Group, seeds: pd.DataFrame) -> None:
        """Where only some seeds have a value, the mean is faint and has no band."""
        look, x = self.look(group), self.places(group, seeds.index)
        values = seeds.to_numpy(float)
        present = ~np.isnan(values)
        whole, counts = present.all(axis=1), present.sum(axis=1)
        mean = np.nansum(values, axis=1) / np.where(counts, counts, np.nan)
        if not whole.all():
            axes.plot(x, mean, lw=0.8, alpha=0.5, **look)
        axes.plot(x[whole], mean[whole], lw=1.4, marker="o" * int(whole.sum() == 1), ms=3, **look)
        if seeds.shape[1] > 1 and self.spread != "none":
            ends = edges(values[whole], self.spread)
            axes.fill_between(x[whole], *ends, color=look["color"], alpha=0.16, lw=0)

    def frame(self, axes: Any, title: str, label: str) -> None:
        axes.set(title=title, xlabel=self.x, ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=STEPS, min_n_ticks=3))
        short = EngFormatter(sep="")  # 250k, but not 250m for a quarter of a second
        axes.xaxis.set_major_formatter(lambda x, _: short(x) if abs(x) >= 1 else f"{x:g}")
        plain_numbers(axes.yaxis)

    def curves(self, measure: str, path: Path) -> bool:
        return self.lines(measure, dict.fromkeys(self.facets, np.inf), path)

    def beginnings(self, measure: str, path: Path) -> bool:
        """Beside much longer curves from a CSV, our own runs would be too small to see."""
        ends = {}
        for title, groups in self.facets.items():
            runs = [run for group in groups for run in group.runs if len(run.curve)]
            ours = [run.curve.index[-1] for run in runs if not run.source]
            if ours and any(run.curve.index[-1] > 2 * max(ours) for run in runs):
                ends[title] = max(ours)
        return self.lines(measure, ends, path)

    def lines(self, measure: str, ends: dict[str, float], path: Path) -> bool:
        """A panel for each facet in `ends`, up to that step."""
        found = {
            title: [
                (group, seeds)
                for group in self.facets[title]
                if len(seeds := up_to(group.by_seed(measure), end))
            ]
            for title, end in ends.items()
        }
        found = {title: lines for title, lines in found.items() if lines}
        if not found:
            return False
        figure, panels = plots.panels(len(found), self.columns, (3.6, 2.9))
        marked = False
        for axes, (title, lines) in zip(panels, found.items(), strict=True):
            rugs = []
            for group, seeds in lines:
                self.band(axes, group, seeds)
                if moments := interventions(group):
                    rugs.append((self.places(group, moments), self.look(group)["color"]))
            low, high = axes.get_ylim()
            height = (high - low) * min(0.035, 0.25 / max(1, len(rugs)))
            for row, (places, colour) in enumerate(rugs):
                top = low - row * height
                axes.vlines(places, top - 0.8 * height, top, color=colour, lw=0.6)
            axes.set_ylim(low - (len(rugs) + 0.3) * height, high)
            marked |= bool(rugs)
            self.frame(axes, title, lines[0][0].first.called(measure).replace("_", " "))
        legend = self.legend([group for lines in found.values() for group, _ in lines])
        if marked:
            legend["interventions"] = Line2D([], [], color="grey", marker="|", linestyle="")
        plots.save(figure, path, legend, FORMATS)
        return True

    def plasticity(self, network: str, path: Path) -> bool:
        """The last hidden layer that learns. The twin critics are averaged."""
        means = {id(g): m for g in self.groups if (m := last_layer(g, network)) is not None}
        facets = {
            t: found
            for t, gs in self.facets.items()
            if (found := [g for g in gs if id(g) in means])
        }
        names = [
            n for n in MEASURES if any(table[n].notna().any().any() for table in means.values())
        ]
        if not names:
            return False
        columns = len(names) if len(facets) > 1 else (len(names) + 1) // 2
        figure, panels = plots.panels(len(facets) * len(names), columns, (2.8, 2.2))
        cells = ((title, groups, name) for title, groups in facets.items() for name in names)
        for axes, (title, groups, name) in zip(panels, cells, strict=True):
            for group in groups:
                self.band(axes, group, means[id(group)][name].dropna(how="all"))
            place = axes.get_subplotspec()
            self.frame(axes, MEASURES[name], title * place.is_first_col())
            if len(facets) > 1:  # A column is then one measure, and is named once.
                axes.set_title(MEASURES[name] * place.is_first_row())
                axes.set_xlabel(self.x * place.is_last_row())
            lowest = min(means[id(group)][name].mean(axis=1).min() for group in groups)
            if name == "gradient_norm" and 0 < 100 * lowest < axes.get_ylim()[1]:
                axes.set(yscale="log", ylim=(lowest / 2, None))
                axes.yaxis.set(minor_locator=NullLocator(), major_formatter="{x:g}")
        plots.save(figure, path, self.legend([g for gs in facets.values() for g in gs]), FORMATS)
        return True

    def intervals(
        self,
        panels: list[tuple[str, list[Bar]]],
        path: Path,
        xlim: tuple[float, float] | None = None,
    ) -> bool:
        """One panel below the other, each with its axis's label and its bars."""
        if not (names := [bar[0] for _, bars in panels for bar in bars]):
            return False
        labels = [textwrap.fill(label, 56, break_on_hyphens=False) for label, _ in panels]
        heights = [0.25 * (len(bars) + 0.2) for _, bars in panels]
        margins = sum(0.55 + 0.15 * label.count("\n") for label in labels)
        size = 4.2 + 0.065 * max(map(len, names)), sum(heights) + margins + 0.1
        figure = Figure(figsize=size, layout="constrained")
        column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
        for axes, label, (_, bars) in zip(column, labels, panels, strict=True):
            ticks, groups, values, lows, highs = zip(*bars, strict=True)
            colours = [self.look(group)["color"] for group in groups]
            axes.hlines(range(len(bars)), lows, highs, colours, lw=7, alpha=0.45)
            axes.scatter(values, range(len(bars)), c=colours, s=22, zorder=3)
            axes.set_yticks(range(len(bars)), ticks)
            axes.set(xlabel=label, xlim=xlim, ylim=(len(bars) - 0.4, -0.6))
            plain_numbers(axes.xaxis)
        plots.save(figure, path, {}, FORMATS)
        return True

    def iqm(self, comparison: Comparison, path: Path) -> bool:
        panels = [placed(f"IQM of the {self.score(x)}", x.rows) for x in comparison.rankings]
        return self.intervals(panels, path)

    def score(self, ranking: Ranking) -> str:
        name = self.groups[0].first.measure if self.kind is RL else "accuracy"
        return f"{'rescaled ' * ranking.rescaled}{name} on {listed(ranking.tasks)}"

    def profiles(self, comparison: Comparison, path: Path) -> bool:
        """For each list of the IQM: the share of runs above each score, averaged over the tasks."""
        if not (rankings := [x for x in comparison.rankings if len(x.rows) > 1]):
            return False
        figure, panels = plots.panels(len(rankings), 2, (4.2, 3.1))
        for axes, ranking in zip(panels, rankings, strict=True):
            scores = np.unique(np.concatenate([x for row in ranking.rows for x in row.strata]))
            for row in ranking.rows:
                shares = [1, *stats.profile(row.strata, scores)]
                axes.step(
                    [scores[0], *scores], shares, where="post", lw=1.4, **self.look(row.group)
                )
            words = self.score(ranking), ranking.rows[0].where
            xlabel, title = (textwrap.shorten(x, 56, placeholder=" …") for x in words)
            axes.set(title=title, xlabel=xlabel, ylabel="share of runs above")
            plain_numbers(axes.xaxis)
        groups = [row.group for ranking in rankings for row in ranking.rows]
        plots.save(figure, path, self.legend(groups), FORMATS)
        return True

    def improvement(self, comparison: Comparison, path: Path) -> bool:
        """A panel for each set of tasks and steps on which labels meet the baseline."""
        places: dict[str, list[Row]] = defaultdict(list)
        rivals = [row for pair, row in comparison.chances.items() if pair[1] == comparison.baseline]
        for row in sorted(rivals, key=lambda row: -row.group.ends[1]):
            places[row.where].append(row)
        what = f"probability of beating {comparison.baseline},"
        return self.intervals([placed(what, rows) for rows in places.values()], path, (-0.03, 1.03))

    def drops(self, path: Path) -> bool:
        rows = []
        for group in self.groups:
            if values := drops(group):
                mean, sd = float(np.mean(values)), pd.Series(values).std()
                rows.append(
                    (f"{group.first.task}: {group.label()}", group, mean, mean - sd, mean + sd)
                )
        return self.intervals([("drop in return at an intervention, mean ± sd", rows)], path)


def edges(seeds: Scores, band: str) -> tuple[Scores, Scores]:
    if band == "range":
        return seeds.min(axis=1), seeds.max(axis=1)
    half = seeds.std(axis=1, ddof=1) / (1 if band == "sd" else np.sqrt(seeds.shape[1]))
    half *= stats.reach(seeds.shape[1]) if band == "ci" else 1
    return seeds.mean(axis=1) - half, seeds.mean(axis=1) + half


def plain_numbers(axis: Any) -> None:
    """Ticks show their whole value where it fits. A factor in a corner is easily missed."""
    axis.set_major_locator(MaxNLocator(5, steps=STEPS, min_n_ticks=3))
    axis.get_major_formatter().set_useOffset(False)
    axis.get_major_formatter().set_powerlimits((-8, 9))


def listed(tasks: list[str]) -> str:
    return ", ".join(tasks) if len(tasks) <= 6 else f"{len(tasks)} tasks"


def placed(what: str, rows: list[Row]) -> tuple[str, list[Bar]]:
    """The axis names the step that most rows have. Any other row names its own."""
    usual = statistics.mode(row.where for row in rows)
    names = [row.label + f", {row.where}" * (row.where != usual) + row.mark for row in rows]
    bars = [(name, row.group, *row.estimate) for name, row in zip(names, rows, strict=True)]
    return f"{what} {usual}, with 95% intervals", bars


def up_to(seeds: pd.DataFrame, end: float) -> pd.DataFrame:
    if not len(seeds) or seeds.index[-1] <= end:
        return seeds
    with_end = seeds.reindex(seeds.index.union([end]))
    return with_end.interpolate("index", limit_area="inside").loc[:end].dropna(how="all")


def interventions(group: Group) -> list[float]:
    """Where they fall. Rows without a change of weights are a method's running counts."""
    table = max((run.interventions for run in group.runs), key=len)
    changes = table.filter(like="_weight_change").notna().any(axis=1)
    return list(table[group.first.kind.x][changes].unique()) if changes.any() else []


def last_layer(group: Group, network: str) -> pd.DataFrame | None:
    """Indexed by step or task, with a column for each measure and seed."""
    tables = {run.seed: run.plasticity for run in group.runs if len(run.plasticity)}
    if not tables:
        return None
    table, x = pd.concat(tables, names=["seed"]).reset_index("seed"), group.first.kind.x
    table = table[table["network"].str.startswith(network) & table["gradient_norm"].notna()]
    table = table[table["layer"] == table.groupby(["seed", x])["layer"].transform("max")]
    table = table.reindex(columns=[x, "seed", *MEASURES])  # A stored run may lack a measure.
    return table.groupby([x, "seed"]).mean().unstack() if len(table) else None
