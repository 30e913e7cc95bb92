"""Tells what a script has set in the user's modules from what the user's code changes there."""

import contextlib
import enum
import inspect
import sys
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from .describe import Data
from .sources import Source, absolute
from .variables import UNKNOWN, Attributes

Keys = tuple[Any, ...]  # the way from a module to a value, through attributes and items
REMOVED = ...  # stands for an item that a dict lacks


@dataclass
class History:
    """What has become of a module's values since it was imported."""

    spec: object
    globals: dict[str, Any]  # at the last look
    seen: dict[Keys, str] = field(default_factory=dict)  # the `differences` at the last look
    replaced: set[str] = field(default_factory=set)  # the globals that a script has assigned to
    left: dict[Keys, str | None] = field(default_factory=dict)  # by the runs that changed them
    state: set[Keys] = field(default_factory=set)  # changed by runs, in a way that no source shows


histories: weakref.WeakKeyDictionary[ModuleType, History] = weakref.WeakKeyDictionary()


def history(module: ModuleType) -> History:
    if module not in histories or histories[module].spec is not module.__spec__:
        histories[module] = History(module.__spec__, dict(vars(module)))
    return histories[module]


def name_of(module: str, keys: Keys) -> str:
    return ".".join([module, *map(str, keys)])


def differences(written: Any, now: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The values that are not as the source has them."""
    if isinstance(written, Attributes):
        for name in () if isinstance(now, enum.EnumType) else written:
            if hasattr(now, name) and not inspect.isdatadescriptor(value := getattr(now, name)):
                yield from differences(written[name], value, (*keys, name))
    elif written and isinstance(written, dict) and isinstance(now, dict):
        for key in written | now:
            yield from differences(written.get(key, REMOVED), now.get(key, REMOVED), (*keys, key))
    elif written is not UNKNOWN and Data()(now) != Data()(written):
        yield keys, now


def changed_by(sources: Mapping[str, Source]) -> set[str]:
    """The full names of what these files assign to."""
    found = set()
    for module, source in sources.items():
        package = module if source.path.stem == "__init__" else module.rpartition(".")[0]
        for name in source.variables.changed:
            found.add(f"{module}.{name[1:]}" if name[0] == ":" else absolute(name, package))
    return found


def is_among(changed: set[str], module: str, keys: Keys, source: Source) -> bool:
    """Whether a value, a part of it or something that holds it is assigned to."""
    name, written = module, source.variables.constants
    for key in keys:
        if not isinstance(written, Attributes) and any(c.startswith(f"{name}.*") for c in changed):
            return True
        name, written = f"{name}.{key}", written.get(key, {})
        if name in changed:
            return True
    return any(other.startswith(f"{name}.") for other in changed)


def look(sources: Mapping[str, Source], by_runs: bool) -> None:
    """Put what has changed since the last look down to runs, or else to the script."""
    changed = changed_by(sources)
    for name in sources.keys() & sys.modules.keys():
        module, source = sys.modules[name], sources[name]
        past = history(module)
        now = {keys: Data()(v) for keys, v in differences(source.variables.constants, module)}
        if by_runs:
            for keys, _ in now.items() ^ past.seen.items():
                past.left[keys] = now.get(keys)
                if not is_among(changed, name, keys, source):
                    past.state.add(keys)
        else:
            past.replaced |= replaced(module)
        past.seen, past.globals = now, dict(vars(module))


def replaced(module: ModuleType) -> set[str]:
    before = history(module).globals
    return {k for k, v in vars(module).items() if before.get(k, v) is not v and k[:2] != "__"}


def constants(module: ModuleType, source: Source, changed: set[str]) -> dict[Keys, Any]:
    """Those of a module that the script has set. `changed` is what the user's code assigns to."""
    past = history(module)
    return {
        keys: value
        for keys, value in differences(source.variables.constants, module)
        if keys not in past.state and past.left.get(keys) != Data()(value)
        if not is_among(changed, module.__name__, keys, source)
    }


def all_set(module: ModuleType, source: Source) -> dict[Keys, Any]:
    """Its constants that the script has set, and its other globals that the script replaced."""
    changed, past = changed_by({module.__name__: source}), history(module)
    found = constants(module, source, changed)
    for name in (past.replaced | replaced(module)) & vars(module).keys():
        if f"{module.__name__}.{name}" not in changed and (name,) not in past.left:
            found = {k: v for k, v in found.items() if k[0] != name}
            found[name,] = vars(module)[name]
    return found


def put(owner: Any, keys: Keys, value: Any) -> bool:
    """Set a value, and tell whether its place is still there."""
    with contextlib.suppress(AttributeError, KeyError, TypeError):
        for key in keys[:-1]:
            owner = owner[key] if isinstance(owner, dict) else getattr(owner, key)
        if not isinstance(owner, dict):
            setattr(owner, keys[-1], value)
        elif value is REMOVED:
            owner.pop(keys[-1], None)
        else:
            owner[keys[-1]] = value
        return True
    return False
