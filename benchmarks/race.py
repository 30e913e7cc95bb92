"""Starts training processes, and lets them take turns, since a machine's speed drifts."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import contestant
import psutil

from zoo.export.single_file import write_export

INTERFACES = "command", "Python", "export"
BASE = {"hidden_units": 256, "batch_size": 256, "replay_ratio": 8, "warmup_steps": 500}
ENDLESS = {"steps": 10**9, "eval_every": 10**9, "measured_interventions": 0, "check_env": False}


class Contestant:
    """`way` is a key of `contestant.WAYS`. The process ends with `stack`."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        way: str,
        agent: str,
        env: str,
        settings: dict[str, Any],
        core: int | None = None,
        **variables: str,
    ) -> None:
        self.way, self.settings = way, BASE | ENDLESS | settings
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_export(agent, folder / "exported.py")
        plan = json.dumps({"agent": agent, "env": env, "settings": self.settings})
        paths = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
        # By default JAX takes most of a GPU's memory, which the others need too.
        variables |= {"PLAN": plan, "PYTHONPATH": paths, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        self.launched = time.perf_counter()
        self.process: Any = subprocess.Popen(
            [sys.executable, contestant.__file__, way],
            cwd=folder,
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=None if core is None else lambda: psutil.Process().cpu_affinity([core]),
        )
        stack.enter_context(self.process)
        stack.callback(self.process.kill)

    def answer(self) -> float:
        """Updates a second in the turn that has begun. The first answer comes with no turn, just
        after the first updates, and means nothing."""
        lines = []
        for line in self.process.stdout:
            if line.startswith(contestant.MARK):
                return float(line.split()[1]) * self.settings["replay_ratio"]
            lines.append(line)
            if "uncompiled" in line:
                break
        raise click.ClickException(f"{self.way} failed:\n{''.join(lines[-20:])}")

    def begin(self, seconds: float) -> None:
        print(seconds, file=self.process.stdin, flush=True)


def turn(team: list[Contestant], seconds: float) -> float:
    """The summed updates a second of processes that run side by side."""
    for member in team:
        member.begin(seconds)
    return sum(member.answer() for member in team)


def alternate(timers: dict[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """A first round, in which caches fill, is left out."""
    found = [[timer() for timer in timers.values()] for _ in range(rounds + 1)]
    return dict(zip(timers, map(list, zip(*found[1:], strict=True)), strict=True))


def ratios(first: list[float], second: list[float]) -> list[float]:
    return [a / b for a, b in zip(first, second, strict=True)]


def with_range(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f}–{max(values):.2f})"


def seconds_of(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def python(*words: object) -> None:
    result = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    if result.returncode:
        raise click.ClickException(result.stderr[-2000:])


def command(*words: object) -> None:
    python("-m", "zoo", *words)


def chosen(only: list[str], rows: Iterable[str]) -> list[str]:
    if unknown := set(only) - set(rows := list(rows)):
        raise click.UsageError(f"There is no row {min(unknown)!r}. Choose from: {'; '.join(rows)}")
    return only or rows


def table(columns: list[str], rows: Iterable[list[object]]) -> Iterator[str]:
    yield "| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|"
    for cells in rows:
        yield "| " + " | ".join(map(str, cells)) + " |"
