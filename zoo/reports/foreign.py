"""Reads the logs of other programs: Stable-Baselines3, TensorBoard, and Weights & Biases' exports.

A reader gives one table for each run, with the columns `step` and `return` and, if it is known,
`seconds`. `return` holds the report's measure.
"""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import ZooError, unknown
from .cells import numbers
from .look import Look

EVENTS = "events.out.tfevents.*"
# What other programs call the two usual measures, with the likeliest first
NAMES = {
    "return": (
        *("eval/mean_reward", "eval/return", "avg_return"),
        *("charts/episodic_return", "rollout/ep_rew_mean", "r"),
    ),
    "success": (
        *("eval/success_rate", "eval/success", "avg_success"),
        *("rollout/success_rate", "is_success"),
    ),
}
CLEANRL = re.compile(r"(?P<env>[^_].*?)__(?P<agent>.+)__(?P<seed>\d+)__\d+")  # a run's name
WANDB_STEPS = "global_step", "env_step", "step"


class Log(NamedTuple):
    path: Path
    source: str
    run: str  # tells it from the other seeds
    table: pd.DataFrame
    env: str | None = None
    taken: str = ""  # which of its figures was read, where there was a choice


def chosen(path: Path, names: list[str], look: Look) -> str:
    """The one of a file's metrics that is the report's measure."""
    wanted = look.measure, look.measure.lower(), *NAMES.get(look.measure, ())
    if found := [name for name in wanted if name in names]:
        return found[0]
    remedy = f"Choose one with --measure: {', '.join(names)}."
    raise unknown(f"metric in {path} called", look.measure, names, remedy)


def logs_below(folder: Path) -> list[Path]:
    """Of one kind only, since a run often writes several. Evaluations come first."""
    kinds = (sorted(folder.rglob(name)) for name in ("evaluations.npz", EVENTS, "*monitor.csv"))
    return next(filter(None, kinds), [])


def evaluations(path: Path, look: Look) -> Log:
    try:
        with np.load(path) as arrays:
            columns = {"return": "results", "success": "successes", "length": "ep_lengths"}
            name = chosen(path, [name for name, key in columns.items() if key in arrays], look)
            table = {"step": arrays["timesteps"], "return": arrays[columns[name]].mean(1)}
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ZooError(f"{path} is not Stable-Baselines3's evaluations.npz: {error}") from error
    return Log(path, "evaluations", str(path), pd.DataFrame(table))


def events(folder: Path, look: Look) -> Log:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    read = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    points = read.Scalars(tag := chosen(folder, read.Tags()["scalars"], look))
    rows = [(x.step, x.value, x.wall_time - read.FirstEventTimestamp()) for x in points]
    table = pd.DataFrame(rows, columns=["step", "return", "seconds"])
    return Log(folder, "TensorBoard", str(folder), table, taken=tag)


def is_export(header: list[str]) -> bool:
    names = {*header}
    wandb = names & {*WANDB_STEPS} and any("_-_" in name for name in names)
    return bool(wandb or names >= {"r", "l", "t"} or names >= {"wall_time", "step", "value"})


def exported(path: Path, cells: pd.DataFrame, separator: str, look: Look) -> Iterator[Log]:
    """From a CSV file for whose header `is_export` holds."""

    def column(name: str, rows: pd.DataFrame = cells, whole: bool = False) -> pd.Series:
        text = rows[name].str.lower().replace({"true": "1", "false": "0"})
        return numbers(path, text, separator, whole)

    if {"r", "l", "t"} <= {*cells}:
        named = re.search(r"env_id\W+([\w./:-]+)", path.read_text("utf-8-sig"))
        env = named[1] if named and named[1] not in ("None", "null") else None
        values = column(chosen(path, list(cells), look))
        table = pd.DataFrame({"length": column("l", whole=True), "return": values})
        # A vector environment's files, 0.monitor.csv and so on, are one run.
        run = path.parent if re.fullmatch(r"\d+\.monitor\.csv", path.name) else path
        yield Log(path, "monitor", str(run), table.assign(seconds=column("t")), env)
    elif "wall_time" in cells:
        seconds = column("wall_time")
        table = pd.DataFrame({"step": column("step", whole=True), "return": column("value")})
        yield Log(
            path,
            "TensorBoard",
            str(path.with_suffix("")),
            table.assign(seconds=seconds - seconds.min()),
        )
    else:
        step = next(name for name in WANDB_STEPS if name in cells)
        pairs = (name.rpartition("_-_") for name in cells if not name.endswith(("__min", "__max")))
        metrics = [(run, metric) for run, _, metric in pairs if run and metric != "_step"]
        names = list(dict.fromkeys(metric for _, metric in metrics))
        only = len(names) == 1 and look.measure == "return" and re.search("return|reward", names[0])
        name = names[0] if only else chosen(path, names, look)
        taken = f"{name}, over {step}" + " (which by default counts log calls)" * (step == "step")
        for run in (run for run, metric in metrics if metric == name):
            rows = cells[cells[own := f"{run}_-_{name}"] != ""]
            table = pd.DataFrame({"step": column(step, rows, True), "return": column(own, rows)})
            yield Log(path, "W&B", f"{path}/{run}", table, taken=taken)


def as_table(logs: list[Log], look: Look, notes: list[str]) -> pd.DataFrame:
    """The runs of one source, with the columns `agent`, `env` and `seed` too."""
    runs: dict[str, list[Log]] = defaultdict(list)
    for log in logs:
        runs[log.run].append(log)
    tables, firsts = [], dict[tuple[str | None, str | None], Log]()
    for run, (log, *others) in runs.items():
        table = pd.concat([x.table for x in (log, *others)], ignore_index=True)
        if "length" in table:
            table = table.sort_values("seconds", kind="stable")
            table["step"] = table.pop("length").cumsum()
        said = named.groupdict() if (named := CLEANRL.search(Path(run).name)) else {}
        agent = look.agent_of(log.path, said.get("agent"))
        env = log.env or said.get("env") or look.env
        if look.env and look.env.rpartition(":")[2] == env:  # Only the zoo names the module too.
            env = look.env
        for flag, name in ("agent", agent), ("env", env):
            if not name:
                raise ZooError(f"{log.path} does not name its {flag}. Add --{flag} NAME.")
        if (first := firsts.setdefault((agent, env), log)).taken != log.taken:
            raise ZooError(
                f"{first.path} has {first.taken}, and {log.path} has {log.taken}. They cannot be "
                "seeds of one agent: choose one with --measure, or part them with --agent-of."
            )
        if log.taken:
            notes.append(f"The {look.measure} of {agent} in {log.source} is {log.taken}.")
        if not len(table):
            raise ZooError(f"{log.path} has no points yet.")
        table = table.groupby("step", as_index=False).mean()  # Episodes may end at the same step.
        tables.append(table.assign(agent=agent, env=env, seed=run))
    return pd.concat(tables, ignore_index=True)
