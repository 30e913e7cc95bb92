"""Shares the work of a large report among the cores."""

import multiprocessing
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from ..config.hardware import free_cores

LARGE = 50  # runs; with fewer, starting the processes costs more than it saves
MOST_PROCESSES = 8
inherited: list[Callable[[], Any]] = []  # in such a process


def do(index: int) -> Any:
    return inherited[index]()


def shared[T](jobs: Sequence[Callable[[], T]], runs: int) -> list[T]:
    """The jobs' results. Forked processes have the imports and the data; only Linux can fork."""
    count = min(free_cores(), MOST_PROCESSES, len(jobs))
    if runs < LARGE or count < 2 or sys.platform != "linux":
        return [job() for job in jobs]
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(count, context, inherit, (jobs,)) as pool:
        return list(pool.map(do, range(len(jobs)), chunksize=max(1, len(jobs) // (8 * count))))


def inherit(jobs: Sequence[Callable[[], Any]]) -> None:
    inherited.extend(jobs)
