"""The figures of a report."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from .. import plots
from .groups import Group
from .runs import RL
from .tables import Comparison, drops

FORMATS = "png", "pdf"
MEASURES = {
    "dormant_0": "dormant share at 0",
    "dormant_0.1": "dormant share at 0.1",
    "srank": "srank",
    "effective_rank": "effective rank",
    "weight_norm": "weight norm",
    "gradient_norm": "gradient norm",
    "alpha": "AdaLin's α",
}


class Sheets:
    """Draws one kind of runs. A label has the same colour in every figure."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups, self.x = groups, groups[0].first.kind.x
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
        labels = dict.fromkeys(group.label(self.in_title) for group in groups)
        self.looks = {label: plots.look(index) for index, label in enumerate(labels)}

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
        """Mean ± sd. Where only some seeds have a value, the line is faint and has no band."""
        look, x = self.look(group), seeds.index.to_numpy(float)
        mean, whole = seeds.mean(axis=1).to_numpy(), seeds.notna().all(axis=1).to_numpy()
        if not whole.all():
            axes.plot(x, mean, lw=0.8, alpha=0.5, **look)
        axes.plot(x[whole], mean[whole], lw=1.4, marker="o" * int(whole.sum() == 1), ms=3, **look)
        if seeds.shape[1] > 1:
            sd = seeds[whole].std(axis=1).to_numpy()
            edges = mean[whole] - sd, mean[whole] + sd
            axes.fill_between(x[whole], *edges, color=look["color"], alpha=0.16, lw=0)

    def frame(self, axes: Any, title: str, label: str) -> None:
        axes.set(title=title, xlabel=self.x, ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))

    def curves(self, measure: str, path: Path) -> bool:
        found = {
            title: [(g, seeds) for g in groups if len(seeds := g.by_seed(measure))]
            for title, groups in self.facets.items()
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
                    rugs.append((moments, self.look(group)["color"]))
            low, high = axes.get_ylim()
            height = (high - low) * min(0.035, 0.25 / max(1, len(rugs)))
            for row, (moments, colour) in enumerate(rugs):
                top = low - row * height
                axes.vlines(moments, top - 0.8 * height, top, color=colour, lw=0.6)
            axes.set_ylim(low - (len(rugs) + 0.3) * height, high)
            marked |= bool(rugs)
            self.frame(axes, title, measure.replace("_", " "))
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
            self.frame(axes, title, MEASURES[name])
            lowest = min(means[id(group)][name].mean(axis=1).min() for group in groups)
            if name == "gradient_norm" and 0 < 100 * lowest < axes.get_ylim()[1]:
                axes.set(yscale="log", ylim=(lowest / 2, None))
                axes.yaxis.set(minor_locator=NullLocator(), major_formatter="{x:g}")
        plots.save(figure, path, self.legend([g for gs in facets.values() for g in gs]), FORMATS)
        return True

    def intervals(
        self, rows: list[tuple[str, Group, float, float, float]], label: str, path: Path
    ) -> bool:
        """A row for each (name, group for the colour, value, low, high)."""
        if not rows:
            return False
        width = 3.8 + 0.065 * max(len(row[0]) for row in rows)
        figure = Figure(figsize=(width, 0.8 + 0.25 * len(rows)), layout="constrained")
        axes = figure.add_subplot()
        names, groups, values, lows, highs = zip(*rows, strict=True)
        colours = [self.look(group)["color"] for group in groups]
        axes.hlines(range(len(rows)), lows, highs, colours, lw=7, alpha=0.45)
        axes.scatter(values, range(len(rows)), c=colours, s=22, zorder=3)
        axes.set_yticks(range(len(rows)), names)
        axes.set(xlabel=label, ylim=(len(rows) - 0.4, -0.6))
        plots.save(figure, path, {}, FORMATS)
        return True

    def iqm(self, comparison: Comparison, path: Path) -> bool:
        owners = {group.label(): group for group in self.groups}
        rows = [(label, owners[label], *estimate) for label, estimate in comparison.iqms.items()]
        score = "return" if self.groups[0].first.kind is RL else "accuracy"
        return self.intervals(
            rows, f"IQM of the {'rescaled ' * comparison.rescaled}{score}, 95% interval", path
        )

    def improvement(self, comparison: Comparison, path: Path) -> bool:
        owners = {group.label(): group for group in self.groups}
        baseline = next((first for first, _ in comparison.chances), "")
        rows = [(a, owners[a], *e) for (a, b), e in comparison.chances.items() if b == baseline]
        return self.intervals(rows, f"probability of beating\n{baseline}", path)

    def drops(self, path: Path) -> bool:
        rows = []
        for group in self.groups:
            if values := drops(group):
                mean, sd = float(np.mean(values)), pd.Series(values).std()
                rows.append(
                    (f"{group.first.task}: {group.label()}", group, mean, mean - sd, mean + sd)
                )
        return self.intervals(rows, "drop in return at an intervention, mean ± sd", path)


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
    return table.groupby([x, "seed"])[list(MEASURES)].mean().unstack() if len(table) else None
