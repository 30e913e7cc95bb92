"""Reads the tables of run folders. Nothing of a run is executed, and no checkpoint is opened."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..config import catalog
from ..config.defaults import with_defaults
from ..config.settings import INCIDENTAL_KEYS
from ..errors import ZooError
from ..store import folder
from ..store.stored import StoredRun


class Kind(NamedTuple):
    """What the columns are called for one kind of run."""

    agent: str
    task: str
    x: str
    measures: tuple[str, ...]  # The first that a run has is its score.
    table: str
    end: str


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


def read_table(path: Path, needed: list[str]) -> pd.DataFrame:
    """A run may be in the middle of writing its last line, or may not have begun the file."""
    content = path.read_bytes() if path.exists() else b""
    if b"\n" not in content:
        return pd.DataFrame(columns=needed, dtype=float)
    try:
        whole = io.BytesIO(content[: content.rindex(b"\n")])
        table = pd.read_csv(whole, dtype=dict.fromkeys(needed, float))
        if missing := set(needed) - set(table):
            raise ValueError(f"it has no column {min(missing)}")
    except ValueError as error:
        raise ZooError(
            f"{path} is not as the run wrote it ({error}). `zoo resume` writes it again."
        ) from error
    return table


def read_run(path: Path) -> Run:
    stored = StoredRun(path)
    kind, values = SUPERVISED if stored.supervised else RL, with_defaults(stored.values)
    agent, task, seed = values.pop(kind.agent), values.pop(kind.task), values.pop("seed", 0)
    task = values.pop("sequence", None) or task
    table, end = kind.table, values.get(kind.end, 0)
    if length := values.get("task_steps"):  # A sequence is judged by each task's return.
        table, end = "tasks", end // length * length
    settings = {key: value for key, value in values.items() if key not in INCIDENTAL_KEYS}
    settings |= {"from": None} | stored.labels()
    agent = catalog.short_name(agent)
    record = stored.provenance()
    if checksum := record.get("data_checksum"):
        settings["data"] = f"{checksum:08x}"
    curve = read_table(path / f"{table}.csv", [kind.x, *kind.measures]).set_index(kind.x)
    return Run(
        kind,
        agent,
        task,
        str(seed),
        settings,
        curve[list(kind.measures)],
        finished=bool(len(curve) and curve.index[-1] >= end),
        origin=path,
        interventions=read_table(path / "interventions.csv", [kind.x]),
        plasticity=read_table(path / "plasticity.csv", [kind.x]),
        files=record.get("data_files", {}),
    )


def run_folders(path: Path) -> list[Path]:
    """The runs at or below a path. Another program's config.yaml has no table beside it."""
    if not path.exists():
        raise ZooError(f"There is no {path}.")
    marks = folder.CHECKPOINT, *(f"{kind.table}.csv" for kind in (RL, SUPERVISED))
    places = sorted(file.parent for file in path.rglob(folder.CONFIG))
    found = [place for place in places if any((place / name).exists() for name in marks)]
    if not found:
        raise ZooError(f"{path} holds no run. Give folders of runs, or .csv files by name.")
    return found
