"""A run's folder: who owns it, and how its files are replaced without ever being half written."""

import contextlib
import itertools
import os
import re
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

from .errors import ZooError

CONFIG = "config.yaml"
CHECKPOINT = "checkpoint.pt"
PROVENANCE = "provenance.json"
SNAPSHOTS = "snapshots"
TABLES = ("returns", "interventions", "plasticity", "tasks")
OWN_FILES = (CONFIG, CHECKPOINT, PROVENANCE, SNAPSHOTS, *(f"{name}.csv" for name in TABLES))


def quoted(path: Path) -> str:
    return shlex.quote(str(path))


def safe_name(*words: str) -> str:
    return "_".join(re.sub(r"[^\w.-]+", "-", word).strip("-") for word in words)


def new_folder(*words: str) -> Path:
    """Make a folder under runs/ that no other process has."""
    stem = safe_name(*words, time.strftime("%Y%m%d-%H%M%S"))
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise ZooError(f"{folder} is a file. Give --out a folder.")
    if taken := [name for name in OWN_FILES if (folder / name).exists()]:
        raise ZooError(
            f"{folder} already holds {taken[0]}. Choose another --out or, if it is a run, "
            f"go on with it: zoo resume {quoted(folder)}"
        )


def existing(run: str | Path) -> Path:
    """The folder of a run, given the folder or a file in it."""
    path = Path(run).expanduser()
    folder = path.parent if path.is_file() else path
    folder = folder.parent if path.is_file() and folder.name == SNAPSHOTS else folder
    if (folder / CONFIG).is_file():
        return folder
    if inner := sorted(folder.glob(f"*/{CONFIG}")):
        raise ZooError(f"{folder} holds {len(inner)} runs. Name one, such as {inner[0].parent}.")
    raise ZooError(
        f"{path} is not a run: "
        + ("it has no config.yaml." if path.exists() else "it does not exist.")
    )


@contextlib.contextmanager
def owned(folder: Path) -> Iterator[None]:
    """Hold the folder. The system frees the lock when the process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder.absolute() / ".lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise ZooError(f"Another process is training in {folder}. Stop it, or wait.") from error
    with held:
        yield


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only when all is on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
