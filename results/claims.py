"""Prints the measured rows of docs/results.md, from the tables beside this file.

A figure is a mean over seeds of a paired difference, with Student's 95% interval.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import stats

HERE = Path(__file__).parent
DEFAULTS = {"activation": "relu", "adalin_alpha": "unit"}
CONTINUAL, RANDOM = "continual-mnist-reduced", "random-label-reduced"
METHODS: dict[str, dict[str, Any]] = {
    "`none`": {"method": "none"},
    "`r3-init`, β = 1": {"method": "r3-init", "beta": 1},
    "`r3-init`, β = 10": {"method": "r3-init", "beta": 10},
    "`r3-auto`": {"method": "r3-auto"},
    "`redo`": {"method": "redo"},
    "`adalin`": {"method": "adalin"},
}


def late(experiment: str, **wanted: Any) -> pd.Series:
    """Each seed's accuracy in percent over the last quarter of the tasks: on the test set or,
    where there is none, while learning."""
    table = pd.read_csv(HERE / f"{experiment}-curves.csv").fillna(DEFAULTS)
    for key, value in ({k: v for k, v in DEFAULTS.items() if k in table} | wanted).items():
        table = table[table[key] == value]
    measure = "test_accuracy" if "test_accuracy" in table else "online_accuracy"
    return 100 * table[table["task"] > 0.75 * table["task"].max()].groupby("seed")[measure].mean()


def dormancy_rise(layer: int) -> pd.Series:
    table = pd.read_csv(HERE / f"{CONTINUAL}-layers.csv").query(
        f"label == 'none' & layer == {layer}"
    )
    shares = table.pivot(index="seed", columns="task", values="dormant_0.1")
    return 100 * (shares.iloc[:, -1] - shares.iloc[:, 0])


def row(claim: str, figure: str, experiment: str, difference: pd.Series, above: float = 0) -> str:
    difference = difference.dropna()  # the seeds that both have
    low, high = stats.ttest_1samp(difference, 0).confidence_interval()
    verdict = "holds" if low > above else "does not hold" if high < above else "undecided"
    value = f"{difference.mean():+.1f} [{low:+.1f}, {high:+.1f}]".replace("-", "−")
    return f"| {claim} | {figure}: {value} | `{experiment}`, {len(difference)} seeds | {verdict} |"


def claims() -> Iterator[str]:
    none, one, ten, auto, *_ = (late(CONTINUAL, **wanted) for wanted in METHODS.values())
    yield row("R3 keeps a classifier plastic", "β = 1 less `none`", CONTINUAL, one - none)
    yield row("A larger β keeps plasticity longer", "β = 10 less β = 1", CONTINUAL, ten - one)
    figure = "rise in dormant units, dense layer less first convolution"
    deeper = dormancy_rise(3) - dormancy_rise(1)
    yield row("The loss sits in the deeper layers", figure, CONTINUAL, deeper)
    for base in ("relu", "tanh", "gelu", "elu"):
        plain, adalin = (late(RANDOM, method=m, activation=base) for m in ("none", "adalin"))
        claim = f"AdaLin keeps plasticity on `{base}`"
        yield row(claim, "`adalin` less `none`", RANDOM, adalin - plain)
    for sharing in ("layer", "network", "fixed"):
        own, other = (late(RANDOM, method="adalin", adalin_alpha=a) for a in ("unit", sharing))
        claim = (
            "AdaLin needs its α learned" if sharing == "fixed" else "AdaLin needs one α per unit"
        )
        yield row(claim, f"`unit` less `{sharing}`", RANDOM, own - other)
    best = max(one, ten, key=pd.Series.mean)
    claim = "Ours: `r3-auto` is within two points of the best fixed β"
    yield row(claim, "`r3-auto` less that β", CONTINUAL, auto - best, above=-2)


def methods() -> Iterator[str]:
    for name, wanted in METHODS.items():
        scores = [late(experiment, **wanted) for experiment in (CONTINUAL, RANDOM)]
        cells = [
            f"{s.mean():.1f} ± {s.std():.1f} ({len(s)})" if len(s) else "not run" for s in scores
        ]
        yield f"| {name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    print(*claims(), "", *methods(), sep="\n")
