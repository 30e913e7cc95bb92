"""Turns what an agent holds into nested dictionaries of named tensors, and back."""

import contextlib
import copy
import dataclasses
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def saved_form(value: Any) -> Any:
    """`value` as data that `torch.load(weights_only=True)` accepts. Tensors are not copied."""
    match value:
        case Tensor():
            return value.detach()
        case np.ndarray() | np.generic():
            return {"numpy": torch.from_numpy(np.array(value)), "scalar": np.isscalar(value)}
        case torch.Generator():
            return value.get_state()
        case np.random.Generator():
            return saved_form(value.bit_generator.state)
        case dict():
            return {key: saved_form(item) for key, item in value.items()}
        case tuple():
            return tuple(map(saved_form, value))
        case list() | deque():
            return [saved_form(item) for item in value]
        case None | int() | float() | str():
            return value
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if callable(getattr(value, "state", None)):
        return saved_form(value.state())
    raise TypeError(
        f"a checkpoint cannot hold a {type(value).__name__}: give it state_dict and "
        "load_state_dict, or name the attribute in the class's `unsaved`"
    )


@torch.no_grad()
def restored(value: Any, saved: Any, device: torch.device) -> Any:
    """The inverse of `saved_form`. It writes into `value` where it can, and returns it."""
    match value, saved:
        case Tensor(), Tensor() if (value.shape, value.dtype) == (saved.shape, saved.dtype):
            value.copy_(saved)
        case _, {"numpy": Tensor() as tensor, "scalar": scalar}:
            if not isinstance(value, np.ndarray) or value.shape != tensor.shape:
                return tensor.numpy()[()] if scalar else tensor.numpy().copy()
            value[...] = tensor.numpy()
        case torch.Generator(), _:
            value.set_state(saved.clone())
        case np.random.Generator(), _:
            value.bit_generator.state = saved
        case _ if hasattr(value, "load_state_dict"):
            value.load_state_dict(saved)
        case _ if callable(getattr(value, "state", None)):
            restored(value.state(), saved, device)
        case None, OrderedDict():
            raise TypeError("it holds a module that the agent's `setup` does not create")
        case _, dict():
            old, value = value or {}, copy.copy(value) if isinstance(value, dict) else {}
            value.clear()
            for key, item in saved.items():
                value[key] = restored(old.get(key), item, device)
        case _, list() | tuple():
            old = dict(enumerate(value or []))
            items = [restored(old.get(index), item, device) for index, item in enumerate(saved)]
            if isinstance(value, deque):
                return deque(items, value.maxlen)
            return getattr(value, "_make", type(saved))(items)
        case _, Tensor():
            return saved.to(device, copy=True)
        case _:
            return saved
    return value


def held(owner: Any) -> dict[str, Any]:
    """The attributes that no class of the owner names in `unsaved`."""
    unsaved = {key for kind in type(owner).__mro__ for key in vars(kind).get("unsaved", ())}
    return {key: value for key, value in vars(owner).items() if key not in unsaved}


def changes(given: Any, settings: Any, keys: Iterable[str]) -> dict[str, Any]:
    """The settings that differ from those given at the start, each with both of its values."""
    pairs = {key: (getattr(given, key), getattr(settings, key)) for key in sorted(keys)}
    return {key: (then, plain(now)) for key, (then, now) in pairs.items() if then != now}


def plain(value: Any) -> Any:
    """A schedule often computes its numbers with NumPy or PyTorch."""
    return value.item() if isinstance(value, np.generic | Tensor) else value


def replayed(given: Any, changed: dict[str, Any]) -> Any:
    """`given` with those changes, but where it has itself been given another value since."""
    kept = {key: now for key, (then, now) in changed.items() if getattr(given, key, None) == then}
    return dataclasses.replace(given, **kept) if kept else given


class ModuleValues:
    """Saves what `state_dict` leaves out of a module: its plain attributes, and what is frozen."""

    def __init__(self, modules: dict[str, nn.Module]) -> None:
        self.start = {name: values for name, _, values in self.holders(modules)}

    @staticmethod
    def holders(modules: dict[str, nn.Module]) -> Iterator[tuple[str, object, dict[str, Any]]]:
        own = vars(nn.Module()).keys() - {"training"}
        for prefix, root in modules.items():
            for name, module in root.named_modules(prefix=prefix):
                yield name, module, {k: v for k, v in vars(module).items() if k not in own}
            for name, weight in root.named_parameters(prefix):
                yield name, weight, {"requires_grad": weight.requires_grad, **vars(weight)}

    def changes(self, modules: dict[str, nn.Module]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, holder, values in self.holders(modules):
            for key, value in values.items() if name in self.start else ():
                start = self.start[name].get(key, getattr(type(holder), key, ...))
                if value is not start or isinstance(value, Tensor | np.ndarray | list | dict):
                    with contextlib.suppress(TypeError):  # a function, for example
                        found[name] = {**found.get(name, {}), key: saved_form(value)}
        return found

    def load(self, modules: dict[str, nn.Module], changed: Any, device: torch.device) -> None:
        for name, holder, values in self.holders(modules):
            for key, saved in changed.get(name, {}).items():
                setattr(holder, key, restored(values.get(key), saved, device))
