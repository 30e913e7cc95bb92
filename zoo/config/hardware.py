"""Resolves the `auto` settings for this machine, and refuses what the machine cannot run."""

import re
import sys
import warnings
from importlib import metadata
from typing import Any

import torch

from ..agents import fast
from ..errors import ZooError
from . import memory, neighbours
from .config import Config

ZOO = "plasticity-zoo"


def gpus() -> dict[str, str]:
    """Each GPU that PyTorch counts, with the reason why it cannot be used, or ""."""
    build = f"PyTorch {torch.__version__}"
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own say the same, at length.
        names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        if names and not torch.cuda.is_available():  # Counting does not start the driver.
            reason = f"the NVIDIA driver is too old for {build}, or does not start"
            return dict.fromkeys(names, f"{reason}. Update it, or install a build for its CUDA")
        return {name: missing_kernels(index, build) for index, name in enumerate(names)}


def missing_kernels(index: int, build: str) -> str:
    """Machine code (sm_) runs on later GPUs of its generation, and PTX (compute_) on all later."""
    major, minor = torch.cuda.get_device_capability(index)
    found = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    codes = [(kind, (int(high), int(low))) for kind, high, low in found]
    if not codes or any(
        made <= (major, minor) and (kind == "compute" or made[0] == major) for kind, made in codes
    ):
        return ""
    built = ", ".join(f"{high}.{low}" for high, low in sorted({made for _, made in codes}))
    return (
        f"{torch.cuda.get_device_name(index)} has compute capability {major}.{minor}, and {build} "
        f"is built for {built}. Install a build for this GPU"
    )


def meant_gpus(name: str) -> dict[str, str]:
    """The part of `gpus` that a value of `device` may stand for."""
    found = {} if name == "cpu" else gpus()
    return {gpu: fault for gpu, fault in found.items() if name in ("auto", "cuda", gpu)}


def usable_gpus(name: str) -> list[str]:
    return [gpu for gpu, fault in meant_gpus(name).items() if not fault]


def gpu_faults(name: str) -> list[str]:
    return [f"{gpu} cannot be used: {fault}." for gpu, fault in meant_gpus(name).items() if fault]


def find_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d*))?", name):
        raise ZooError(f"device cannot be {name!r}: it should be auto, cpu, cuda or cuda:N.")
    if usable := usable_gpus(name):
        return "cuda" if usable[0] == "cuda:0" != name else usable[0]
    if name in ("auto", "cpu"):
        return "cpu"
    if faults := gpu_faults(name):
        raise ZooError(f"{' '.join(faults)} To go on without it, use --device auto.")
    found = f"PyTorch {torch.__version__} finds {torch.cuda.device_count()} CUDA GPUs here"
    raise ZooError(f"There is no device {name}: {found}. Use --device auto.")


def announce_device(name: str) -> str:
    """`find_device`, with a line for each GPU that it passes over."""
    device = find_device(name)
    for fault in gpu_faults(name):
        print(f"{fault} Using {device}.", file=sys.stderr, flush=True)
    return device


def is_present(device: str) -> bool:
    return not device.startswith("cuda") or bool(usable_gpus(device))


def after_move(before: str, config: Config) -> dict[str, str]:
    """The settings to choose anew when a run goes from a GPU to a CPU, or the other way."""
    if before.startswith("cuda") == find_device(config.run.device).startswith("cuda"):
        return {}
    return {key: "auto" for key in ("precision", "threads") if key in config.schema.taken}


def free_cores() -> int:
    """This process's share. PyTorch's count heeds OMP_NUM_THREADS, and leaves out hyperthreads."""
    cores = min(torch.get_num_threads(), len(neighbours.affinity()))
    return max(1, cores // (1 + neighbours.count()))


def useful_threads(values: dict[str, Any]) -> int:
    """An architecture that lacks these settings counts as a large one."""
    threads = fast.useful_threads(values["batch_size"], values.get("hidden_units", 256))
    # A convolution has work for a thread in every four images.
    if values.get("conv_channels", "benchmark" in values):
        threads = max(threads, values["batch_size"] // 4)
    return threads if values["device"] == "cpu" else 1


def resolve[C: Config](config: C) -> C:
    """Replace each `auto` that depends on the machine."""
    values, s, device = config.flat(), config.learner, announce_device(config.run.device)
    choices = {
        "threads": min(useful_threads(values | {"device": device}), free_cores()),
        "precision": fast.best_precision(torch.device(device), s.batch_size, s.hidden_units),
    }
    return config.changed(
        {k: v for k, v in choices.items() if values.get(k) == "auto"}, device=device
    )


def check_memory(config: Config, inputs: int, stored_numbers: int) -> None:
    """Refuse data or networks that cannot fit, before they are allocated."""
    memory.claim(memory.estimate(config, inputs, stored_numbers), config.run.device)


def describe(device: str) -> str:
    if device != "cpu":
        return torch.cuda.get_device_name(device)
    return (
        f"{torch.cpu.get_capabilities().get('cpu_name')}, {torch.backends.cpu.get_cpu_capability()}"
    )


def fingerprint(config: Config) -> dict[str, Any]:
    """What must stay equal, beside the settings, for a resumed run to be bit-exact."""
    versions = {"PyTorch": str(torch.__version__), ZOO: metadata.version(ZOO)}
    return {"hardware": describe(config.run.device), **versions}
