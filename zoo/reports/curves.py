"""Reads other people's curves: one CSV row for each seed and step."""

import csv
import functools
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import catalog
from ..agents import AGENTS
from ..continual_config import ContinualSettings
from ..errors import ZooError
from ..settings import TrainSettings
from ..settings import keys as settings_of
from .runs import RL, SUPERVISED, Kind, Run
from .text import FORMULA

NOT_SETTINGS = ("", "finished", "source", "label")
FORM = (
    "It needs a header with agent, env, seed, step and return, or with method, benchmark, seed, "
    "task and online_accuracy."
)


def required(kind: Kind) -> list[str]:
    return [kind.agent, kind.task, "seed", kind.x, "return" if kind is RL else "online_accuracy"]


def read_cells(path: Path) -> tuple[pd.DataFrame, str]:
    """The text under the header, indexed by line, and the separator."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ZooError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                header = ["_".join(cell.lower().split()) for cell in cells]
                if any(set(required(kind)) <= set(header) for kind in (RL, SUPERVISED)):
                    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
                    return as_table(path, header, dict(rows)), separator
        except csv.Error as error:
            raise ZooError(f"{path}, line {reader.line_num}: {error}.") from error
    raise ZooError(f"{path} is not a table of curves. {FORM}")


def as_table(path: Path, header: list[str], rows: dict[int, list[str]]) -> pd.DataFrame:
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise ZooError(f"{path} has two columns called {twice[0]}. Keep one.")
    rows = {line: row for line, row in rows.items() if any(row)}
    for line, row in rows.items():
        if any(row[len(header) :]):
            raise ZooError(
                f"{path}, line {line} has more cells than the header. Is there a decimal comma?"
            )
    cells = [(row + [""] * len(header))[: len(header)] for row in rows.values()]
    table = pd.DataFrame(cells, list(rows), header, dtype=object).drop(columns="", errors="ignore")
    return table.replace(f"^'(?={FORMULA})", "", regex=True)


def numbers(path: Path, cells: pd.Series, separator: str, whole: bool) -> pd.Series:
    """Takes a decimal comma where it cannot be a thousands separator, and never guesses."""
    text = cells.str.replace("−", "-")
    grouped = text.str.fullmatch(r"-?[1-9]\d{0,2}([.,]\d{3})+")
    commas, points = (text.str.contains(sign, regex=False) for sign in ",.")
    if (commas & ~grouped).any() and not points.any():
        text, doubtful = text.str.replace(",", "."), grouped & whole
    else:
        doubtful = grouped & (whole or (separator != "," and not (points & ~grouped).any()))
    values = pd.to_numeric(text, errors="coerce")
    bad = doubtful | ~np.isfinite(values) | (whole & (values % 1 != 0))
    if bad.any():
        wanted = "a whole number, such as 5000" if whole else "a number, such as 1234.5"
        raise ZooError(
            f"{path}, line {bad.idxmax()}: {cells.name} is {cells[bad.idxmax()]!r}. "
            f"Write {wanted}, with no thousands separator or unit."
        )
    return text.map(float)


def setting(cell: str) -> Any:
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return cell
    return number if np.isfinite(number) else cell


@functools.cache
def known_settings() -> set[str]:
    kinds = [
        TrainSettings,
        ContinualSettings,
        *(catalog.find(agent)[1].Settings for agent in AGENTS),
    ]
    return {key for kind in kinds for key in settings_of(kind)}


def read_curves(path: Path, notes: list[str] | None = None) -> list[Run]:
    cells, separator = read_cells(path)
    kinds = [kind for kind in (RL, SUPERVISED) if set(required(kind)) <= set(cells)]
    runs = []
    for kind in kinds:
        other = SUPERVISED if kind is RL else RL
        own = cells if len(kinds) == 1 else cells[cells[kind.agent] != ""]
        foreign = [*required(other), *other.measures] if len(kinds) > 1 else []
        own = own.drop(columns=[c for c in {*foreign} - {"seed"} if c in own])
        runs += (
            runs_in(path, own, kind, separator, [] if notes is None else notes) if len(own) else []
        )
    if not runs:
        raise ZooError(f"{path} has a header, but no rows.")
    return runs


def runs_in(
    path: Path, table: pd.DataFrame, kind: Kind, separator: str, notes: list[str]
) -> list[Run]:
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

    # Any other column is a setting, unless it changes along a curve, as a wall time does.
    names = [kind.agent, kind.task, "seed", *(["source"] if "source" in table else [])]
    others = [c for c in table if c not in (*names, kind.x, *kind.measures, *NOT_SETTINGS)]
    curves = table.groupby([*names, kind.x]).size().groupby(names).max()
    keys = [
        c
        for c in others
        if c in known_settings() or (table.groupby(names)[c].nunique() <= curves).all()
    ]
    notes += [
        f"{path}: {c} changes along a curve, and is ignored." for c in others if c not in keys
    ]
    if (again := table.duplicated([*names, *keys, kind.x])).any():
        raise ZooError(
            f"{path}, line {again.idxmax()} repeats the {kind.x} of an earlier row for that seed. "
            "Delete it, or add a column for the setting that differs."
        )
    ends = table.groupby([*names[:2], *names[3:], *keys])[kind.x].transform("max")
    runs = []
    for _, rows in table.groupby([*names, *keys], sort=False):
        first, curve = rows.iloc[0], rows.set_index(kind.x)[list(kind.measures)].sort_index()
        settings = {key: setting(first[key]) for key in keys if first[key]}
        finished = (
            curve.index[-1] == ends[first.name] and first.get("finished", "").lower() != "false"
        )
        names_of_run = first[kind.agent], first[kind.task], first["seed"]
        source = " ".join(filter(None, [path.stem, first.get("source")]))
        runs.append(Run(kind, *names_of_run, settings, curve, bool(finished), path, source))
    return runs
