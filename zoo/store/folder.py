"""A run's folder: who owns it, and how its files are replaced without ever being half written."""

import contextlib
import itertools
import os
import platform
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

from ..errors import ZooError

CONFIG = "config.yaml"
CHECKPOINT = "checkpoint.pt"
BEST = "best.pt"
PROVENANCE = "provenance.json"
SNAPSHOTS = "snapshots"
TABLES = ("returns", "interventions", "plasticity", "tasks")
OWN_FILES = (CONFIG, CHECKPOINT, BEST, PROVENANCE, SNAPSHOTS, *(f"{name}.csv" for name in TABLES))
OWNER = ".owner"  # names the process that holds the lock
SECONDS_FOR_READERS = 30


def quoted(path: Path) -> str:
    """The path as a word for this system's shell."""
    words = [str(path)]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def safe_name(*words: str) -> str:
    return "_".join(re.sub(r"[^\w.+-]+", "-", word).strip("-") for word in words)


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
    owner = folder.absolute() / OWNER
    try:
        held = filelock.FileLock(owner.with_name(".lock")).acquire(timeout=0)
    except filelock.Timeout as error:
        who = ""
        with contextlib.suppress(OSError):
            who = f" ({owner.read_text('utf-8')})"
        raise ZooError(
            f"Another process{who} is training in {folder}. Stop it, or wait."
        ) from error
    with held:
        try:
            owner.unlink(missing_ok=True)  # A downloaded run may have a link of this name.
            owner.write_text(f"id {os.getpid()} on {platform.node()}", "utf-8")
            yield
        finally:
            with contextlib.suppress(OSError):
                owner.unlink()


def has_owner(folder: Path) -> bool:
    """Whether a process holds the folder, or held it until it was killed."""
    return (folder / OWNER).exists()


@contextlib.contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Gives a name beside `path`. That file takes its place only when all is on the disk."""
    partial = path.absolute().with_name(f".{path.name}.partial")
    target = path.absolute()  # An environment may change the working directory.
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        # Windows replaces no file that is open, as a checkpoint is while `zoo eval` reads it.
        for _ in range(10 * SECONDS_FOR_READERS):
            with contextlib.suppress(PermissionError):
                partial.replace(target)
                return
            time.sleep(0.1)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    with drafted(path) as partial, partial.open("wb") as file:
        yield file


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
