"""Carries out many runs on this machine: a process on each core, or runs that share each GPU."""

import contextlib
import dataclasses
import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter, deque
from collections.abc import Iterator
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from . import folder, hardware, launch, neighbours
from .config import Config
from .envs.environment import global_generators, set_global_generators
from .errors import Interrupted, ZooError
from .orders import Order, turns
from .progress import Progress
from .signals import Signals
from .stored import StoredRun

RUNS_PER_GPU = 10
RETRIES = 2  # after a process dies without a word, as when it is killed
STOPPED = "A signal stopped it, after a checkpoint."
Failures = dict[Path, str]


def check(orders: list[Order], configs: dict[Path, Config], local: bool) -> None:
    """Try one seed of each setting, so that bad input is refused before anything starts."""
    for order in {order.folder.parent: order for order in orders}.values():
        config = configs[order.folder] if local else configs[order.folder].changed(device="cpu")
        try:
            launch.checked_job(config, Progress(quiet=True)).close()
        except ZooError:
            raise
        except Exception:  # noqa: BLE001 - a fault in a user's code fails its own runs only
            continue


def take_turns(orders: list[Order], signals: Signals) -> Iterator[tuple[Path, str | None]]:
    """Advance the runs in turn, each on its own CUDA stream. Yields each one's error, or None."""
    queue: deque[Any] = deque()
    for order in orders:
        device = order.values["device"]
        stream = torch.cuda.Stream(device) if device.startswith("cuda") else None
        queue.append((order, turns(order, signals), stream, global_generators()))
    while queue:
        order, run, stream, generators = queue.popleft()
        set_global_generators(generators)
        try:
            with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
                next(run)
                while not queue:  # The last one has no one to wait for.
                    next(run)
        except StopIteration:
            yield order.folder, None
        except Interrupted:
            yield order.folder, STOPPED
        except Exception as error:  # noqa: BLE001 - the others must go on
            if queue and "CUDA error" in str(error):  # It spoils the GPU for the whole process.
                os._exit(1)
            known = isinstance(error, ZooError)
            yield order.folder, str(error) if known else f"{type(error).__name__}: {error}"
        else:
            queue.append((order, run, stream, global_generators()))


def worker(orders: list[Order], results: Connection, directory: Path, variables: Any) -> None:
    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_parent, daemon=True).start()
    os.chdir(directory)
    os.environ.update(variables)
    signals = Signals()
    with signals.caught(), neighbours.announced():
        for result in take_turns(orders, signals):
            with contextlib.suppress(BrokenPipeError):
                results.send(result)


def groups(orders: list[Order]) -> tuple[list[str], int]:
    """The device of each process that may run at one time, and how many runs each takes."""
    asked = orders[0].values["device"]
    device = hardware.find_device(asked)
    if device == "cpu":
        threads = max(t if isinstance(t := o.values["threads"], int) else 1 for o in orders)
        return ["cpu"] * max(1, hardware.free_cores() // threads), 1
    every = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    devices = every if device == "cuda" else [device]
    return devices, min(RUNS_PER_GPU, -(-len(orders) // len(devices)))


def fork_server() -> Any:
    """Workers fork from one process that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["zoo.pool"])
    forkserver.ensure_running()
    return context


def run_locally(orders: list[Order]) -> Failures:
    """One failed run does not stop the others. A signal stops all, each with a checkpoint."""
    context = fork_server()
    free, size = groups(orders)
    share = max(1, hardware.free_cores() // min(len(free), len(orders)))
    waiting, signals = deque(orders), Signals()
    running: dict[Any, tuple[Any, str, list[Order]]] = {}
    outcomes: dict[Path, str | None] = {}
    deaths: Counter[Path] = Counter()

    def note(path: Path, error: str | None) -> None:
        outcomes[path] = error
        if error not in (None, STOPPED):
            print(f"{path} failed: {error}", file=sys.stderr, flush=True)

    with signals.caught():
        while running or (waiting and not signals.received):
            while waiting and free and not signals.received:
                device = free.pop()
                # After a death each run goes alone, so that one crash does not fail the others.
                count = 1 if deaths[waiting[0].folder] else min(size, len(waiting))
                batch = [waiting.popleft() for _ in range(count)]
                batch = [placed(order, device, share) for order in batch]
                reader, writer = context.Pipe(duplex=False)
                arguments = batch, writer, Path.cwd(), dict(os.environ)
                process = context.Process(target=worker, args=arguments)
                process.start()
                writer.close()
                running[reader] = process, device, batch
            if signals.received:
                for process, _, _ in running.values():
                    process.terminate()
            ready: list[Any] = wait(list(running), timeout=0.2)
            for reader in ready:
                try:
                    path, error = reader.recv()
                    note(path, error)
                except EOFError:
                    process, device, batch = running.pop(reader)
                    process.join()
                    free.append(device)
                    stopped = signals.received and -process.exitcode in (
                        signal.SIGINT,
                        signal.SIGTERM,
                    )
                    for order in batch:
                        if order.folder in outcomes or stopped:
                            continue
                        deaths[order.folder] += 1
                        if deaths[order.folder] <= RETRIES and not signals.received:
                            print(f"{order.folder}: its process died. Resuming.", flush=True)
                            waiting.appendleft(dataclasses.replace(order, resumes=True))
                        else:
                            note(order.folder, f"Its process died with status {process.exitcode}.")
    if signals.received:
        failures = {path: e for path, e in outcomes.items() if e and e != STOPPED}
        summary = f"{failure_summary(failures, len(orders))}\n" if failures else ""
        raise Interrupted(f"{summary}Stopped.", signals.received)
    return {path: error for path, error in outcomes.items() if error}


def placed(order: Order, device: str, cores: int) -> Order:
    values = {**order.values, "device": device}
    if values["threads"] == "auto":
        values["threads"] = min(cores, hardware.useful_threads(values))
    return dataclasses.replace(order, values=values)


def failure_summary(failures: Failures, total: int) -> str:
    lines = [f"  {path}: {error}" for path, error in failures.items()]
    return "\n".join([f"{len(failures)} of {total} runs failed:", *lines])


def start_seeds(configs: list[Config], out: Path | None, source: StoredRun | None = None) -> None:
    """One run in this process, or several side by side, in a folder for each seed."""
    if len(configs) == 1:
        with launch.started(configs[0], out, Progress(), source) as job:
            job.run()
        return
    names = [f"seed-{config.run.seed}" for config in configs]
    if len(set(names)) < len(names):
        raise ZooError("A seed is given twice. Give each once.")
    for path in [out, *(out / name for name in names)] if out else []:
        folder.check_free(path)
    launch.checked_job(configs[0], Progress(quiet=True), source).close()
    out = out or folder.new_folder(*launch.label(configs[0]))
    orders = [Order(c.flat(), out / n, n, source) for c, n in zip(configs, names, strict=True)]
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
