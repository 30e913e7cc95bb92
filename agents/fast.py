"""The fast update: the eager code, traced into one graph and compiled.

On a CPU the graph becomes a shared library, which is cached on disk. On a GPU its kernels are
captured as one CUDA graph. Both work on the agent's own tensors, so whatever is written into
those in place, by an intervention or from a checkpoint, takes effect with no further step.
"""

import contextlib
import gc
import hashlib
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import TorchDispatchMode

from .shortcuts import shorten


def best_precision(device: torch.device, batch_size: int, hidden_units: int) -> str:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32.
    On a CPU, converting also costs more than it saves under 2²¹ multiplications a product."""
    if device.type == "cuda":
        faster = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
        faster = native and batch_size * hidden_units**2 >= 2**21
    return "bfloat16" if faster else "float32"


def useful_threads(batch_size: int, hidden_units: int) -> int:
    """A thread costs more than it does, unless it gets 2²¹ multiplications of each product."""
    return max(1, batch_size * hidden_units**2 // 2**21)


def missing_compiler() -> str | None:
    """The C++ compiler that PyTorch would call, if it is not installed."""
    name = os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))
    return None if shutil.which(name) else name


class UndoLog(TorchDispatchMode):
    """Keeps what the operations inside it overwrite, and refuses what it could not take back."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        self.overwritten: list[tuple[Tensor, Tensor]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise RuntimeError("it draws random numbers, which belongs in `draw`")
        names = (argument.name for argument in op._schema.arguments)
        given = dict(zip(names, args, strict=False), **(kwargs or {}))
        for argument in op._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                value = given[argument.name]
                tensors = [value] if isinstance(value, Tensor) else value or []
                self.overwritten += [(tensor, tensor.clone()) for tensor in tensors]
        return op(*args, **(kwargs or {}))

    @torch.no_grad()
    def undo(self) -> None:
        for tensor, before in reversed(self.overwritten):
            tensor.detach().copy_(before)


def trace(function: Callable[[], None], log: UndoLog) -> tuple[fx.GraphModule, list[Tensor]]:
    """Record one call of `function`, backward passes included.

    Every tensor that it touches becomes an argument of the graph, and is returned with it.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    def call() -> None:
        with log, torch.enable_grad():
            function()

    traced = make_fx(call)()
    graph = traced.graph
    arguments: dict[object, tuple[fx.Node, Tensor]] = {}
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(traced, node.target).detach()
        place = tensor.data_ptr(), tensor.shape, tensor.stride()
        if place not in arguments:
            with graph.inserting_before(next(n for n in graph.nodes if n.op != "placeholder")):
                arguments[place] = graph.placeholder(f"x{len(arguments)}"), tensor
        arguments[place][0].meta.update(node.meta)
        node.replace_all_uses_with(arguments[place][0])
        graph.erase_node(node)
    return fx.GraphModule({}, graph), [tensor for _, tensor in arguments.values()]


def build_library(graph: fx.GraphModule, tensors: list[Tensor], package: Path) -> None:
    from torch._inductor import aoti_compile_and_package

    graph.graph.eliminate_dead_code(lambda node: node.is_impure() or node.target is torch._check)
    graph.recompile()
    package.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=package.parent))
        if gc.isenabled():  # The collector would spend over a second on the compiler's objects.
            stack.callback(gc.enable)
            gc.disable()
        built = aoti_compile_and_package(
            torch.export.export(graph, tuple(tensors)),
            package_path=f"{folder}/update.pt2",
            # The code between the kernels builds sooner at this level, and runs as fast.
            inductor_configs={"aot_inductor.compile_wrapper_opt_level": "Og"},
        )
        os.replace(built, package)


def compile_for_cpu(graph: fx.GraphModule, tensors: list[Tensor]) -> Callable[[], object]:
    shorten(graph)
    layouts = [(t.shape, t.stride(), t.dtype) for t in tensors]
    machine = torch.__version__, sorted(torch.cpu.get_capabilities().items())
    key = repr((graph.code, layouts, machine, torch.get_num_threads()))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plasticity-zoo"
    package = cache / f"update-{hashlib.sha256(key.encode()).hexdigest()[:32]}.pt2"
    if not package.exists():
        build_library(graph, tensors, package)
    # Once glibc has seen a block this large freed, it stops handing the update's scratch memory
    # back to the system after every call.
    torch.empty(30 << 20, dtype=torch.uint8)
    # The public loader probes the compiler for seconds, only to warn of another machine.
    library = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1)
    return lambda: library.run(tensors)


def compile_for_cuda(graph: fx.GraphModule, tensors: list[Tensor]) -> Callable[[], object]:
    # Choosing among reduction kernels by their speed would make results differ between runs.
    kernels = torch.compile(graph, fullgraph=True, dynamic=False, options={"deterministic": True})
    device = next(t.device for t in tensors if t.is_cuda)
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


class CompiledMethod:
    """A method without arguments, compiled for the attributes that its object holds now."""

    def __init__(self, owner: Any, name: str, device: torch.device) -> None:
        if compiler := missing_compiler():
            raise RuntimeError(f"there is no C++ compiler ({compiler})")
        self.attributes = vars(owner)
        # The spy must not refer to `self`: a cycle would keep an old CUDA graph alive, and freeing
        # it later would free the scratch memory of its successor.
        read: dict[str, object] = {}
        self.read = read
        before, kind = dict(self.attributes), type(owner)

        def spy(instance: object, attribute: str) -> object:
            if attribute in before:
                read[attribute] = before[attribute]
            return object.__getattribute__(instance, attribute)

        # A stand-in shows what the method reads and assigns, and takes its assignments.
        double: Any = object.__new__(type(kind.__name__, (kind,), {"__getattribute__": spy}))
        vars(double).update(before)
        log = UndoLog()
        try:
            with warnings.catch_warnings(action="ignore"):
                graph, tensors = trace(getattr(double, name), log)
                for attribute, value in vars(double).items():
                    if attribute not in before or value is not before[attribute]:
                        raise RuntimeError(f"it assigns self.{attribute}, not in place")
                build = compile_for_cuda if device.type == "cuda" else compile_for_cpu
                self.run = build(graph, tensors)
            log.undo()  # Tracing and warming up made real updates.
        except BaseException:  # This covers a signal in the middle of undoing, too.
            log.undo()
            raise

    def replaced(self) -> str | None:
        """An attribute that was compiled in, and has since been given another value."""
        for name, value in self.read.items():
            if self.attributes[name] is not value:
                return name
        return None
