"""Checks many runs before they start, and works out what each takes of a machine."""

import dataclasses
from pathlib import Path
from typing import Any

import psutil

from ..config import hardware, memory
from ..config.config import Config
from ..errors import OutOfMemory, ZooError, memory_explained
from ..store.stored import StoredRun
from ..training import launch
from ..training.progress import Progress
from ..training.runner import Runner
from .orders import Order

RUNS_PER_GPU = 10


def rehearse(config: Config, local: bool, source: StoredRun | None = None) -> dict[str, Any]:
    """Refuse a run that could not start, and give its order's `need` and `alone`.

    Its job is made on the CPU, because a process that has used a GPU keeps some of its memory.
    """
    alone = False
    device = hardware.find_device(config.run.device) if local else None
    with memory.claims() as needs:
        try:
            with memory_explained():
                on_cpu = config.changed(device="cpu")
                job = launch.checked_job(on_cpu, Progress(quiet=True), source)
                alone = isinstance(job, Runner) and job.instances.single
                job.close()
        except OutOfMemory:
            # A GPU or a node is bound by other limits than this process, and checks them itself.
            hopeless = not local and needs and needs[0].total > psutil.virtual_memory().total
            if device == "cpu" or hopeless or not needs:
                raise
    if device and device != "cpu":
        memory.check(needs[0], device)
    return {"need": needs[0], "alone": alone}


def check(orders: list[Order], configs: dict[Path, Config], local: bool) -> None:
    """Try one seed of each setting, so that bad input is refused before anything starts.

    The orders are replaced by ones that know their need of memory.
    """
    needs = {}
    for setting, order in {order.folder.parent: order for order in orders}.items():
        try:
            needs[setting] = rehearse(configs[order.folder], local, order.source)
        except ZooError:
            raise
        except Exception:  # noqa: BLE001 - a fault in a user's code fails its own runs only
            needs[setting] = {}
    orders[:] = [dataclasses.replace(order, **needs[order.folder.parent]) for order in orders]


def slots(orders: list[Order]) -> tuple[list[str], int]:
    """The device of each process that may run at one time, and how many runs each takes."""
    asked = orders[0].values["device"]
    if hardware.announce_device(asked) == "cpu":
        threads = max(t if isinstance(t := o.values["threads"], int) else 1 for o in orders)
        fitting = memory.room("cpu") // max(order.need.beside_others("cpu") for order in orders)
        return ["cpu"] * max(1, min(fitting, hardware.free_cores() // threads)), 1
    devices = hardware.usable_gpus(asked)
    return devices, min(RUNS_PER_GPU, -(-len(orders) // len(devices)))


def placed(order: Order, device: str, cores: int) -> Order:
    values = {**order.values, "device": device}
    if values["threads"] == "auto":
        values["threads"] = min(cores, hardware.useful_threads(values))
    return dataclasses.replace(order, values=values)
