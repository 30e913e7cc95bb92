"""Shares the work of a large report among the cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any

from ..config.hardware import free_cores
from ..errors import ZooError

LARGE = 50  # runs; with fewer, starting the processes costs more than it saves
MOST_PROCESSES = 8
inherited: list[Callable[[], Any]] = []  # in such a process


def do(index: int) -> Any:
    return inherited[index]()


def shared[T](jobs: Sequence[Callable[[], T]], runs: int) -> list[T]:
    """The jobs' results. Forked processes have the imports and the data; only Linux can fork."""
    count = min(free_cores(), MOST_PROCESSES, len(jobs))
    may_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if runs < LARGE or count < 2 or not may_fork:
        return [job() for job in jobs]
    context, chunk = multiprocessing.get_context("fork"), max(1, len(jobs) // (8 * count))
    try:
        with ProcessPoolExecutor(count, context, begin, (jobs,)) as pool:
            return list(pool.map(do, range(len(jobs)), chunksize=chunk))
    except BrokenExecutor as error:
        raise ZooError("A process of the report was killed. Was the memory full?") from error


def begin(jobs: Sequence[Callable[[], Any]]) -> None:
    """In a new process. It leaves Ctrl-C to its parent, and does not outlive that."""
    inherited.extend(jobs)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with, args=[multiprocessing.parent_process()], daemon=True).start()


def end_with(parent: Any) -> None:
    parent.join()
    os._exit(1)
