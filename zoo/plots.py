"""The look that all figures share."""

import math
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers, and three of Paul Tol's.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000"]
COLOURS += ["#999933", "#882255", "#888888"]
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "savefig.dpi": 160,
    "text.parse_math": False,  # Users' names are plain text.
}


def styled() -> Any:
    return mpl.rc_context(STYLE)


def look(index: int) -> dict[str, Any]:
    """The colour and the dashes of the index-th line."""
    dashes, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": ["-", "--", ":", "-."][dashes % 4]}


def panels(
    count: int, columns: int, size: tuple[float, float] = (3.3, 2.5)
) -> tuple[Figure, list[Any]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(5, size[0] * columns), size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def save(figure: Figure, path: Path, legend: dict[str, Any], formats: tuple[str, ...]) -> None:
    """Put one legend under all panels, and write a file for each format."""
    if legend:
        width, height = figure.get_size_inches()
        columns = max(1, min(len(legend), int(width / (0.6 + 0.072 * max(map(len, legend))))))
        needed = 0.7 + 0.072 * max(map(len, legend))
        figure.set_size_inches(max(width, needed), height + 0.19 * math.ceil(len(legend) / columns))
        figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=columns)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # Laying out takes longer than drawing, so do it once.
    for suffix in formats:
        figure.savefig(path.with_name(f"{path.name}.{suffix}"))
