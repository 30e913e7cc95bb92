"""Turns a graph into a shared library for a CPU, or into a CUDA graph for a GPU."""

import functools
import hashlib
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

from ..core.collector import uncollected
from .graphs import lift_numbers, sum_thin_products, tables

# Takes the graph's arguments, and gives a function that runs it on them.
Binder = Callable[[list[Tensor]], Callable[[], object]]
# Adam's numbers count as reads, and at the usual limit its pass over a weight would split in two.
OPTIONS: dict[str, Any] = {"realize_reads_threshold": 10, "realize_acc_reads_threshold": 24}
# The code between the kernels builds sooner at this level, and runs as fast.
CPU_OPTIONS = OPTIONS | {"aot_inductor.compile_wrapper_opt_level": "Og"}
# Choosing among reduction kernels by their speed would make results differ between runs.
CUDA_OPTIONS = OPTIONS | {"deterministic": True}


def missing_tool(device: torch.device) -> str | None:
    name = os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))
    if not shutil.which(name):
        return f"there is no C++ compiler ({name})"
    if device.type == "cuda" and not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Triton needs Python.h, which on Debian and Ubuntu is in the package python3-dev"
    return None


def build_library(graph: fx.GraphModule, tensors: list[Tensor], stem: Path) -> Path:
    """The file's name ends in the hash of its content."""
    from torch._inductor import aoti_compile_and_package

    graph.graph.eliminate_dead_code()
    graph.recompile()
    stem.parent.mkdir(parents=True, exist_ok=True)
    lengths = tuple({0: torch.export.Dim.AUTO} if table else None for table in tables(graph))
    # The collector would spend over a second on the compiler's objects.
    with tempfile.TemporaryDirectory(dir=stem.parent) as folder, uncollected():
        built = aoti_compile_and_package(
            torch.export.export(graph, tuple(tensors), dynamic_shapes=lengths),
            package_path=f"{folder}/update.pt2",
            inductor_configs=dict(CPU_OPTIONS),
        )
        return Path(built).replace(f"{stem}-{short_hash(Path(built).read_bytes())}.pt2")


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def whole_library(stem: Path) -> Path | None:
    """Loading a damaged library could crash the process."""
    for path in stem.parent.glob(f"{stem.name}-*.pt2"):
        if path.stem.endswith(short_hash(path.read_bytes())):
            return path
        path.unlink(missing_ok=True)
    return None


def compile_for_cpu(graph: fx.GraphModule, tensors: list[Tensor]) -> Binder:
    sum_thin_products(graph)
    numbers = lift_numbers(graph, tensors[0].device)
    tensors = [*tensors, numbers]
    layouts = [
        (t.shape[table and len(t) > 1 :], t.stride(), t.dtype)
        for t, table in zip(tensors, tables(graph), strict=True)
    ]
    machine = torch.__version__, sorted(torch.cpu.get_capabilities().items())
    key = repr((graph.code, layouts, machine, torch.get_num_threads(), CPU_OPTIONS))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plasticity-zoo"
    stem = cache / f"update-{short_hash(key.encode())}"
    package = whole_library(stem) or build_library(graph, tensors, stem)
    # Once glibc has seen a block this large freed, it stops handing the update's scratch memory
    # back to the system after every call.
    torch.empty(30 << 20, dtype=torch.uint8)
    # The public loader probes the compiler for seconds, only to warn of another machine.
    library = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1)
    return lambda arguments: functools.partial(library.run, [*arguments, numbers])


def compile_for_cuda(graph: fx.GraphModule, tensors: list[Tensor]) -> Binder:
    device = next(t.device for t in tensors if t.is_cuda)
    numbers = lift_numbers(graph, device)
    kernels = torch.compile(graph, fullgraph=True, dynamic=False, options=CUDA_OPTIONS)
    return lambda arguments: capture(kernels, [*arguments, numbers], device)


def capture(
    kernels: Callable[..., object], tensors: list[Tensor], device: torch.device
) -> Callable[[], object]:
    # cuBLAS keeps scratch memory for each stream, so graphs that run at the same time must each
    # be captured on their own. Only the default stream cannot capture.
    captured, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device)
    if stream == torch.cuda.default_stream(device):
        stream = torch.cuda.Stream(device)
    with torch.no_grad(), torch.cuda.device(device):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):  # Kernels load and libraries allocate outside the capture.
                kernels(*tensors)
        torch.cuda.synchronize()
        with torch.cuda.graph(captured, stream=stream):
            kernels(*tensors)

    def replay(alive: object = (kernels, tensors)) -> None:
        captured.replay()

    return replay
