"""The look that all figures share."""

import math
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from matplotlib.transforms import offset_copy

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
    figure = Figure(figsize=(max(5, size[0] * columns), size[1] * rows))
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def logarithmic_x(axes: Any) -> None:
    """With several plain ticks, also over less than a power of ten. Call it after drawing."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    wide = LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=6)
    ticks = MaxNLocator(4) if high < 10 * low else wide
    axes.xaxis.set(major_locator=ticks, major_formatter="{x:g}", minor_formatter="")


def arrange(figure: Figure, legend: dict[str, Any]) -> None:
    """Fixed margins, in inches, and one legend. A layout engine takes seconds on a grid."""
    width, height = figure.get_size_inches()
    entry = 0.65 + 0.072 * max(map(len, legend))
    across = max(1, min(len(legend), int(width / entry)))
    below, beside = 0.1 + 0.19 * math.ceil(len(legend) / across), 0.0
    if below > height / 4 or entry > width:  # There it would crowd out the panels.
        below, beside, height = 0.0, entry, max(height, 0.19 * len(legend) + 0.2)
    figure.set_size_inches(width + beside, height + below)
    where = {"loc": "center right"} if beside else {"loc": "lower center", "ncols": across}
    figure.legend(legend.values(), legend.keys(), **where)
    grid = figure.axes[0].get_gridspec()
    assert grid is not None
    ticks = (tick.get_text() for axes in figure.axes for tick in axes.get_yticklabels())
    digits = max(map(len, ticks), default=0)
    left, right, top, bottom = 0.4 + 0.085 * digits, 0.24, 0.27, 0.48
    figure.subplots_adjust(
        left=left / (width + beside),
        right=(width - right) / (width + beside),
        top=1 - top / (height + below),
        bottom=(bottom + below) / (height + below),
        wspace=(left + right) / (width / grid.ncols - left - right),
        hspace=(top + bottom) / (height / grid.nrows - top - bottom),
    )
    for axes in figure.axes:  # Fixed places spare a measuring of every tick.
        axes.set_title(axes.get_title(), y=1)
        axes.xaxis.set_label_coords(0.5, 0, offset_copy(axes.transAxes, figure, y=-0.27))
        axes.yaxis.set_label_coords(0, 0.5, offset_copy(axes.transAxes, figure, x=0.26 - left))


def save(figure: Figure, path: Path, legend: dict[str, Any], formats: tuple[str, ...]) -> None:
    """A figure of `panels` comes with a legend."""
    if legend:
        arrange(figure, legend)
    for suffix in formats:
        figure.savefig(path.with_name(f"{path.name}.{suffix}"))
        figure.set_layout_engine(None)  # The next format keeps this layout.
