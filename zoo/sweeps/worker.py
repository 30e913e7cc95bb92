"""One process's share of many runs: those that fit its device's memory take turns."""

import contextlib
import dataclasses
import gc
import os
from collections import deque
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from pathlib import Path

import torch

from ..config import memory, neighbours
from ..envs.environment import global_generators, set_global_generators
from ..errors import Interrupted, OutOfMemory, ZooError
from ..training import console
from ..training.progress import Progress
from ..training.signals import Signals
from .orders import Order, turns

STOPPED = "A signal stopped it, after a checkpoint."


class Run:
    """A run with its own CUDA stream, and its own state of the global generators."""

    def __init__(self, order: Order, signals: Signals) -> None:
        device = order.values["device"]
        self.order, self.turns = order, turns(order, signals)
        self.stream = torch.cuda.Stream(device) if device.startswith("cuda") else None
        self.generators = global_generators()

    def advance(self, to_the_end: bool) -> bool:
        """Take a turn, and tell whether the run is finished."""
        set_global_generators(self.generators)
        with torch.cuda.stream(self.stream) if self.stream else contextlib.nullcontext():
            for _ in self.turns:
                if not to_the_end:
                    self.generators = global_generators()
                    return False
        return True


def take_turns(orders: list[Order], signals: Signals) -> Iterator[tuple[Path, str | None]]:
    """Bring runs on one device to their ends. Yields each one's error, or None."""
    device = orders[0].values["device"]
    waiting, active = deque(orders), deque[Run]()
    room = memory.room(device) if len(orders) > 1 else 0

    def taken() -> int:
        return sum(run.order.need.beside_others(device) for run in active)

    while active or (waiting and not signals.received):
        while waiting and not signals.received:
            if active and waiting[0].alone:
                break
            if active and taken() + waiting[0].need.beside_others(device) > room:
                Progress().say(f"{device} has memory for {len(active)} runs. {len(waiting)} wait.")
                break
            active.append(Run(waiting.popleft(), signals))
        if not active:
            break
        outcome, crowded = None, False
        try:
            while not active[0].advance(to_the_end=len(active) == 1):
                active.rotate(-1)
        except Interrupted:
            outcome = STOPPED
        except Exception as error:  # noqa: BLE001 - the others must go on
            if len(orders) > 1 and "CUDA error" in str(error):  # It spoils the GPU for the process.
                os._exit(1)
            crowded = isinstance(error, OutOfMemory) and len(active) > 1
            known = isinstance(error, ZooError)
            outcome = str(error) if known else f"{type(error).__name__}: {error}"
        order = active.popleft().order
        if crowded:  # The estimate was too low, or another program took the memory.
            waiting.appendleft(dataclasses.replace(order, resumes=True))
            room = taken()
        else:
            yield order.folder, outcome
        if waiting:
            gc.collect()
            torch.cuda.empty_cache()  # What one stream has freed is of no use to another.
    for order in waiting:
        yield order.folder, STOPPED


def work(
    orders: list[Order],
    results: Connection,
    leash: Connection,
    leader: int,
    directory: Path,
    variables: dict[str, str],
) -> None:
    """A process of the local pool. It stops when the pool closes `leash`, or is gone."""
    os.chdir(directory)
    os.environ.update(variables)
    console.use_utf8()
    signals = Signals(leader)
    with (
        contextlib.suppress(KeyboardInterrupt),  # a second Ctrl-C, which the pool reports
        console.forgiving(),
        signals.caught(),
        neighbours.announced(),
    ):
        signals.ask_after(lambda: wait([leash]))
        for result in take_turns(orders, signals):
            with contextlib.suppress(ConnectionError):
                results.send(result)
