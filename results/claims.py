"""Prints the measured tables of docs/results.md.

A claim's figure is a mean over seeds of a paired difference, with Student's 95% interval.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd
from scipy import stats
from scores import area, at_resets, dormant, flagged, late, returns, table

BETAS, PERIODS = (1, 100), (3_200, 16_000)
TASKS = "HalfCheetah-v5", "walker-stand"
METHODS: dict[str, dict[str, Any]] = {
    "`none`": {"method": "none"},
    "`r3-init`, β = 1": {"method": "r3-init", "beta": 1},
    "`r3-init`, β = 10": {"method": "r3-init", "beta": 10},
    "`r3-auto`": {"method": "r3-auto"},
    "`redo`": {"method": "redo"},
    "`adalin`": {"method": "adalin"},
}
Rows = Iterator[list[str]]


def interval(values: pd.Series) -> tuple[float, float, str]:
    low, high = stats.ttest_1samp(values, 0, nan_policy="raise").confidence_interval()
    style = "+,.0f" if high - low > 100 else "+.1f"
    return low, high, f"{values.mean():{style}} [{low:{style}}, {high:{style}}]"


def verdict(holds: bool, fails: bool) -> str:
    return "holds" if holds else "does not hold" if fails else "undecided"


def row(
    claim: str, figure: str, scale: str, values: pd.Series, bar: float = 0, below: bool = False
) -> list[str]:
    """The claim is that `values` lie above the `bar`, or `below` it."""
    low, high, text = interval(values)
    sides = (high < bar, low > bar) if below else (low > bar, high <= bar)
    return [claim, f"{figure}: {text}", f"`{scale}`, {len(values)} seeds", verdict(*sides)]


def spread(values: pd.Series, style: str = ",.0f") -> str:
    return f"{values.mean():{style}} ± {values.std():{style}}"


def r3_claims() -> Rows:
    main = "comparison"
    r3 = {beta: area(main, "r3-init", beta=beta) for beta in BETAS}
    sac, redo = area(main, "sac"), area(main, "redo")
    for beta in BETAS:
        yield row("R3 beats plain SAC", f"β = {beta} less `sac`", main, r3[beta] - sac)
    gain = area("walker", "r3-init") - area("walker", "sac")
    yield row("R3 beats plain SAC", "β = 1 less `sac`", "walker", gain)
    for beta in BETAS:
        yield row("R3 learns faster than ReDo", f"β = {beta} less `redo`", main, r3[beta] - redo)
    claim = "R3 loses less at a reset than SR-SAC"
    for beta in BETAS:
        labels = f"r3-init, period=3200, beta={beta}", "sr-sac, period=32000"
        ours, full = (at_resets(main, label)["lost"] for label in labels)
        yield row(claim, f"return lost, `sr-sac` less β = {beta}", main, full - ours)
    lost = at_resets("walker", "r3-init")["percent"]
    yield row("R3 keeps 95% of its return", "% lost, β = 1", "walker", lost, bar=5, below=True)
    for beta in BETAS:
        often, rare = (area("r3-period", "r3-init", beta=beta, period=p) for p in PERIODS)
        figure = f"period {PERIODS[0]:,} less {PERIODS[1]:,}, β = {beta}"
        yield row("More frequent resets help", figure, "r3-period", often - rare)
    yield from reference_claims()


def reference_claims() -> Rows:
    scale = "r3-reference"
    for kept in ("r3-init", "r3-new"):
        gain = area(scale, kept, env=TASKS[0]) - area(scale, "r3-redraw")
        yield row("Redrawing the reference hurts", f"`{kept}` less `r3-redraw`", scale, gain)
    gains = [area(scale, "r3-init", env=env) - area(scale, "r3-new", env=env) for env in TASKS]
    lows, highs, texts = zip(*map(interval, gains), strict=True)
    figures = "; ".join(f"on {env} {text}" for env, text in zip(TASKS, texts, strict=True))
    yield [
        "The better of init and new depends on the task",
        f"`r3-init` less `r3-new`: {figures}",
        f"`{scale}`, {len(gains[0])} seeds",
        verdict(min(highs) < 0 < max(lows), min(lows) > 0 or max(highs) < 0),
    ]


def injection_claims() -> Rows:
    scale = "injection"
    sac = area(scale, "sac")
    gain = area(scale, "injection-actor") - sac
    yield row("The actor's injection helps", "less `sac`", scale, gain)
    for other in ("critic", "both"):
        gain = area(scale, f"injection-{other}") - sac
        yield row(f"`injection-{other}` does not help", "less `sac`", scale, gain, below=True)


def layer_claims() -> Rows:
    scale = "continual-mnist"
    none, one, ten, *_ = (late(scale, **wanted) for wanted in METHODS.values())
    yield row("R3 keeps a classifier plastic", "β = 1 less `none`", scale, one - none)
    yield row("A larger β keeps plasticity longer", "β = 10 less β = 1", scale, ten - one)
    deeper = dormant(scale, "none", 3) - dormant(scale, "none", 1)
    figure = "rise in % dormant, dense layer less first convolution"
    yield row("The loss sits in the deeper layers", figure, scale, deeper["last"] - deeper["first"])
    claim = "Under leaky ReLU, ReDo's score flags more units in the first layer"
    for network, threshold in itertools.product(("actor", "critic"), (0.1, 0.5)):
        first, second = (flagged(network, layer, threshold) for layer in (1, 2))
        figure = f"{network}, threshold {threshold}, first less second"
        yield row(claim, figure, "redo-scores", first - second)


def adalin_claims() -> Rows:
    scale = "random-label"
    for base in ("relu", "tanh", "gelu", "elu"):
        plain, adalin = (late(scale, method=m, activation=base) for m in ("none", "adalin"))
        claim = f"AdaLin keeps plasticity on `{base}`"
        yield row(claim, "`adalin` less `none`", scale, adalin - plain)
    for sharing in ("layer", "network", "fixed"):
        own, other = (late(scale, method="adalin", adalin_alpha=a) for a in ("unit", sharing))
        claim = "AdaLin needs " + ("its α learned" if sharing == "fixed" else "one α per unit")
        yield row(claim, f"`unit` less `{sharing}`", scale, own - other)
    scale = "adalin-mujoco"
    low, high = (
        area(scale, "adalin", replay_ratio=ratio) - area(scale, "sac", replay_ratio=ratio)
        for ratio in (2, 16)
    )
    yield row("AdaLin helps at higher replay ratios", "`adalin` less `sac` at 16", scale, high)
    yield row("It helps more there than at low ones", "that less the same at 2", scale, high - low)


def claims() -> Rows:
    return itertools.chain(r3_claims(), injection_claims(), layer_claims(), adalin_claims())


def targets() -> Rows:
    main = "r3-auto"
    auto = area(main, "r3-auto")
    yield row("It beats `sac`", "less `sac`", main, auto - area(main, "sac"))
    gain = area("comparison", "r3-auto") - area("comparison", "sac")
    yield row("The same, on seeds that shaped its design", "less `sac`", "comparison", gain)
    fixed = {beta: area(main, "r3-init", beta=beta) for beta in (0.1, 1)}
    best = max(fixed, key=lambda beta: fixed[beta].mean())
    yield row("It is not below the best fixed β", f"less β = {best}", main, auto - fixed[best])
    yield row("It is not below `sr-sac`", "less `sr-sac`", main, auto - area(main, "sr-sac"))
    lost = at_resets("walker", "r3-auto")["percent"]
    yield row("It loses under 5% at a reset", "% lost", "walker", lost, bar=5, below=True)
    gain = area("walker", "r3-auto") - area("walker", "sac")
    yield row("It is not below `sac` on walker-run", "less `sac`", "walker", gain)
    scale = "continual-mnist"
    _, one, ten, auto, *_ = (late(scale, **wanted) for wanted in METHODS.values())
    gain = auto - max(one, ten, key=pd.Series.mean)
    yield row("It is within two points of the best fixed β", "less that β", scale, gain, bar=-2)


def agents(scale: str) -> Rows:
    curves = table(scale, "curves").fillna({"beta": 0, "period": 0})
    for (agent, period, beta), _ in curves.groupby(["agent", "period", "beta"], sort=False):
        wanted = {key: value for key, value in {"period": period, "beta": beta}.items() if value}
        label = ", ".join([agent, *(f"{key}={value:g}" for key, value in wanted.items())])
        resets = at_resets(scale, label)
        yield [
            f"`{label}`",
            spread(area(scale, agent, **wanted)),
            spread(returns(scale, agent, **wanted).iloc[-1]),
            spread(resets["lost"]) if len(resets) else "–",
            moved(resets),
        ]


def moved(resets: pd.DataFrame) -> str:
    shares = resets.filter(like="share_moved").mean().dropna()
    return " and ".join(f"{share:.0%}" for share in shares) or "–"


def walker() -> Rows:
    for agent in ("sac", "r3-init", "r3-auto"):
        curves, resets = returns("walker", agent).loc[30_000:], at_resets("walker", agent)
        steps = [spread(curves.loc[step]) for step in curves.index]
        yield [f"`{agent}`", *steps, spread(curves.mean()), moved(resets)]


def methods() -> Rows:
    for name, wanted in METHODS.items():
        scales = "continual-mnist", "random-label", "permuted"
        yield [name, *(spread(late(scale, **wanted), ".1f") for scale in scales)]


if __name__ == "__main__":
    for rows in (claims(), targets(), agents("comparison"), agents("r3-auto"), walker(), methods()):
        for cells in rows:
            print(re.sub(r"(?<=[ [])-", "−", f"| {' | '.join(cells)} |"))
        print()
