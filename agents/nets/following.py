"""Reaches the activation that follows a layer, be that a module or a function in some `forward`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .operations import ACTIVATIONS, BEFORE_ACTIVATION, name_of

# Takes the activation's input, a function that computes it, and whether that works in place.
Handler = Callable[[Tensor, Callable[[], Tensor], bool], Tensor]


class Following:
    """A torch function mode. It lacks that base class, which the compiler's guards would refuse."""

    def __init__(self) -> None:
        self.waiting: dict[Tensor, Handler] = {}  # outputs of layers, on the way to an activation

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = (*args[:2], kwargs.get("input")) if self.waiting else ()
        found = [x for x in given if isinstance(x, Tensor) and x in self.waiting]
        if not found:
            return func(*args, **kwargs)
        name, handler = name_of(func), self.waiting[found[0]]
        if name in ACTIVATIONS:
            self.waiting = {x: other for x, other in self.waiting.items() if other is not handler}
            in_place = func.__name__.endswith("_") or kwargs.get("inplace", False)
            return handler(found[0], lambda: func(*args, **kwargs), in_place)
        result = func(*args, **kwargs)
        if name in BEFORE_ACTIVATION:
            self.waiting[result[0] if isinstance(result, tuple) else result] = handler
        return result


def active() -> Following | None:
    for place in range(torch._C._len_torch_function_stack()):
        if isinstance(mode := torch._C._get_function_stack_at(place), Following):
            return mode
    return None


@contextlib.contextmanager
def following() -> Iterator[None]:
    if active():
        yield
        return
    torch._C._push_on_torch_function_stack(Following())
    try:
        yield
    finally:
        torch._C._pop_torch_function_stack()


class Followed:
    """Stands in for a module's method, which then runs in that mode."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with following():
            return self.method(*args, **kwargs)


def use_adalin(layer: nn.Module, inputs: Any, output: Tensor) -> None:
    """A layer's forward hook: its submodule `adalin` takes the place of its activation."""
    mode, adalin = active(), layer.get_submodule("adalin")
    if mode is None:
        raise ValueError(
            f"{layer} ran outside the method in which AdaLin replaces its activation. Call the "
            "model as in training, or put the layer and its activation into one nn.Sequential"
        )

    def swapped(x: Tensor, activation: Callable[[], Tensor], in_place: bool) -> Tensor:
        result: Tensor = x.copy_(adalin(x.clone())) if in_place else adalin(x)
        return result

    mode.waiting[output] = swapped
