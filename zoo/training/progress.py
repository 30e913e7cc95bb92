"""What a run prints: a live bar on a terminal, and plain lines anywhere else."""

import datetime
import sys
import time
from collections import deque

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

SECONDS_BETWEEN_LINES = 30


class Progress:
    """With a `label`, several runs share the output, so each prints plain lines."""

    def __init__(self, quiet: bool = False, label: str = "") -> None:
        self.quiet, self.prefix = quiet, f"[{label}] " if label else ""
        self.bar: Bar | None = None
        self.live = sys.stdout.isatty() and not quiet and not label
        self.marks: deque[tuple[float, int]] = deque(maxlen=30)  # (time, updates), a second apart
        self.printed = time.monotonic()
        self.rate = 0.0

    def say(self, message: str) -> None:
        if not self.quiet:
            print(f"{self.prefix}{message}\n", end="", flush=True)

    @property
    def due(self) -> bool:
        return not self.marks or time.monotonic() - self.marks[-1][0] >= 1

    def show(self, position: str, updates: int, total: int, result: str, line: bool) -> None:
        """`line` asks for a line that stays, as after an evaluation."""
        now = time.monotonic()
        while self.marks and self.marks[-1][1] == 0:  # The warm-up says nothing about speed.
            self.marks.pop()
        self.marks.append((now, updates))
        words = [position, result]
        since, before = self.marks[0]
        if updates > before:
            rate = self.rate = (updates - before) / (now - since)
            left = datetime.timedelta(seconds=round((total - updates) / rate))
            words += [f"{rate:,.0f} updates/s", f"{left} left"]
        status = "  ".join(filter(None, words))
        if self.live:
            if not self.bar:
                text = TextColumn("{task.description}", markup=False)
                self.bar = Bar(BarColumn(12), text, console=Console(), transient=True)
                self.bar.add_task("", total=total or 1)
                self.bar.start()
            self.bar.update(self.bar.task_ids[0], completed=updates, description=status)
        if line or (not self.live and now - self.printed >= SECONDS_BETWEEN_LINES):
            self.printed = now
            self.say(status)

    def close(self) -> None:
        if self.bar:
            self.bar.stop()
