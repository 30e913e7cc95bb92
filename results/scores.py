"""Reads one figure for each seed from the tables beside this file."""

import functools
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.reports import stats

HERE = Path(__file__).parent
DEFAULTS = {"activation": "relu", "adalin_alpha": "unit"}


@functools.cache
def table(experiment: str, kind: str) -> pd.DataFrame:
    return pd.read_csv(HERE / f"{experiment}-reduced-{kind}.csv").fillna(DEFAULTS)


def select(experiment: str, kind: str, **wanted: Any) -> pd.DataFrame:
    rows = table(experiment, kind)
    for key, value in ({k: v for k, v in DEFAULTS.items() if k in rows} | wanted).items():
        rows = rows[rows[key] == value]
    return rows


def returns(experiment: str, agent: str, **wanted: Any) -> pd.DataFrame:
    """Steps by seeds. This fails if `wanted` leaves more than one setting."""
    rows = select(experiment, "curves", agent=agent, **wanted)
    return rows.pivot(index="step", columns="seed", values="return")


def area(experiment: str, agent: str, **wanted: Any) -> pd.Series:
    curves = returns(experiment, agent, **wanted)
    return curves.apply(lambda curve: stats.area(curve.index.to_numpy(), curve.to_numpy()))


def at_resets(experiment: str, label: str) -> pd.DataFrame:
    """Means over a run's resets, with the return `lost`, and that as a `percent` of the return."""
    rows = select(experiment, "resets", label=label).set_index("seed")
    lost = rows["return_before"] - rows["return_after"]
    return rows.assign(lost=lost, percent=100 * lost / rows["return_before"])


def late(experiment: str, **wanted: Any) -> pd.Series:
    """Accuracy in percent over the last quarter of the tasks: on the test set or, where there is
    none, while learning."""
    rows = select(experiment, "curves", **wanted)
    measure = "test_accuracy" if "test_accuracy" in rows else "online_accuracy"
    return 100 * rows[rows["task"] > 0.75 * rows["task"].max()].groupby("seed")[measure].mean()


def dormant(experiment: str, label: str, layer: int) -> pd.DataFrame:
    """The percentage of units with a score of at most 0.1, at the `first` and `last` evaluation."""
    rows = select(experiment, "layers", label=label, layer=layer)
    shares = rows.pivot_table("dormant_0.1", index="seed", columns="updates")
    return 100 * shares.set_axis(["first", "last"], axis=1)


def flagged(network: str, layer: int, threshold: float) -> pd.Series:
    """The percentage of units whose score, over the whole buffer, is at most the threshold."""
    rows = select("redo-scores", "units", layer=layer)
    rows = rows[rows["network"].str.startswith(network)]
    return 100 * (rows["score"] <= threshold).groupby(rows["seed"]).mean()
