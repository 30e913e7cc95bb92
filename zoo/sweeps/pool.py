"""Carries out many runs on this machine: a process on each core, or runs that share each GPU."""

import contextlib
import dataclasses
import multiprocessing
import os
import sys
import types
from collections import Counter, deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from ..config import hardware
from ..config.config import Config
from ..errors import Interrupted, ZooError
from ..store import folder
from ..store.stored import StoredRun
from ..training import launch, watchdog
from ..training.progress import Progress
from ..training.signals import Signals
from . import placement
from .orders import Order
from .worker import STOPPED, work

RETRIES = 2  # after a process dies without a word, as when it is killed
MOST_PROCESSES = 60 if sys.platform == "win32" else None  # Windows waits on few pipes at once.
# The statuses of a worker that met a signal before it could catch it; 255 if its fork server did.
UNREADY = (0, 255, *(-number for number in watchdog.STOPS))
Failures = dict[Path, str]


def process_context() -> Any:
    """On Linux, workers fork from one process that has done the imports. Windows cannot fork,
    and on macOS the system's libraries do not survive it."""
    if sys.platform != "linux" or "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["zoo.sweeps.pool"])
    with without_main():
        forkserver.ensure_running()
    return context


@contextlib.contextmanager
def without_main() -> Iterator[None]:
    """A new process would run the user's script again, and an order needs nothing of that."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


class Worker:
    """A process at work. Closing `leash` makes it save and stop, as no signal can on Windows."""

    def __init__(self, context: Any, device: str, batch: list[Order]) -> None:
        self.device, self.batch = device, batch
        self.results, writer = context.Pipe(duplex=False)
        reader, self.leash = context.Pipe(duplex=False)
        arguments = batch, writer, reader, os.getpid(), Path.cwd(), dict(os.environ)
        self.process = context.Process(target=work, args=arguments)
        with without_main():
            self.process.start()
        writer.close()
        reader.close()


def run_locally(orders: list[Order], signals: Signals | None = None) -> Failures:
    """One failed run does not stop the others. A signal stops all, each with a checkpoint."""
    context = process_context()
    free, size = placement.slots(orders)
    free = free[:MOST_PROCESSES]
    share = max(1, hardware.free_cores() // min(len(free), len(orders)))
    waiting, signals = deque(orders), signals or Signals()
    running: dict[Any, Worker] = {}
    outcomes: dict[Path, str | None] = {}
    deaths: Counter[Path] = Counter()

    def note(path: Path, error: str | None) -> None:
        outcomes[path] = error
        if error not in (None, STOPPED):
            print(f"{path} failed: {error}", file=sys.stderr, flush=True)

    def start() -> None:
        device = free.pop()
        # After a death each run goes alone, so that one crash does not fail the others.
        count = 1 if deaths[waiting[0].folder] else min(size, len(waiting))
        batch = [placement.placed(waiting.popleft(), device, share) for _ in range(count)]
        worker = Worker(context, device, batch)
        running[worker.results] = worker

    def bury(worker: Worker) -> None:
        worker.process.join()
        free.append(worker.device)
        if signals.received and worker.process.exitcode in UNREADY:
            return
        for order in (order for order in worker.batch if order.folder not in outcomes):
            deaths[order.folder] += 1
            if deaths[order.folder] <= RETRIES and not signals.received:
                print(f"{order.folder}: its process died. Resuming.", flush=True)
                waiting.appendleft(dataclasses.replace(order, resumes=True))
            else:
                note(order.folder, f"Its process died with status {worker.process.exitcode}.")

    with signals.caught():
        with contextlib.suppress(KeyboardInterrupt):  # a second Ctrl-C
            while (running or (waiting and not signals.received)) and not signals.repeated:
                while waiting and free and not signals.received:
                    start()
                if signals.received:
                    for worker in running.values():
                        worker.leash.close()
                ready: list[Any] = wait(list(running), timeout=0.2)
                for reader in ready:
                    try:
                        note(*reader.recv())
                    except EOFError:
                        bury(running.pop(reader))
        for worker in running.values():
            watchdog.kill_family(worker.process.pid)
    failures = {path: error for path, error in outcomes.items() if error}
    if signals.received:
        raise stopped(failures, len(orders), signals)
    return failures


def stopped(failures: Failures, total: int, signals: Signals) -> Interrupted:
    failures = {path: error for path, error in failures.items() if error != STOPPED}
    summary = f"{failure_summary(failures, total)}\n" if failures else ""
    how = "Stopped at once, without waiting for the saves." if signals.repeated else "Stopped."
    return Interrupted(f"{summary}{how}", signals.received)


def failure_summary(failures: Failures, total: int) -> str:
    lines = [f"  {path}: {error}" for path, error in failures.items()]
    return "\n".join([f"{len(failures)} of {total} runs failed:", *lines])


def is_portable(config: Config) -> bool:
    """Whether another process can make the run from its settings. It knows no Python object."""
    registered = ":" not in config.task and bool(config.env_code.digests)
    registered &= not config.recipe.files  # which may do the registering there too
    return "<" not in config.agent + config.task and not registered


def start(
    configs: list[Config],
    out: Path | None,
    source: StoredRun | None = None,
    quiet: bool = False,
    callback: Callable[[dict[str, float]], object] | None = None,
    nested: bool = False,
) -> Path:
    """One run in this process or, `nested`, any number in a folder for each seed."""
    if not nested:
        with launch.started(configs[0], out, Progress(quiet), source) as job:
            return job.run(callback)
    names = [f"seed-{config.run.seed}" for config in configs]
    if len(set(names)) < len(names):
        raise ZooError("A seed is given twice. Give each once.")
    for path in [out, *(out / name for name in names)] if out else []:
        folder.check_free(path)
    found = placement.rehearse(configs[0], True, source)
    out = out or folder.new_folder(*launch.label(configs[0]))
    if callback or not is_portable(configs[0]):
        with source.held(out) if source else contextlib.nullcontext():
            for config, name in zip(configs, names, strict=True):
                start([config], out / name, source, quiet, callback)
        return out
    orders = [
        Order(c.flat(), out / name, name, source, codes=configs[0].codes, quiet=quiet, **found)
        for c, name in zip(configs, names, strict=True)
    ]
    try:
        with source.held(out) if source else contextlib.nullcontext():
            failures = run_locally(orders)
    except Interrupted as stop:
        begun = [o.folder for o in orders if (o.folder / folder.CONFIG).exists()]
        lines = [f"  zoo resume {folder.quoted(path)}" for path in begun]
        lines += [f"  ({o.label} had not started)" for o in orders if o.folder not in begun]
        raise Interrupted("\n".join([f"{stop} To go on:", *lines]), stop.signal) from None
    if failures:
        raise ZooError(failure_summary(failures, len(orders)))
    return out
