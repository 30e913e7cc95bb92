"""Reads other people's curves: one CSV row for each seed and step."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ZooError
from .cells import GROUPED, numbers, read_cells, required
from .columns import Columns
from .foreign import Log, as_table, chosen, exported, is_export
from .groups import close
from .look import AXES, Look
from .runs import RL, SUPERVISED, Kind, Run

LONG = {"exp_name": "agent", "env_name": "env", "env_step": "step", "value": "return"}
FINISHED = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def read_curves(
    path: Path,
    notes: list[str] | None = None,
    look: Look | None = None,
    logs: list[Log] | None = None,
) -> list[Run]:
    """Another program's export goes into `logs`, where the other files' seeds join it."""
    notes, look = [] if notes is None else notes, look or Look()
    given = {key: x for key, x in {"agent": look.agent_of(path), "env": look.env}.items() if x}

    def is_ours(header: Iterable[str]) -> bool:
        names = {*header, *given} | ({"return"} if look.measure.lower() in header else set())
        return any(set(required(kind)) <= names for kind in (RL, SUPERVISED))

    cells, separator = read_cells(path, notes, lambda x: is_ours(x) or is_long(x) or is_export(x))
    if not len(cells):
        raise ZooError(f"{path} has a header, but no rows.")
    if is_long(cells):
        rows = cells[cells["metric"] == chosen(path, [*cells["metric"].unique()], look)]
        cells = rows.drop(columns="metric").rename(columns=LONG)
    elif not is_ours(cells):
        assert logs is not None
        logs += exported(path, cells, separator, look)
        return []
    elif look.measure != "return" and "step" in cells:
        name = chosen(path, [x for x in cells if x not in required(RL)[:-1]], look)
        cells = cells.drop(columns="return", errors="ignore").rename(columns={name: "return"})
    cells = cells.assign(
        **{key: x for key, x in given.items() if key not in cells and "step" in cells}
    )
    kinds = [kind for kind in (RL, SUPERVISED) if set(required(kind)) <= set(cells)]
    if len(kinds) == 1:
        return runs_in(path, cells, kinds[0], separator, notes)
    runs = []
    supervised = (cells[RL.agent] == "") & (cells[SUPERVISED.agent] != "")
    for kind, other, own in (RL, SUPERVISED, ~supervised), (SUPERVISED, RL, supervised):
        if own.any():
            foreign = {*required(other), *other.measures} - {"seed"}
            table = cells[own].drop(columns=[*foreign], errors="ignore")
            runs += runs_in(path, table, kind, separator, notes)
    return runs


def is_long(header: Iterable[str]) -> bool:
    """The layout of SimBa's and XQC's results, with a row for each metric."""
    return {*LONG, "seed", "metric"} <= {*header}


def read_logs(logs: list[Log], look: Look, notes: list[str]) -> list[Run]:
    runs = []
    for source in dict.fromkeys(log.source for log in logs):
        own = [log for log in logs if log.source == source]
        runs += runs_of(own[0].path, as_table(own, look, notes), RL, [], source)
    return runs


def setting(cell: str) -> Any:
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if cell.isdecimal():
        return int(cell)
    if re.fullmatch(GROUPED, cell) and "," in cell:  # 1,000 may be a thousand or one.
        return cell
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return cell
    return number if np.isfinite(number) else cell


def parsed(path: Path, table: pd.DataFrame, kind: Kind, separator: str) -> pd.DataFrame:
    for column in required(kind):
        if (empty := table[column] == "").any():
            raise ZooError(
                f"{path}, line {empty.idxmax()} has no {column}. Fill it in, or delete it."
            )
    table = table.assign(**{kind.x: numbers(path, table[kind.x], separator, whole=True)})
    table["seed"] = table["seed"].str.replace(r"^0*(\d+)([.,]0+)?$", r"\1", regex=True)
    for measure in kind.measures:
        given = table[measure][table[measure] != ""] if measure in table else []
        table[measure] = numbers(path, given, separator, whole=False) if len(given) else np.nan
    # One spelling for each value, so that 8 and 8.0, or 3e-4 and 0.0003, are one setting.
    for column in {*table} - {*required(kind), *kind.measures}:
        first: dict[Any, str] = {}
        same = {cell: first.setdefault(setting(cell), cell) for cell in table[column].unique()}
        table[column] = table[column].map(same)
    return table


def earliest_end(rows: pd.DataFrame, x: str) -> float:
    """A label's seed that gets beyond this lacks no point. Logs of whole episodes stop short.

    The typical interval is the median by length, so that many short early episodes count little.
    """
    seeds = [np.unique(steps) for _, steps in rows.groupby("seed")[x]]
    gaps = np.sort(np.concatenate([np.diff(s) if len(s) > 1 else s for s in seeds]))
    return float(rows[x].max() - gaps[np.searchsorted(gaps.cumsum(), gaps.sum() / 2)])


def runs_in(
    path: Path, cells: pd.DataFrame, kind: Kind, separator: str, notes: list[str]
) -> list[Run]:
    table = parsed(path, cells, kind, separator)
    return runs_of(path, table, kind, Columns(path, table, kind, notes).settings(), path.stem)


def runs_of(path: Path, table: pd.DataFrame, kind: Kind, keys: list[str], stem: str) -> list[Run]:
    """`keys` are the columns that hold settings."""
    labels = table.groupby([kind.agent, kind.task, *keys])
    numbered = labels.ngroup()
    ends = [(earliest_end(rows, kind.x), rows[kind.x].max()) for _, rows in labels]
    runs = []
    for _, unsorted in table.groupby([kind.agent, kind.task, "seed", *keys], sort=False):
        rows = unsorted.sort_values(kind.x)
        last, curve = rows.iloc[-1], rows.set_index(kind.x)[list(kind.measures)]
        settings = {key: setting(last[key]) for key in keys if last[key] and key != "source"}
        declared = last.get("finished", "").lower()
        stop, (earliest, end) = curve.index[-1], ends[numbered[last.name]]
        finished = FINISHED.get(declared, bool(stop > earliest or close(stop, end)))
        names = last[kind.agent], last[kind.task], last["seed"]
        source = f"{stem} {last['source']}".strip() if "source" in keys else stem
        axes = rows.set_index(kind.x).filter([*AXES.values()]).apply(pd.to_numeric, errors="coerce")
        runs.append(Run(kind, *names, settings, curve, finished, path, source, others=axes))
    return runs
