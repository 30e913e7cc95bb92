"""Ends a process that hangs after it was told to stop.

Python cannot run a signal's handler, or another thread, while a simulator's C code keeps the
interpreter. It does write each signal's number to a pipe, so a small process reads that pipe.
This file is that process's script too, and imports nothing of the zoo.
"""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator

NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
STOPS: list[signal.Signals] = [getattr(signal, name) for name in NAMES if hasattr(signal, name)]

# What the pipe carries beside signals: the run is being saved; the next signal is the process's
# own; and, from the watchdog's threads, the process's leader is gone, or the process itself.
SAVING, OWN, ORPHANED, GONE = range(250, 254)

# A closing terminal, `timeout` and systemd all send two signals at once. They mean one.
ECHO_SECONDS = 0.25
SECONDS_TO_LEAVE = 2  # after a second signal
ORPHAN_SECONDS, SAVING_ORPHAN_SECONDS = 10, 600


WATCHED: set[int] = set()  # the pipes that this process's signals are written to


def leave_the_pipe() -> None:
    """The signals of a child that an environment has forked are not the run's."""
    if WATCHED:
        WATCHED.clear()
        signal.set_wakeup_fd(-1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=leave_the_pipe)


def is_wanted() -> bool:
    """A prompt or a notebook holds more than a run."""
    return not hasattr(sys, "ps1")


@contextlib.contextmanager
def watching(leader: int | None) -> Iterator[Callable[[int], object]]:
    """Watch this process, which works for the process `leader`. Gives a way to send a word."""
    reader, writer = os.pipe()  # With the reader open here too, a write cannot fail.
    os.set_blocking(writer, False)
    with open(reader, "rb") as source, open(writer, "wb", buffering=0) as pipe:
        command = [sys.executable, "-P", __file__, str(os.getpid()), str(leader or 0)]
        dog = subprocess.Popen(
            command, stdin=source, stdout=subprocess.DEVNULL, start_new_session=True
        )
        earlier = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        WATCHED.add(writer)
        try:
            yield lambda word: pipe.write(bytes([word]))
        finally:
            WATCHED.discard(writer)
            signal.set_wakeup_fd(earlier)
            dog.kill()
            dog.wait()


def kill_family(pid: int) -> None:
    """Kill a process and all that it started, but for the caller."""
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        head = psutil.Process(pid)
        spared = {os.getpid(), os.getppid()}  # On Windows, a launcher stands between the two.
        for process in [*(p for p in head.children(True) if p.pid not in spared), head]:
            with contextlib.suppress(psutil.Error):
                process.kill()


def await_end(pid: int) -> None:
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)


def hangs(words: "queue.SimpleQueue[int]") -> bool:
    """Wait until the process is gone, or has overstayed."""
    first: float | None = None
    deadlines: dict[str, float] = {}
    own, patience = 0, ORPHAN_SECONDS
    while True:
        left = max(0, min(deadlines.values()) - time.monotonic()) if deadlines else None
        try:
            word = words.get(timeout=left)
        except queue.Empty:
            return True
        now = time.monotonic()
        if word == GONE:
            return False
        if word == SAVING:
            patience = SAVING_ORPHAN_SECONDS
        if word == ORPHANED or (word == SAVING and "orphan" in deadlines):
            deadlines["orphan"] = now + patience
        elif word == OWN:
            own += 1
        elif word in STOPS and own:
            own -= 1
        elif word in STOPS:
            first = first or now
            if now - first > ECHO_SECONDS:
                deadlines.setdefault("signal", now + SECONDS_TO_LEAVE)


def watch(pid: int, leader: int) -> None:
    words: queue.SimpleQueue[int] = queue.SimpleQueue()

    def listen() -> None:
        while byte := os.read(0, 1):
            words.put(byte[0])
        words.put(GONE)

    def follow() -> None:
        await_end(leader)
        words.put(ORPHANED)

    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)
    for task in [listen, follow] if leader else [listen]:
        threading.Thread(target=task, daemon=True).start()
    if hangs(words):
        cursor = "\x1b[?25h\n" if os.isatty(2) else ""  # which the progress bar hides
        message = f"Process {pid} did not stop, and is ended. Its last checkpoint is whole."
        with contextlib.suppress(OSError):
            os.write(2, f"{cursor}{message}\n".encode())
        kill_family(pid)


if __name__ == "__main__":
    watch(*map(int, sys.argv[1:]))
