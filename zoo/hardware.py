"""Resolves the `auto` settings for this machine, and refuses what the machine cannot run."""

import contextlib
import re
from pathlib import Path
from typing import Any

import psutil
import torch

from . import neighbours
from .agents import fast
from .config import Config
from .errors import ZooError


def find_device(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d*))?", name):
        raise ZooError(f"device cannot be {name!r}: it should be auto, cpu, cuda or cuda:N.")
    if not is_present(name):
        found = f"PyTorch {torch.__version__} finds {torch.cuda.device_count()} CUDA GPUs here"
        raise ZooError(f"There is no device {name}: {found}. Use --device auto.")
    return name


def is_present(device: str) -> bool:
    if not device.startswith("cuda"):
        return True
    return int(device.partition(":")[2] or 0) < torch.cuda.device_count()


def free_cores() -> int:
    """This process's share. PyTorch's count heeds OMP_NUM_THREADS, and leaves out hyperthreads."""
    cores = min(torch.get_num_threads(), len(neighbours.affinity()))
    return max(1, cores // (1 + neighbours.count()))


def useful_threads(values: dict[str, Any]) -> int:
    threads = fast.useful_threads(values["batch_size"], values["hidden_units"])
    if values.get("conv_channels"):  # A convolution has work for a thread in every four images.
        threads = max(threads, values["batch_size"] // 4)
    return threads if values["device"] == "cpu" else 1


def resolve(config: Config) -> Config:
    """Replace each `auto` that depends on the machine."""
    values = {**config.flat(), "device": find_device(config.run.device)}
    sizes = values["batch_size"], values["hidden_units"]
    choices = {
        "threads": min(useful_threads(values), free_cores()),
        "precision": fast.best_precision(torch.device(values["device"]), *sizes),
    }
    return config.changed(**values | {k: v for k, v in choices.items() if values[k] == "auto"})


def check_memory(config: Config, inputs: int, stored_numbers: int) -> None:
    """Refuse data or networks that cannot fit, before they are allocated."""
    s, device = config.learner, config.run.device
    total = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):  # A container may have less.
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if device != "cpu":
        total = torch.cuda.get_device_properties(device).total_memory
    weights = s.hidden_units * (inputs + (s.hidden_layers - 1) * s.hidden_units)
    needs = {  # Three networks, each with moments, gradients, initial weights and a target.
        "buffer_size": 4 * stored_numbers,
        "hidden_units or hidden_layers": 4 * 3 * 6 * weights,
        "batch_size": 4 * 10 * s.batch_size * (inputs + s.hidden_layers * s.hidden_units),
        "reset_batch_size": 8 * 6 * getattr(s, "reset_batch_size", 0) * s.hidden_units,
    }
    if sum(needs.values()) > total:
        raise ZooError(
            f"This run needs about {sum(needs.values()) / 1e9:,.0f} GB, and the {device} has "
            f"{total / 1e9:,.0f} GB. Lower {max(needs, key=needs.__getitem__)}."
        )


def describe(device: str) -> str:
    if device != "cpu":
        return torch.cuda.get_device_name(device)
    return (
        f"{torch.cpu.get_capabilities().get('cpu_name')}, {torch.backends.cpu.get_cpu_capability()}"
    )


def fingerprint(config: Config) -> dict[str, Any]:
    """What must stay equal, beside the settings, for a resumed run to be bit-exact."""
    return {"hardware": describe(config.run.device), "PyTorch": str(torch.__version__)}
