"""A run's CSV tables and TensorBoard events, which return to a checkpoint's moment on resume."""

import csv
import io
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from .folder import TABLES, replacing, write_text

VERSION = "brain.Event:2"
EVENTS = "events.out.tfevents.{}.zoo"
# TensorBoard shows the first hyperparameters that it reads, and reads files in the names' order.
HYPERPARAMETERS = "events.out.tfevents.0.hparams"


def record(file: BinaryIO, **fields: Any) -> None:
    RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def csv_lines(columns: list[str], rows: list[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    csv.DictWriter(text, columns, lineterminator="\n").writerows(rows)
    return text.getvalue()


class Table:
    """A CSV file that grows by rows, and by columns when a row brings new ones."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.pieces = path, [text]
        self.columns = next(csv.reader(io.StringIO(text)))
        write_text(path, text)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def rows(self) -> list[Mapping[str, Any]]:
        return list(csv.DictReader(io.StringIO(self.text)))

    def add(self, row: Mapping[str, Any]) -> None:
        if new := [column for column in row if column not in self.columns]:
            rows, self.columns = self.rows(), self.columns + new
            header = dict(zip(self.columns, self.columns, strict=True))
            self.pieces = [csv_lines(self.columns, [header, *rows])]
            write_text(self.path, self.text)
        self.pieces.append(csv_lines(self.columns, [row]))
        with self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(self.pieces[-1])


class Logs:
    """`state` is from `state_dict`, or holds just the tables' header lines for a new run."""

    def __init__(self, folder: Path, state: dict[str, Any]) -> None:
        self.folder = folder
        self.listener: Callable[[int, dict[str, float]], None] | None = None  # gets the scalars too
        texts = state["tables"]
        self.tables = {n: Table(folder / f"{n}.csv", texts[n]) for n in TABLES if n in texts}
        for path in folder.glob(EVENTS.format("*")):
            if path.name in state["events"] and not path.is_symlink():
                os.truncate(path, min(path.stat().st_size, state["events"][path.name]))
            else:
                path.unlink()
        self.file = (folder / EVENTS.format(time.time_ns())).open("xb", buffering=0)
        record(self.file, file_version=VERSION)

    def scalars(self, step: int, group: str, figures: Mapping[str, Any]) -> None:
        values = [
            Summary.Value(tag=f"{group}/{name}", simple_value=figure)
            for name, figure in figures.items()
            if isinstance(figure, int | float)
        ]
        if values:
            record(self.file, step=step, summary=Summary(value=values))
            if self.listener:
                self.listener(step, {value.tag: value.simple_value for value in values})

    def hyperparameters(self, settings: Mapping[str, Any]) -> None:
        plain = {k: v if isinstance(v, int | float) else str(v) for k, v in settings.items()}
        with replacing(self.folder / HYPERPARAMETERS) as file:
            record(file, file_version=VERSION)
            record(file, summary=hparams_pb(plain))

    def state_dict(self) -> dict[str, Any]:
        os.fsync(self.file.fileno())
        lengths = {path.name: path.stat().st_size for path in self.folder.glob(EVENTS.format("*"))}
        return {"tables": {name: t.text for name, t in self.tables.items()}, "events": lengths}

    def close(self) -> None:
        self.file.close()
