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
    "`r3-init` (β = 1)": {"method": "r3-init", "beta": 1},
    "`r3-init` (β = 10)": {"method": "r3-init", "beta": 10},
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


def source(scale: str, values: pd.Series) -> str:
    return f"`{scale}-reduced`, {len(values)} seeds"


def measured(figure: str, scale: str, values: pd.Series) -> list[str]:
    return [f"{figure}: {interval(values)[2]}", source(scale, values)]


def row(
    claim: str, figure: str, scale: str, values: pd.Series, bar: float = 0, below: bool = False
) -> list[str]:
    """The claim is that `values` lie above the `bar`, or `below` it."""
    low, high, _ = interval(values)
    sides = (high < bar, low > bar) if below else (low > bar, high <= bar)
    return [claim, *measured(figure, scale, values), verdict(*sides)]


def spread(values: pd.Series, style: str = ",.0f") -> str:
    return f"{values.mean():{style}} ± {values.std():{style}}"


def r3_at(beta: float) -> str:
    return f"`r3-init` (β = {beta})"


def r3_claims() -> Rows:
    main = "comparison"
    r3 = {beta: area(main, "r3-init", beta=beta) for beta in BETAS}
    sac, redo = area(main, "sac"), area(main, "redo")
    for beta in BETAS:
        yield row("R3 beats plain SAC", f"{r3_at(beta)} − `sac`", main, r3[beta] - sac)
    gain = area("walker", "r3-init") - area("walker", "sac")
    yield row("R3 beats plain SAC", f"{r3_at(1)} − `sac`", "walker", gain)
    for beta in BETAS:
        yield row("R3 learns faster than ReDo", f"{r3_at(beta)} − `redo`", main, r3[beta] - redo)
    claim = "R3 loses less return at a reset than SR-SAC"
    for beta in BETAS:
        labels = f"r3-init, period=3200, beta={beta}", "sr-sac, period=32000"
        ours, full = (at_resets(main, label)["lost"] for label in labels)
        yield row(claim, f"return lost, `sr-sac` − {r3_at(beta)}", main, full - ours)
    lost = at_resets("walker", "r3-init")["percent"]
    figure = f"% of the return lost by {r3_at(1)}"
    yield row("R3 keeps 95% of its return at a reset", figure, "walker", lost, bar=5, below=True)
    for beta in BETAS:
        often, rare = (area("r3-period", "r3-init", beta=beta, period=p) for p in PERIODS)
        figure = f"{r3_at(beta)}, period {PERIODS[0]:,} − period {PERIODS[1]:,}"
        yield row("More frequent resets help", figure, "r3-period", often - rare)
    yield from reference_claims()


def reference_claims() -> Rows:
    scale = "r3-reference"
    for kept in ("r3-init", "r3-new"):
        gain = area(scale, kept, env=TASKS[0]) - area(scale, "r3-redraw")
        yield row("Redrawing R3's reference hurts", f"`{kept}` − `r3-redraw`", scale, gain)
    gains = [area(scale, "r3-init", env=env) - area(scale, "r3-new", env=env) for env in TASKS]
    lows, highs, texts = zip(*map(interval, gains), strict=True)
    figures = "; ".join(f"on {env} {text}" for env, text in zip(TASKS, texts, strict=True))
    yield [
        "Whether `r3-init` or `r3-new` is better depends on the task",
        f"`r3-init` − `r3-new`: {figures}",
        source(scale, gains[0]),
        verdict(min(highs) < 0 < max(lows), min(lows) > 0 or max(highs) < 0),
    ]


def injection_claims() -> Rows:
    scale = "injection"
    sac = area(scale, "sac")
    gain = area(scale, "injection-actor") - sac
    yield row("Injection into the actor helps", "`injection-actor` − `sac`", scale, gain)
    for agent, networks in ("injection-critic", "the critics"), ("injection-both", "both"):
        claim = f"Injection into {networks} does not help"
        yield row(claim, f"`{agent}` − `sac`", scale, area(scale, agent) - sac, below=True)


def layer_claims() -> Rows:
    scale = "continual-mnist"
    none, one, ten, *_ = (late(scale, **wanted) for wanted in METHODS.values())
    yield row("R3 keeps a classifier plastic", f"{r3_at(1)} − `none`", scale, one - none)
    figure = f"{r3_at(10)} − {r3_at(1)}"
    yield row("A larger β keeps plasticity longer", figure, scale, ten - one)
    deeper = dormant(scale, "none", 3) - dormant(scale, "none", 1)
    figure = "rise in % of dormant units, dense layer − first convolution"
    claim = "Plasticity is lost in the deeper layers"
    yield row(claim, figure, scale, deeper["last"] - deeper["first"])
    claim = "Under leaky ReLU, ReDo's score flags more units in the first layer"
    for network, threshold in itertools.product(("actor", "critic"), (0.1, 0.5)):
        first, second = (flagged(network, layer, threshold) for layer in (1, 2))
        figure = f"% of the {network}'s units flagged at {threshold}, first layer − second"
        yield row(claim, figure, "redo-scores", first - second)


def adalin_claims() -> Rows:
    scale = "random-label"
    for base in ("relu", "tanh", "gelu", "elu"):
        plain, adalin = (late(scale, method=m, activation=base) for m in ("none", "adalin"))
        claim = f"AdaLin keeps plasticity with `{base}`"
        yield row(claim, "`adalin` − `none`", scale, adalin - plain)
    for sharing in ("layer", "network", "fixed"):
        own, other = (late(scale, method="adalin", adalin_alpha=a) for a in ("unit", sharing))
        claim = "AdaLin needs " + ("a learned α" if sharing == "fixed" else "one α per unit")
        yield row(claim, f"`adalin_alpha`, `unit` − `{sharing}`", scale, own - other)
    scale = "adalin-mujoco"
    low, high = (
        area(scale, "adalin", replay_ratio=ratio) - area(scale, "sac", replay_ratio=ratio)
        for ratio in (2, 16)
    )
    figure = "`adalin` − `sac` at replay ratio 16"
    yield row("AdaLin helps at high replay ratios", figure, scale, high)
    figure = "gain over `sac` at replay ratio 16 − gain at 2"
    yield row("AdaLin helps more at high replay ratios than at low ones", figure, scale, high - low)


def claims() -> Rows:
    return itertools.chain(r3_claims(), injection_claims(), layer_claims(), adalin_claims())


def r3_auto() -> Rows:
    main = "r3-auto"
    auto = area(main, "r3-auto")
    for rival in ("sac", "sr-sac"):
        yield measured(f"area, `r3-auto` − `{rival}`", main, auto - area(main, rival))
    fixed = {beta: area(main, "r3-init", beta=beta) for beta in (0.1, 1)}
    best = max(fixed, key=lambda beta: fixed[beta].mean())
    yield measured(f"area, `r3-auto` − {r3_at(best)}", main, auto - fixed[best])
    scale = "continual-mnist"
    fixed = {beta: late(scale, method="r3-init", beta=beta) for beta in (1, 10)}
    best = max(fixed, key=lambda beta: fixed[beta].mean())
    gain = late(scale, method="r3-auto") - fixed[best]
    yield measured(f"late accuracy, `r3-auto` − {r3_at(best)}", scale, gain)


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
    for agent in ("sac", "r3-init"):
        curves, resets = returns("walker", agent).loc[30_000:], at_resets("walker", agent)
        steps = [spread(curves.loc[step]) for step in curves.index]
        yield [f"`{agent}`", *steps, spread(curves.mean()), moved(resets)]


def methods() -> Rows:
    for name, wanted in METHODS.items():
        scales = "continual-mnist", "random-label", "permuted"
        yield [name, *(spread(late(scale, **wanted), ".1f") for scale in scales)]


if __name__ == "__main__":
    for rows in (claims(), r3_auto(), agents("comparison"), agents("r3-auto"), walker(), methods()):
        for cells in rows:
            print(re.sub(r"(?<=[ [])-", "−", f"| {' | '.join(cells)} |"))
        print()
