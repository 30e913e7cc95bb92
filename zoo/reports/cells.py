"""Reads the text and the numbers of a CSV file of curves."""

import csv
import io
import itertools
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import ZooError
from .runs import RL, SUPERVISED, Kind
from .text import FORMULA

SEPARATORS = ",;\t"
GROUPED = r"-?[1-9]\d{0,2}([.,]\d{3})+"
INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def required(kind: Kind) -> list[str]:
    return [kind.agent, kind.task, "seed", kind.x, "return" if kind is RL else "online_accuracy"]


def column_name(cell: str) -> str:
    return "_".join(cell.lower().split())


def read_cells(
    path: Path, notes: list[str], is_header: Callable[[list[str]], bool]
) -> tuple[pd.DataFrame, str]:
    """The text under the header, indexed by line, and the separator."""
    try:
        text = INVISIBLE.sub("", path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ZooError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    # Names that differ only in the kind of space look the same, so they must be the same.
    text = re.sub(r"[^\S\t\n ]", " ", text)
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                header = [*map(column_name, cells)]
                if is_header(header):
                    rows = [(reader.line_num, row) for row in reader]
                    return as_table(path, header, dict(rows), separator, notes), separator
        except csv.Error as error:
            raise ZooError(f"{path}, line {reader.line_num}: {error}.") from error
    raise ZooError(f"{path} {why_no_header(text)}")


def why_no_header(text: str) -> str:
    """Names what the likeliest of the first lines lacks."""
    lines = [
        [column_name(cell.strip(' "')) for cell in re.split(f"[{SEPARATORS}]", line)]
        for line in text.splitlines()[:20]
    ]
    header, kind = max(
        itertools.product(lines or [[]], (RL, SUPERVISED)),
        key=lambda pair: len({*pair[0]} & {*required(pair[1])}),
    )
    missing = [name for name in required(kind) if name not in header]
    if len(missing) in (0, len(required(kind))):
        forms = ", or with ".join(",".join(required(kind)) for kind in (RL, SUPERVISED))
        return f"is not a table of curves. It needs a header with {forms}."
    remedy = "Rename or add columns."
    if {*missing} <= {"agent", "env"}:
        remedy = f"Add --{missing[0]} NAME, or that column."
    if "value" in header:
        remedy = (
            f"If it has a row for each metric, keep only the rows of the {required(kind)[-1]}. "
            "Then rename the columns."
        )
    return (
        f"has no column {', '.join(missing)}. It needs a header with {', '.join(required(kind))}, "
        f"and has {', '.join(filter(None, header))}. {remedy}"
    )


def as_table(
    path: Path, header: list[str], rows: dict[int, list[str]], separator: str, notes: list[str]
) -> pd.DataFrame:
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise ZooError(f"{path} has two columns called {twice[0]}. Keep one.")
    cells = {}
    for line, written in rows.items():
        for cell in written:
            if "\n" in cell and cell.count(separator) >= len(required(RL)) - 1:
                raise ZooError(
                    f"{path}: a quotation mark takes several rows into one cell, up to line "
                    f"{line}. Close it, or delete it."
                )
        row = [" ".join(cell.split()) for cell in written]
        if any(row[len(header) :]):
            raise ZooError(
                f"{path}, line {line} has more cells than the header. Is there a decimal comma?"
            )
        if any(row):
            cells[line] = (row + [""] * len(header))[: len(header)]
    table = pd.DataFrame([*cells.values()], [*cells], header, dtype=object)
    for place, name in enumerate(header):
        if not name and (filled := table.iloc[:, place] != "").any():
            # After a trailing comma in the header, the halves of 10,5 would both find a column.
            if separator == "," and any(header[:place]) and not any(header[place:]):
                raise ZooError(
                    f"{path}, line {filled.idxmax()} has a cell in column {place + 1}, which has "
                    "no name. Is there a decimal comma? If not, name the column."
                )
            notes.append(f"{path}: column {place + 1} has no name, and is ignored.")
    return table.drop(columns="", errors="ignore").replace(f"^'(?={FORMULA})", "", regex=True)


def numbers(path: Path, cells: pd.Series, separator: str, whole: bool) -> pd.Series:
    """Takes a decimal comma where it cannot be a thousands separator, and never guesses."""
    text = cells.str.replace("−", "-")
    grouped = text.str.fullmatch(GROUPED)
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
