"""Runs the suite for some agents, and shows them beside the packaged leaderboard."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from ..config.config import Config
from ..errors import ZooError
from ..reports import text
from ..sweeps import pool
from ..sweeps.experiment import run_folder
from ..sweeps.sweep import complete
from ..training.progress import Progress
from . import board
from .cost import relative_time
from .suite import LEADERBOARD, Suite, outcome


def bench(
    agents: Iterable[str],
    settings: dict[str, Any],
    quick: bool,
    out: Path | None,
    on: str,
    options: dict[str, Any],
) -> pd.DataFrame:
    suite, say = Suite.read(), Progress().say
    out = out or Path("runs", f"bench-{suite.version}")
    entrants = suite.entrants(agents, settings)
    planned = [
        (name, config.changed(seed=seed))
        for seed in (suite.quick_seeds if quick else suite.seeds)
        for name, configs in entrants.items()
        for config in configs
    ]
    runs: dict[Path, Config] = {out / run_folder(config): config for _, config in planned}
    failures = complete(f"Suite {suite.version}", runs, out, on, options) if runs else {}
    # An agent with a failed run gets no score there: a mean of the others would flatter it.
    failed = {(name, c.title) for name, c in planned if out / run_folder(c) in failures}
    costs = {}
    for name, configs in entrants.items():
        if (name, configs[0].title) not in failed:
            say(f"Timing {name} beside sac.")
            costs[name] = relative_time(configs[0])
    own = pd.DataFrame(
        {"agent": name, "sequence": config.title, "seed": config.run.seed}
        | outcome(out / run_folder(config))
        | {"cost": costs.get(name, math.nan)}
        for name, config in planned
        if (name, config.title) not in failed
    )
    table = show(suite, own, out) if len(own) or not runs else own
    if failures:
        raise ZooError(pool.failure_summary(failures, len(runs)))
    return table


def show(suite: Suite, own: pd.DataFrame, out: Path) -> pd.DataFrame:
    marked = own.assign(agent=[f"{name} (yours)" for name in own.get("agent", ())])
    table = board.summary(suite, pd.concat([pd.read_csv(LEADERBOARD), marked], ignore_index=True))
    cells = board.as_text(table)
    out.mkdir(parents=True, exist_ok=True)
    if len(own):
        text.write_csv(own.assign(score=suite.scores(own)), out / "scores.csv")
    board.draw(table, set(marked["agent"]), out / "leaderboard")
    (out / "leaderboard.md").write_text(text.markdown_table(cells) + "\n", "utf-8")
    print(f"Suite {suite.version}: 0 is a random policy, and 1 a new agent for each task.\n")
    print(cells.to_string(index=False))
    print(f"\nThe figure is {out / 'leaderboard.png'}")
    return table
