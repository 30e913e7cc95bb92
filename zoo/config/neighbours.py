"""Lets the runs on one machine see each other, so that they divide its cores."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

USUAL_THREADS = 8  # that a run of the papers' size can use


def markers() -> Path:
    user = (
        os.getuid() if hasattr(os, "getuid") else "runs"
    )  # Windows gives each user a temp folder.
    return Path(tempfile.gettempdir()) / f"plasticity-zoo-{user}"


def affinity(pid: int | None = None) -> set[int]:
    process = psutil.Process(pid)
    everywhere = range(os.cpu_count() or 1)
    return set(process.cpu_affinity() if hasattr(process, "cpu_affinity") else everywhere)


@contextlib.contextmanager
def announced() -> Iterator[None]:
    """Enter before PyTorch is imported: then runs that are launched together all count."""
    marker = markers() / str(os.getpid())
    marker.parent.mkdir(exist_ok=True)
    marker.touch()
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)


def choose_waiting() -> None:
    """Threads that spin while they wait for each other are faster on idle cores. Beside a busy
    program they keep the awaited one from a core, so there they sleep. The results are the same.

    PyTorch reads this choice once, when it is imported.
    """
    if "torch" in sys.modules or {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        return
    loads, cores = psutil.cpu_percent(0.1, percpu=True), affinity()
    idle = sum(1 - load / 100 for core, load in enumerate(loads) if core in cores)
    if idle < min(len(cores), USUAL_THREADS) - 0.5:
        os.environ["OMP_WAIT_POLICY"] = "passive"


def count() -> int:
    """The other live runs that may use a core of this process."""
    found = 0
    for marker in markers().glob("[0-9]*"):
        with contextlib.suppress(OSError):
            try:
                process = psutil.Process(int(marker.name))
                if process.create_time() > marker.stat().st_mtime + 2:
                    raise psutil.NoSuchProcess(process.pid)  # The number has been used again.
                alive = process.pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE
                found += alive and bool(affinity(process.pid) & affinity())
            except psutil.Error:
                marker.unlink()
    return found
