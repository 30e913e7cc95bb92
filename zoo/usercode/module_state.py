"""Notices what an agent changes in globals and class attributes, which no checkpoint restores."""

import sys
import weakref
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch

from . import script_settings, syntax
from .describe import Behaviour, Data, is_foreign
from .functions import enclosed, outer_variables
from .sources import Code

# The values that each of the user's modules had when it had been imported
at_import: weakref.WeakKeyDictionary[ModuleType, dict[str, str]] = weakref.WeakKeyDictionary()


class State(Data):
    def composite(self, value: Any) -> str:
        if isinstance(value, torch.Generator):
            return self(value.get_state())
        if isinstance(value, FunctionType):
            held = value.__defaults__, value.__kwdefaults__, vars(value), enclosed(value)
            return self(held)
        return super().composite(value)


def members(owner: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The variables of a module or a class, and those of the classes that are defined in it."""
    module = owner.__module__ if isinstance(owner, type) else owner.__name__
    for name, value in list(vars(owner).items()):
        if isinstance(value, type):
            if value.__module__ == module and value.__qualname__.endswith(prefix + name):
                yield from members(value, f"{prefix}{name}.")
        elif not name.startswith(("__", "_abc_")) and not isinstance(value, ModuleType):
            imported = isinstance(value, FunctionType) and value.__module__ != module
            if not imported:
                yield prefix + name, value


def digests(values: Iterator[tuple[str, Any]]) -> dict[str, str]:
    describe = State()
    return {name: syntax.short_hash(describe(value)) for name, value in values}


def remember(module: ModuleType) -> None:
    if module not in at_import:
        at_import[module] = digests(members(module))


def overrides(*codes: Code) -> dict[str, str]:
    """The constants of the user's modules that a script has set, as in `helper.SCALE = 2`."""
    sources = {name: source for code in codes for name, source in code.sources.items()}
    changed, found = script_settings.changed_by(sources), dict[str, str]()
    for name in sorted(sources.keys() & sys.modules.keys()):
        values = script_settings.constants(sys.modules[name], sources[name], changed)
        found |= {script_settings.name_of(name, keys): Data()(v) for keys, v in values.items()}
    return found


class SharedState:
    """The variables that an agent's code can reach outside the agent."""

    def __init__(self, kinds: list[type], code: Code) -> None:
        own = [base for kind in kinds for base in kind.__mro__ if not is_foreign(base)]
        self.names = list(code.sources)
        self.classes = own if code.classes else []
        # An agent's file is run anew for each run, so its name may later be another module's.
        files = [kind.__module__ for kind in kinds if kind.__module__.startswith("zoo_agent_")]
        self.files = [sys.modules[name] for name in files]
        describe = Behaviour()
        describe(self.classes)
        # Of a script or a notebook, only what the agent's functions name is the agent's.
        self.functions = describe.functions
        self.at_start = digests(self.variables())
        for module in self.modules().values():
            remember(module)

    def modules(self) -> dict[str, ModuleType]:
        loaded = {f"{name}.": sys.modules[name] for name in self.names if name in sys.modules}
        return loaded | {f"file {n + 1}: " if n else "": file for n, file in enumerate(self.files)}

    def variables(self) -> Iterator[tuple[str, Any]]:
        for kind in self.classes:
            yield from members(kind, f"{kind.__name__}.")
        for function in self.functions:
            yield from outer_variables(function).items()

    def values(self) -> Iterator[tuple[str, str, str | None]]:
        """Each variable's name, and the digests of its value now and at first."""
        for name, now in digests(self.variables()).items():
            yield name, now, self.at_start.get(name)
        for prefix, module in self.modules().items():
            for name, now in digests(members(module)).items():
                yield prefix + name, now, at_import.get(module, {name: now}).get(name)

    def changed(self) -> dict[str, str]:
        return {name: now for name, now, first in self.values() if now != first}

    def lost(self, saved: dict[str, str]) -> list[str]:
        """Those of an earlier `changed` that now hold something else."""
        present = {name: now for name, now, _ in self.values()}
        return sorted(name for name in saved if present.get(name) != saved[name])
