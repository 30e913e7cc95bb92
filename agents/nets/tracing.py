"""Records one real forward pass of any module as a graph of PyTorch's functions."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..adalin import AdaLin
from .operations import name_of, tensors_in


@dataclass(eq=False)
class Node:
    """One tensor that a function gave."""

    name: str
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    place: int  # among the function's results
    shape: torch.Size
    within: tuple[nn.Module, ...]  # the modules that were running, the outermost first
    sources: dict[Tensor, "Node"]  # for those arguments that the pass has computed
    weights: list[nn.Parameter]  # among the arguments
    users: list["Node"] = field(default_factory=list)
    returned: bool = False

    def argument(self, index: int, key: str, default: Any = None) -> Any:
        return self.args[index] if index < len(self.args) else self.kwargs.get(key, default)


class Tracer(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.latest: dict[Tensor, Node] = {}  # An in-place function gives a tensor a new node.
        self.within: list[nn.Module] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = name_of(func.__self__ if func.__name__ == "__get__" else func)
        reads_values = not (name.endswith("_like") or name.startswith("new_"))
        if reads_values and not (self.within and isinstance(self.within[-1], AdaLin)):
            self.add(name, func, args, kwargs or {}, args[0] if name == "setitem" else result)
        return result

    def add(self, name: str, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        given = list(tensors_in((args, kwargs)))
        sources = {x: self.latest[x] for x in given if x in self.latest}
        weights = [x for x in given if isinstance(x, nn.Parameter)]
        for place, x in enumerate(tensors_in(result, 2)):
            within = tuple(self.within)
            node = Node(name, function, args, kwargs, place, x.shape, within, sources, weights)
            for source in dict.fromkeys(sources.values()):
                source.users.append(node)
            self.nodes.append(node)
            self.latest[x] = node

    def enter(self, module: nn.Module, args: Any) -> None:
        self.within.append(module)

    def leave(self, module: nn.Module, args: Any, result: Any) -> None:
        if isinstance(module, AdaLin):  # It counts as one function.
            self.add("AdaLin", module, args, {}, result)
        self.within.pop()


def trace(model: nn.Module, run: Callable[[], Any]) -> list[Node]:
    """All that `run` computes, in order. It should call the model once."""
    tracer = Tracer()
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, torch.jit.ScriptModule):
                raise ValueError("TorchScript hides a model's layers: use the plain nn.Module")
            stack.enter_context(module.register_forward_pre_hook(tracer.enter))
            stack.enter_context(module.register_forward_hook(tracer.leave))
        with torch.no_grad(), tracer:
            result = run()
    for x in tensors_in(result):
        if x in tracer.latest:
            tracer.latest[x].returned = True
    return tracer.nodes


def own_random_numbers(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """Afterwards the global generators are as they were."""
    devices = [] if device.type == "cpu" else [device]
    kind = device.type if devices else "cuda"
    context: contextlib.AbstractContextManager[None] = torch.random.fork_rng(
        devices, device_type=kind
    )
    return context


@contextlib.contextmanager
def undisturbed(model: nn.Module, training: bool = False) -> Iterator[None]:
    """Run a model in a mode. Its own mode, its running statistics and the generators stay."""
    modes = {module: module.training for module in model.modules()}
    buffers = {buffer: buffer.clone() for buffer in model.buffers()} if training else {}
    try:
        with own_random_numbers(next(model.parameters()).device):
            model.train(training)
            yield
    finally:
        model.train(modes[model])  # A module may do more in `train` than set its flag.
        for module, mode in modes.items():
            module.training = mode
        for buffer, before in buffers.items():
            buffer.data.copy_(before)
