"""How much memory a run needs, and how much a device has for it. All figures are bytes."""

import contextlib
import contextvars
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from ..errors import OutOfMemory
from .config import Config

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# Beside its tensors a run has a process or, on a GPU, a graph and the libraries' scratch memory.
OVERHEAD = {"cpu": 400_000_000, "cuda": 200_000_000}


@dataclasses.dataclass(frozen=True)
class Need:
    parts: dict[str, int] = dataclasses.field(default_factory=dict)  # by what would lower each
    saved: int = 0  # what a checkpoint copies from a GPU to the main memory

    @property
    def total(self) -> int:
        return sum(self.parts.values())

    def beside_others(self, device: str) -> int:
        return self.total + OVERHEAD[device.partition(":")[0]]


def estimate(config: Config, inputs: int, stored_numbers: int) -> Need:
    s = config.learner
    samples = max(getattr(x, "reset_batch_size", 0) for x in (s, *config.methods.values()))
    weights = s.hidden_units * (inputs + (s.hidden_layers - 1) * s.hidden_units)
    parts = {  # Three networks, each with moments, gradients, initial weights and a target.
        "the size of the data" if config.supervised else "buffer_size": 4 * stored_numbers,
        "hidden_units or hidden_layers": 4 * 3 * 6 * weights,
        "batch_size": 4 * 10 * s.batch_size * (inputs + s.hidden_layers * s.hidden_units),
        "reset_batch_size": 8 * 6 * samples * s.hidden_units,
    }
    return Need(parts, saved=0 if config.supervised else 4 * stored_numbers)


def cgroup_limits() -> Iterator[int]:
    """Those of this process's control groups and of their ancestors, in both versions' layouts."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers in ("", "memory"):
            group = Path(name.lstrip("/"))
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            for place in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # No limit is written as "max".
                    yield int((CGROUPS / controllers / place / file).read_text())


def shared_limits() -> dict[str, int]:
    """The bounds on the main memory of all runs together, by their descriptions."""
    limits = {"this machine has": psutil.virtual_memory().total}
    if found := list(cgroup_limits()):
        used = psutil.Process().memory_info().rss
        limits["the memory limit of this job or container leaves"] = min(found) - used
    return limits


def process_limits() -> dict[str, int]:
    """Only Linux enforces these."""
    if sys.platform != "linux" or not hasattr(psutil, "RLIMIT_AS"):
        return {}
    process = psutil.Process()
    used = process.memory_info()
    kinds = {"-v": (psutil.RLIMIT_AS, used.vms), "-d": (psutil.RLIMIT_DATA, used.data)}
    return {
        f"`ulimit {flag}` leaves": limit - taken
        for flag, (kind, taken) in kinds.items()
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY
    }


def check(need: Need, device: str) -> None:
    """Refuse a run that cannot fit even alone. This takes no memory on a GPU."""
    main = need.total if device == "cpu" else need.saved
    bounds = [(main, *limit) for limit in (shared_limits() | process_limits()).items()]
    if device != "cpu":
        total = torch.cuda.get_device_properties(device).total_memory
        bounds.insert(0, (need.total, f"the GPU {device} has", total))
    for wanted, holder, limit in bounds:
        if wanted > max(0, limit):
            largest = max(need.parts, key=need.parts.__getitem__)
            raise OutOfMemory(
                f"This run needs about {wanted / 1e9:,.1f} GB, and {holder} "
                f"{max(0, limit) / 1e9:,.1f} GB. Lower {largest}."
            )


def room(device: str) -> int:
    """What the runs that are about to start on a device can share."""
    if device == "cpu":
        return min(shared_limits().values())
    return int(torch.cuda.mem_get_info(device)[0])


LEDGER: contextvars.ContextVar[list[Need]] = contextvars.ContextVar("ledger")


def claim(need: Need, device: str) -> None:
    LEDGER.get([]).append(need)
    check(need, device)


@contextlib.contextmanager
def claims() -> Iterator[list[Need]]:
    """Collects the needs of the jobs that are made inside, even of those that are refused."""
    token = LEDGER.set([])
    try:
        yield LEDGER.get()
    finally:
        LEDGER.reset(token)
