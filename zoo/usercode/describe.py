"""Turns Python values into text that is the same for equal values, in any process."""

import ast
import functools
import inspect
import itertools
import random
import sys
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from . import syntax
from .functions import code_digest, enclosed, reached, uses
from .sources import is_library

GENERATORS = random.Random, np.random.Generator, np.random.RandomState, torch.Generator
MAX_DEPTH = 24
MAX_ITEMS = 100_000  # of one container, beyond which only its length counts


class Data:
    """Describes data. Of functions, classes and modules it gives only the name."""

    def __init__(self) -> None:
        self.open: list[int] = []
        self.done: dict[int, tuple[Any, str]] = {}  # The value is kept so that its id stays taken.

    def __call__(self, value: Any) -> str:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, float, complex, str):
            return ascii(value)
        if id(value) in self.open or len(self.open) > MAX_DEPTH:
            return "..."
        if id(value) not in self.done:
            self.open.append(id(value))
            text = self.composite(value)
            self.open.pop()
            short = text if len(text) <= 40 else f"{text[:24]}...{syntax.short_hash(text)}"
            self.done[id(value)] = value, short
        return self.done[id(value)][1]

    def composite(self, value: Any) -> str:
        match value:
            case ModuleType():
                return value.__name__
            case type() | FunctionType():
                return value.__name__
            case MethodType():
                return f"{self(value.__func__)} of {self(value.__self__)}"
            case bytes() | bytearray():
                return syntax.short_hash(bytes(value))
            case torch.Tensor():
                plain = value.detach().cpu().to_dense()
                return self(plain.float().numpy() if plain.dtype.itemsize == 2 else plain.numpy())
            case np.ndarray() if value.size <= 16 or value.dtype == object:
                return self(value.tolist())
            case np.ndarray():
                return f"{value.dtype}{value.shape} {self(value.tobytes())}"
            case list() | tuple() | dict() | set() | frozenset() if len(value) > MAX_ITEMS:
                return f"{len(value)} items"
            case list() | tuple():
                return f"[{', '.join(map(self, value))}]"
            case dict():
                pairs = (f"{self(key)}: {self(item)}" for key, item in list(value.items()))
                return f"{{{', '.join(sorted(pairs))}}}"
            case set() | frozenset():
                return f"{{{', '.join(sorted(map(self, value)))}}}"
        return f"{self(type(value))}{self(contents(value))}"


def count_arguments(counter: Iterator[Any]) -> tuple[Any, ...]:
    """An `itertools.count` shows its state only in its text. Empty for other than plain numbers."""
    try:
        return tuple(ast.literal_eval(f"[{repr(counter).partition('(')[2][:-1]}]"))
    except ValueError:
        return ()


def contents(value: Any) -> Any:
    """What a copy of an object would be made from. An open file or a lock has nothing."""
    if isinstance(value, itertools.count):
        return [count_arguments(value)]
    try:
        recipe = value.__reduce_ex__(2)
    except Exception:  # noqa: BLE001 - each library refuses with an error of its own
        return getattr(value, "__dict__", [])
    if isinstance(recipe, str):
        return [recipe, getattr(value, "__wrapped__", None)]
    return [*recipe[1:3], *(list(items or ()) for items in recipe[3:5])]


class Behaviour(Data):
    """Also describes the user's functions and classes: their code, and the values that it reads.

    Names that this code itself writes are its state and no part of it, and so are generators.
    """

    def __init__(self, written: frozenset[str] = frozenset()) -> None:
        super().__init__()
        self.ignored = written
        self.written: set[str] = set()
        self.modules: set[str] = set()  # that the described code is in, or imports
        self.environments: list[gym.Env[Any, Any]] = []  # that were met, and only named
        self.functions: list[FunctionType] = []

    def composite(self, value: Any) -> str:
        match value:
            case gym.Env():
                self.environments.append(value)
                return type(value).__name__
            case gym.Space() if is_foreign(type(value)):
                return repr(value)
            # MuJoCo's working memory holds addresses, and each episode starts it anew.
            case _ if type(value).__name__ == "MjData":
                model = getattr(value, "_model", None)  # dm_control's physics has it only here.
                return self(model) if model else "MjData"
            case _ if isinstance(value, GENERATORS):
                return type(value).__name__
            case ModuleType():
                self.modules.add(value.__name__)
            case type() if not is_foreign(value):
                return self.of_class(value)
            case FunctionType():
                return self.of_function(value)
            case property():
                return self([value.fget, value.fset])
            case staticmethod() | classmethod():
                return self(value.__func__)
            case functools.cached_property():
                return self(value.func)
        return super().composite(value)

    def of_class(self, kind: type) -> str:
        self.modules.add(kind.__module__)
        members = {
            name: member
            for name, member in vars(kind).items()
            if name not in self.ignored and name != "_abc_impl"
            if not name.startswith("__") or is_handwritten(member, kind)
        }
        return f"{kind.__name__}{self([kind.__bases__, members])}"

    def of_function(self, function: FunctionType) -> str:
        module, file = (function.__globals__.get(key) for key in ("__name__", "__file__"))
        if is_library(module or "", file):
            inner = getattr(function, "__wrapped__", None) or enclosed(function)
            return f"{function.__name__}{self(inner) if inner else ''}"
        self.functions.append(function)
        self.modules.add(module or "")
        chains, written, imported = uses(function.__code__)
        self.written |= written
        self.modules |= imported
        visible = {**function.__globals__, **enclosed(function)}
        reads = dict(reached(chain, visible) for chain in chains if chain[0] in visible)
        reads = {k: v for k, v in reads.items() if not self.ignored & set(k.split("."))}
        defaults = function.__defaults__, function.__kwdefaults__
        return f"{function.__name__}{self([code_digest(function.__code__), defaults, reads])}"


def is_foreign(kind: type) -> bool:
    return is_library(kind.__module__, getattr(sys.modules.get(kind.__module__), "__file__", None))


def is_handwritten(member: Any, kind: type) -> bool:
    """Not made by `dataclass` or from annotations, in ways that differ between Pythons."""
    function = inspect.unwrap(member) if isinstance(member, FunctionType) else None
    name = function.__code__.co_qualname if function else ""
    return f"{kind.__name__}." in name and not name.endswith("__annotate__")


def behaviour(*values: Any) -> Behaviour:
    """A describer that knows which names the code in `values` writes."""
    first = Behaviour()
    first(values)
    return Behaviour(frozenset(first.written))
