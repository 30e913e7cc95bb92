"""The figures of `zoo inspect`: Figures 5 to 9 of the R3 paper."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from scipy.stats import gaussian_kde

from . import plots

Samples = dict[int, Any]  # by the checkpoint's number


def densities(axes: Any, samples: Samples) -> None:
    """Norms span orders of magnitude, so the axis is logarithmic, and zeros are told in words."""
    for index, values in samples.items():
        logs, colour = np.log10(values[values > 0]), plots.COLOURS[index]
        if len(logs) < len(values):
            note = f"{1 - len(logs) / len(values):.0%} are 0"
            axes.text(0.03, 0.92 - 0.11 * index, note, color=colour, transform=axes.transAxes)
        if len(logs) > 1 and np.ptp(logs) > 1e-5:
            grid = np.linspace(logs.min() - logs.std(), logs.max() + logs.std(), 200)
            density = gaussian_kde(logs)(grid)
            axes.fill_between(10**grid, density / density.max(), color=colour, alpha=0.25, lw=0)
            axes.plot(10**grid, density / density.max(), color=colour)
        elif len(logs):
            axes.vlines(10 ** logs[0], 0, 1, color=colour)
    if any((values > 0).any() for values in samples.values()):
        plots.logarithmic_x(axes)
    axes.set(ylim=(0, 1.3), yticks=[], ylabel="density, peak at 1")


def histograms(axes: Any, samples: Samples) -> None:
    bins = np.linspace(0, max(values.max() for values in samples.values()) or 1, 26)
    for index, values in samples.items():
        axes.hist(values, bins, color=plots.COLOURS[index], alpha=0.55)
    axes.set_ylabel("units")
    axes.yaxis.get_major_locator().set_params(integer=True)


def figure(
    table: pd.DataFrame, column: str, label: str, paint: Callable[[Any, Samples], None], path: Path
) -> Path:
    names = list(table["checkpoint"].unique())
    networks = list(table["network"].unique())
    groups = table.groupby(["network", "layer"], sort=False)
    keys = sorted(groups.groups, key=lambda key: (networks.index(key[0]), key[1]))
    sheet, panels = plots.panels(len(keys), int(table["layer"].max()), (3.0, 2.1))
    for axes, key in zip(panels, keys, strict=True):
        rows = groups.get_group(key).groupby("checkpoint")[column]
        paint(axes, {names.index(name): values.to_numpy() for name, values in rows})
        axes.set(title="{}, layer {}".format(*key), xlabel=label)
    legend = {name: Line2D([], [], **plots.look(index)) for index, name in enumerate(names)}
    plots.save(sheet, path, legend, ("png", "pdf"))
    return path.with_suffix(".png")


def draw(batches: pd.DataFrame, units: pd.DataFrame, out: Path) -> list[Path]:
    wanted = [
        (batches, "activation_norm", "norm of the activations", densities),
        (batches, "gradient_norm", "norm of the weights' gradient", densities),
        (batches, "activation_gradient_norm", "norm of the activations' gradient", densities),
        (units, "mean_activation", "mean |activation|", histograms),
        (units, "score", "ReDo score", histograms),
    ]
    with plots.styled():
        return [figure(*entry, out / f"{entry[1]}s") for entry in wanted]
