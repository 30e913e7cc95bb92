"""Reads the tables of run folders. Nothing of a run is executed, and no checkpoint is opened."""

import io
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..config import catalog
from ..config.checking import checked
from ..config.defaults import packaged_defaults, with_defaults
from ..config.settings import INCIDENTAL_KEYS, TrainSettings
from ..errors import ZooError, unknown
from ..store import folder
from ..store.stored import StoredRun
from ..training.continual import middle
from ..training.pace import Pace
from .look import Look


class Kind(NamedTuple):
    """What the columns are called for one kind of run."""

    agent: str
    task: str
    x: str
    measures: tuple[str, ...]  # The first that a run has is its score.
    table: str
    end: str

    def __reduce__(self) -> str:
        """From another process it comes as the same object, by its name here."""
        return "RL" if self is RL else "SUPERVISED"


RL = Kind("agent", "env", "step", ("return",), "returns", "steps")
ACCURACIES = "test_accuracy", "online_accuracy", "train_accuracy"
SUPERVISED = Kind("method", "benchmark", "task", ACCURACIES, "tasks", "tasks")


@dataclass
class Run:
    kind: Kind
    agent: str
    task: str
    seed: str
    settings: dict[str, Any]
    curve: pd.DataFrame  # indexed by step or task
    finished: bool
    origin: Path
    source: str = ""  # the name of a CSV; empty for our own runs
    interventions: pd.DataFrame = field(default_factory=pd.DataFrame)
    plasticity: pd.DataFrame = field(default_factory=pd.DataFrame)
    files: dict[str, str] = field(default_factory=dict)  # digests of the data files that it read
    others: pd.DataFrame = field(default_factory=pd.DataFrame)  # its table's further columns
    measure: str = "return"  # what the curve's `return` holds
    usual: dict[str, Any] = field(default_factory=dict)  # its agent's defaults on this task

    def called(self, column: str) -> str:
        return self.measure if column == "return" else column


def read_table(path: Path, needed: list[str]) -> pd.DataFrame:
    """A run may be in the middle of writing its last line, or may not have begun the file."""
    content = path.read_bytes() if path.exists() else b""
    if b"\n" not in content:
        return pd.DataFrame(columns=needed, dtype=float)
    try:
        whole = io.BytesIO(content[: content.rindex(b"\n")])
        table = pd.read_csv(whole, low_memory=False)
        if missing := set(needed) - set(table):
            raise ValueError(f"it has no column {min(missing)}")
        for name in needed:
            table[name] = table[name].to_numpy(float)
    except ValueError as error:
        raise ZooError(
            f"{path} is not as the run wrote it ({error}). `zoo resume` writes it again."
        ) from error
    return table


def as_given(values: dict[str, Any]) -> dict[str, Any]:
    """Without the figures that the run worked out from its length, so that no label names them."""
    for key in (key for key in values if key.endswith("injection_task") and "tasks" in values):
        values[key] = None if values[key] == middle(values["tasks"]) else values[key]
    if values.get("decay_updates") and "steps" in values:
        run = checked(TrainSettings, values)
        if values["decay_updates"] == max(1, Pace.of(run).updates_by(run.steps)):
            values["decay_updates"] = None
    return values


def described(values: dict[str, Any], supervised: bool, code: dict[str, Any], path: Path) -> Run:
    """A run with these settings and these labels of its code, before its first point."""
    kind, values = SUPERVISED if supervised else RL, as_given(with_defaults(values))
    agent, task, seed = values.pop(kind.agent), values.pop(kind.task), values.pop("seed", 0)
    usual = packaged_defaults(agent, task, values.get("sequence"), supervised)
    task = values.pop("sequence", None) or task
    settings = {key: value for key, value in values.items() if key not in INCIDENTAL_KEYS}
    settings |= {"from": None} | code
    agent = catalog.short_name(agent)
    return Run(kind, agent, task, str(seed), settings, pd.DataFrame(), False, path, usual=usual)


def read_run(path: Path, look: Look | None = None) -> Run:
    stored = StoredRun(path)
    run = described(stored.values, stored.supervised, stored.labels(), path)
    kind, settings = run.kind, run.settings
    table, end = kind.table, stored.values.get(kind.end, 0)
    if length := settings.get("task_steps"):  # A sequence is judged by each task's return.
        table, end = "tasks", end // length * length
    record = stored.provenance()
    if checksum := record.get("data_checksum"):
        settings["data"] = f"{checksum:08x}"
    curve = read_table(path / f"{table}.csv", [kind.x, *kind.measures]).set_index(kind.x)
    others, measure = curve.drop(columns=list(kind.measures)), look.measure if look else "return"
    if kind is RL and measure != "return" and len(curve):
        if measure not in others:
            raise unknown(
                f"column of {path / table}.csv", measure, others, "Choose another measure."
            )
        curve["return"] = pd.to_numeric(others[measure], errors="coerce")
    return replace(
        run,
        curve=curve[list(kind.measures)],
        finished=bool(len(curve) and curve.index[-1] >= end),
        interventions=read_table(path / "interventions.csv", [kind.x]),
        plasticity=read_table(path / "plasticity.csv", [kind.x]),
        files=record.get("data_files", {}),
        others=others,
        measure=measure,
    )


def no_run(path: Path) -> ZooError:
    return ZooError(f"{path} holds no run. Give folders of runs, or .csv files by name.")


def run_folders(path: Path) -> list[Path]:
    """At least one."""
    if not (found := runs_below(path)):
        raise no_run(path)
    return found


def runs_below(path: Path) -> list[Path]:
    """The runs at or below a path. Another program's config.yaml has no table beside it."""
    if not path.exists():
        raise ZooError(f"There is no {path}.")
    marks = folder.CHECKPOINT, *(f"{kind.table}.csv" for kind in (RL, SUPERVISED))
    places = sorted(file.parent for file in path.rglob(folder.CONFIG))
    return [place for place in places if any((place / name).exists() for name in marks)]
