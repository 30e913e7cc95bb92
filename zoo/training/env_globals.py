"""The globals and class attributes that all instances of an environment have in common."""

import argparse
import contextlib
import itertools
import operator
import random
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ..usercode.describe import Behaviour, count_arguments, is_foreign
from ..usercode.functions import outer_variables
from ..usercode.module_state import at_import, digests, members
from ..usercode.sources import Code

Undo = Callable[[], object]
FRAMEWORK = "gymnasium", "builtins", "typing", "abc"


class Globals:
    def __init__(self, layers: list[Any], code: Code) -> None:
        kinds = {kind for layer in layers for kind in type(layer).__mro__}
        self.classes = [k for k in kinds if k.__module__.partition(".")[0] not in FRAMEWORK]
        given = [v for layer in layers for v in vars(layer).values() if isinstance(v, FunctionType)]
        describe = Behaviour()
        describe([self.classes, given])
        # Of a script or a notebook, only what these functions name is the environment's.
        self.functions = describe.functions
        self.names = {*code.sources, *(kind.__module__ for kind in self.classes)}
        self.at_start = self.digests()

    def modules(self) -> list[ModuleType]:
        return [sys.modules[name] for name in self.names & sys.modules.keys() - {"__main__"}]

    def variables(self) -> dict[str, Any]:
        found = [pair for kind in self.classes for pair in members(kind, f"{kind.__name__}.")]
        for function in self.functions:
            for name, kind in outer_variables(function).items():
                own = isinstance(kind, type) and not is_foreign(kind)
                found += members(kind, f"{name}.") if own else [(name, kind)]
        variables = dict(found)
        for module in sorted(self.modules(), key=lambda module: module.__name__):
            for name, value in members(module):
                is_new = variables.get(name, value) is value
                variables[name if is_new else f"{module.__name__}.{name}"] = value
        return variables

    def digests(self) -> dict[str, str]:
        """Without the spaces, which classes often hold, and which each seeded reset seeds."""
        return digests((k, v) for k, v in self.variables().items() if not isinstance(v, gym.Space))

    def changed(self, before: dict[str, str]) -> dict[str, str]:
        # A module may have been imported since.
        first = {k: v for module in self.modules() for k, v in at_import.get(module, {}).items()}
        first |= before
        return {name: now for name, now in self.digests().items() if first.get(name) != now}

    @contextlib.contextmanager
    def kept(self, touched: dict[str, bool]) -> Iterator[None]:
        """Takes back what happens inside. `touched` gets each name, and whether that worked."""
        before, undos, seen = self.digests(), [], set()
        waiting = [*self.modules(), *self.classes, *self.functions, *self.variables().values()]
        while waiting:
            if id(value := waiting.pop()) not in seen:
                seen.add(id(value))
                undo, inner = self.saved(value)
                undos += [undo] if undo else []
                waiting += inner
        try:
            yield
        finally:
            changed = self.changed(before)
            for undo in undos:
                undo()
            left = self.changed(before) if changed else {}
            touched |= {name: name not in left for name in changed}

    def is_own(self, module: str, kind: type) -> bool:
        return module in self.names or not is_foreign(kind)

    def saved(self, value: Any) -> tuple[Undo | None, list[Any]]:
        """How to put a value back, and what it holds. In place, since instances may hold it too."""
        match value:
            case ModuleType() if value.__name__ in self.names:
                classes = (v for v in vars(value).values() if isinstance(v, type))
                return attributes_kept(value), [*classes]
            case type() if self.is_own(value.__module__, value):
                return attributes_kept(value), [v for _, v in members(value)]
            case FunctionType() if value in self.functions:
                held = [vars(value), value.__defaults__, value.__kwdefaults__, value.__closure__]
                return names_kept(value.__globals__), held
            case CellType() if value != CellType():
                content = value.cell_contents
                return lambda: setattr(value, "cell_contents", content), [content]
            case dict():
                return names_kept(value), [*value.values()]
            case list() | deque() | set() | weakref.WeakSet():
                return items_kept(value), [*value]
            case tuple():
                return None, [*value]
            case np.ndarray() if value.flags.writeable:
                array = value.copy()
                return lambda: np.copyto(value, array), []
            case torch.Tensor():
                tensor = value.detach().clone()
                return lambda: torch.equal(value, tensor) or value.data.copy_(tensor), []
            case np.random.Generator():
                return None, [value.bit_generator]
            case random.Random() | np.random.RandomState() | np.random.BitGenerator():
                generator: Any = value
                state = generator.__getstate__()
                return lambda: generator.__setstate__(state), []
        plain = isinstance(value, SimpleNamespace | argparse.Namespace | gym.Space)
        if plain or self.is_own(type(value).__module__, type(value)):
            return None, [] if isinstance(value, type) else [getattr(value, "__dict__", None)]
        return None, []


def rebinding(names: Any, put: Callable[[Any, Any], object], drop: Callable[[Any], object]) -> Undo:
    before = dict(names)
    # These cannot be wound back, so a new one takes their place.
    counters = {k: count_arguments(v) for k, v in before.items() if isinstance(v, itertools.count)}

    def undo() -> None:
        for name in names.keys() - before.keys():
            if not isinstance(names[name], ModuleType):  # An import is not made twice.
                drop(name)
        for name, value in before.items():
            if counters.get(name) and count_arguments(value) != counters[name]:
                put(name, itertools.count(*counters[name]))
            elif name not in names or names[name] is not value:
                put(name, value)

    return undo


def names_kept(names: dict[Any, Any]) -> Undo:
    return rebinding(names, names.__setitem__, names.__delitem__)


def attributes_kept(owner: Any) -> Undo:
    return rebinding(vars(owner), lambda k, v: setattr(owner, k, v), lambda k: delattr(owner, k))


def items_kept(items: Any) -> Undo:
    before = list(items)

    def undo() -> None:
        if len(items) != len(before) or any(map(operator.is_not, items, before)):
            items.clear()
            (items.extend if isinstance(items, list | deque) else items.update)(before)

    return undo
