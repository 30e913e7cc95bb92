"""The figure of a search: each trial's score against each setting."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.lines import Line2D

from . import plots
from .figures import FORMATS
from .labels import shown

MARKS: dict[str, dict[str, Any]] = {
    "all seeds": {"color": plots.COLOURS[0], "marker": "o"},
    "pruned": {"color": "0.6", "marker": "x"},
    "best": {"color": plots.COLOURS[3], "marker": "*", "markersize": 12},
}


def draw_effects(trials: pd.DataFrame, keys: list[str], logarithmic: set[str], path: Path) -> None:
    whole, pruned = (trials[trials["state"] == state] for state in ("complete", "pruned"))
    kinds = dict(zip(MARKS, [whole, pruned, whole.nlargest(1, "score")], strict=True))
    with plots.styled():
        figure, panels = plots.panels(len(keys), 3)
        for axes, key in zip(panels, keys, strict=True):
            numeric = trials[key].dtype.kind in "if"
            for name, rows in kinds.items():
                x = rows[key] if numeric else [*map(shown, rows[key].tolist())]
                axes.plot(x, rows["score"], linestyle="", **MARKS[name])
            axes.set(xlabel=key, ylabel="score")
            axes.margins(0.1)
            if key in logarithmic:
                plots.logarithmic_x(axes)
        legend = {k: Line2D([], [], linestyle="", **MARKS[k]) for k in kinds if len(kinds[k])}
        plots.save(figure, path, legend, FORMATS)
