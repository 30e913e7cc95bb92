"""The leaderboard as a table and as a figure, from one row for each agent, sequence and seed."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..reports import plots, stats
from .suite import Suite

MEAN = "mean"


def summary(suite: Suite, rows: pd.DataFrame) -> pd.DataFrame:
    """By agent, the best first: ("score" or "margin", column), and its seeds and its cost.

    A margin is half the width of the 95% interval of a mean over seeds (Student's t).
    """
    rows = rows.assign(score=suite.scores(rows))
    scores = rows.pivot(index=["agent", "seed"], columns="sequence", values="score")
    scores = scores.reindex(columns=list(suite.sequences))
    scores.insert(0, MEAN, scores.mean(axis=1, skipna=False))
    seeds = scores.groupby("agent")
    margins = seeds.sem() * stats.reach(seeds.count())
    table = pd.concat({"score": seeds.mean(), "margin": margins}, axis=1)
    table["seeds", ""], table["cost", ""] = seeds.size(), rows.groupby("agent")["cost"].first()
    return table.sort_values(("score", MEAN), ascending=False)


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    def cell(score: float, margin: float = np.nan) -> str:
        shown = "–" if np.isnan(score) else f"{score:.2f}".replace("-", "−")
        return shown if np.isnan(margin) else f"{shown} ± {margin:.2f}"

    cells = {x: list(map(cell, table["score", x], table["margin", x])) for x in table["score"]}
    last = {"seeds": [*map(str, table["seeds"])], "time ÷ sac": [*map(cell, table["cost"])]}
    return pd.DataFrame({"agent": table.index, **cells, **last})


def draw(table: pd.DataFrame, own: set[str], path: Path) -> None:
    """`own` names the agents that stand out."""
    columns, places = list(table["score"]), np.arange(len(table))
    colours = [plots.COLOURS[3 if agent in own else 0] for agent in table.index]
    width = 1.75 * len(columns) + 0.065 * max(map(len, table.index))
    with plots.styled():
        figure = Figure(figsize=(width, 0.95 + 0.22 * len(table)), layout="constrained")
        for axes, name in zip(figure.subplots(1, len(columns), sharey=True), columns, strict=True):
            scores, margins = table["score", name], table["margin", name]
            for anchor in (0, 1):
                axes.axvline(anchor, color="0.4", linewidth=0.8, linestyle=":")
            axes.hlines(places, scores - margins, scores + margins, colours, linewidth=1.2)
            axes.scatter(scores, places, 18, colours, zorder=3)
            # The interval of two seeds may be far wider than all that matters.
            reach = margins.fillna(0).clip(upper=0.5)
            axes.set_xlim(
                min(0, (scores - reach).min()) - 0.1, max(1, (scores + reach).max()) + 0.1
            )
            axes.set_title(name, fontweight="bold" if name == MEAN else "normal")
        axes.set(yticks=places, yticklabels=table.index, ylim=(len(table) - 0.4, -0.6))
        caption = (
            "score, with its 95% interval: 0 is a random policy, and 1 a new agent for each task"
        )
        figure.supxlabel(caption, fontsize=9)
        plots.save(figure, path, {}, ("png", "pdf"))
