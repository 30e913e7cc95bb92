"""Decides what a CSV's further columns are: settings, names of runs, or values along a curve."""

import functools
from pathlib import Path

import pandas as pd

from ..agents import AGENTS, BASELINES
from ..config.defaults import defaults
from ..config.settings import INCIDENTAL_KEYS
from ..errors import ZooError
from .labels import ORIGIN_KEYS
from .runs import Kind

LABEL = "report_label"  # A report's own curves.csv has it, and leaves nothing to decide.


@functools.cache
def known_settings() -> set[str]:
    every = {name: defaults(name, False) | defaults(name, True) for name in AGENTS}
    declared = {key for values in every.values() for key in values} - {*INCIDENTAL_KEYS}
    declared |= {key for name in BASELINES for key in defaults(name, False)} - {*INCIDENTAL_KEYS}
    declared |= {f"{name}.{key}" for name in AGENTS for key in every[name].keys() - every["sac"]}
    return declared | {"file", *ORIGIN_KEYS}


class Columns:
    """`table` has text in every column but the steps and the measures."""

    def __init__(self, path: Path, table: pd.DataFrame, kind: Kind, notes: list[str]) -> None:
        self.path, self.table, self.x, self.notes = path, table, kind.x, notes
        self.pool = [kind.agent, kind.task]
        self.names = [*self.pool, "seed"]
        taken = *self.names, kind.x, *kind.measures, "finished", LABEL
        filled = [c for c in table if c not in taken and (table[c] != "").any()]
        self.others = sorted(filled, key=lambda c: (c not in known_settings(), table[c].nunique()))

    def settings(self) -> list[str]:
        """The columns that tell experiments apart. A note names each one that is ignored."""
        if LABEL in self.table:
            steady = self.steady([*self.pool, LABEL], "differs within a label")
            self.refuse_repeats([*self.names, *steady])
            return steady
        by = self.curves()
        steady = self.steady(by, "changes along a curve")
        found = self.of_experiments(self.table.drop_duplicates(by), steady)
        self.refuse_repeats([*self.names, *found])
        for column in self.others:
            if column in known_settings() and column not in steady:
                self.refuse_mixture([*self.pool, *found], column)
        return [column for column in self.table if column in found]

    def ignore(self, column: str, reason: str) -> None:
        self.notes.append(f"{self.path}: {column} {reason}, and is ignored.")

    def steady(self, by: list[str], reason: str) -> list[str]:
        counts = self.table.groupby(by)[self.others].nunique().max()
        for column in counts.index[counts > 1]:
            self.ignore(column, reason)
        return [*counts.index[counts <= 1]]

    def repeats(self, by: list[str]) -> pd.Series:
        return self.table.duplicated([*by, self.x])

    def refuse_repeats(self, by: list[str]) -> None:
        if (again := self.repeats(by)).any():
            raise ZooError(
                f"{self.path}, line {again.idxmax()} repeats the {self.x} of an earlier row for "
                "that seed. Delete it, give it another seed, or add a column for the setting "
                "that differs."
            )

    def refuse_mixture(self, by: list[str], column: str) -> None:
        """A schedule is ignored, but a seed that keeps one value must not pool with another's."""
        values = self.table.groupby([*by, "seed"])[column]
        fixed = (values.transform("nunique") == 1) & (values.transform("size") > 1)
        disputed = self.table.groupby([*by, self.x])[column].transform("nunique") > 1
        if (bad := fixed & disputed).any():
            row = self.table.loc[bad.idxmax()]
            raise ZooError(
                f"{self.path}, line {row.name}: {column} is {row[column]!r} all along this seed, "
                f"but another seed has another value at that {self.x}, and it changes along some "
                "curve. Correct the column, or replace it with one that names each setting."
            )

    def curves(self) -> list[str]:
        """Columns whose values, together, name one curve."""
        table, by = self.table, [*self.names]
        # A table of final scores has one row for each replay ratio, at any step.
        if "replay_ratio" in table and not table.duplicated([*by, "replay_ratio"]).any():
            by.append("replay_ratio")
        counts = {c: n for c in self.others if (n := table.groupby(by)[c].nunique()).max() > 1}
        parallel = [c for c in counts if self.side_by_side(by, c)]
        # Curves that share steps are told apart by the fewest columns that can do it.
        curves = table.groupby([*by, self.x]).size().groupby(by).max()
        splits = [c for c in counts if c in parallel or (counts[c] <= curves).all()]
        fewest = self.repeats([*by, *splits]).sum()
        for column in splits[::-1]:
            fewer = [other for other in splits if other != column]
            if self.repeats([*by, *fewer]).sum() == fewest:
                splits = fewer
        by += splits
        # Curves that share none show in the order of the rows: the steps start again.
        stretches = table.groupby([*by, self.restarts(by)])
        by += [c for c in parallel if c not in by and stretches[c].nunique().max() == 1]
        for column in parallel:
            if column in known_settings() and column not in by and self.side_by_side(by, column):
                raise ZooError(
                    f"{self.path}: {column} goes back and forth within a seed. If it tells curves "
                    f"apart, sort the rows by it and by {self.x}. If it is a schedule, delete it."
                )
        return by

    def side_by_side(self, by: list[str], column: str) -> bool:
        """Whether some seed has several values that overlap in time, as a schedule's do not."""
        spans = self.table.groupby([*by, column])[self.x].agg(["min", "max"]).groupby(by)
        return bool(((spans.size() > 1) & (spans["min"].max() <= spans["max"].min())).any())

    def restarts(self, by: list[str]) -> pd.Series:
        """For each row, how often its seed's steps have gone against the file's direction."""
        moves = self.table.groupby(by)[self.x].diff()
        back = moves < 0 if (moves > 0).sum() >= (moves < 0).sum() else moves > 0
        return back.groupby([self.table[column] for column in by]).cumsum()

    def of_experiments(self, curves: pd.DataFrame, steady: list[str]) -> list[str]:
        """`curves` has one row for each curve."""
        found, unshared = [], []
        for column in steady:
            sharing = curves[curves[column] != ""].groupby([*self.pool, column])["seed"].nunique()
            if column in known_settings() or curves[column].nunique() == 1:
                found.append(column)
            elif column in INCIDENTAL_KEYS or sharing.max() == 1:
                unshared.append(column)
            elif curves.groupby(self.pool)[column].nunique().max() > 1:
                found.append(column)
                self.notes.append(
                    f"{self.path}: {column} is taken as a setting, so seeds that differ in it are "
                    "not pooled. To pool them, delete the column."
                )
            elif curves.groupby(self.pool[0])[column].nunique().max() == 1:
                found.append(column)
            else:
                self.ignore(column, f"differs only from one {self.pool[1]} to the next")
        # With one seed, a setting and a run's name look alike, until the seed comes twice.
        alone = curves[curves.groupby(self.pool)["seed"].transform("nunique") == 1]
        for column in unshared:
            twice = [alone.duplicated([*self.names, *found, *c]).sum() for c in ([], [column])]
            if twice[1] < twice[0]:
                found.append(column)
            else:
                self.ignore(column, "is taken to describe single runs, not a setting")
        return found
