"""Methods by their names, and the keys that reach their settings. This imports no simulator."""

import importlib
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ..agents import AGENTS, ARCHITECTURES, BASELINES, METHOD_NAMES
from ..agents.core.combination import Combination
from ..agents.method import Method
from ..errors import ZooError, unknown
from .checking import checked, keys, with_role

ALIASES = {alias: agent for agent, alias in METHOD_NAMES.items()} | {"r3": "r3-init"}
BUILT_IN = *AGENTS, *BASELINES, *ALIASES, *ARCHITECTURES
FILE = re.compile(r".*\.py(:\w+)?", re.DOTALL)
Routes = Mapping[str, Collection[str]]  # each method's own settings, by its label


def loosely(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def split(name: str) -> list[str]:
    """The parts of `a+b`. A + in a file's path stays where it is."""
    parts: list[str] = []
    pending, words = "", name.split("+")
    for index, word in enumerate(words):
        pending += word
        known = loosely(pending) in BUILT_IN
        in_a_path = any(FILE.fullmatch(later.strip()) for later in words[index + 1 :])
        if known or FILE.fullmatch(pending.strip()) or pending.endswith(">") or not in_a_path:
            parts, pending = [*parts, pending.strip()], ""
        else:
            pending += "+"
    return parts


def built_in(name: str) -> tuple[str, Any]:
    """A method's own name and its class. `sac` and `none` stand for no method."""
    own = ALIASES.get(loosely(name), loosely(name))
    if not (entry := (AGENTS | BASELINES | ARCHITECTURES).get(own)):
        raise unknown("agent or method", name, BUILT_IN, "`zoo list` shows all.")
    module = importlib.import_module(f"zoo.agents.{entry.module}")
    return own, None if own == "sac" else getattr(module, entry.name)


def owner(key: str, routes: Routes, taken: Collection[str] = ()) -> tuple[str, str] | None:
    """The method and the setting that `redo.period`, or a bare key not `taken`, stands for."""
    label, _, inner = key.rpartition(".")
    if label:
        return next(((own, inner) for own in routes if loosely(own) == loosely(label)), None)
    owners = [label for label, own in routes.items() if key in own and key not in taken]
    if len(owners) > 1:
        choices = " or ".join(f"{label}.{key}" for label in owners)
        raise ZooError(f"{' and '.join(owners)} each have a {key}. Say which: {choices}.")
    return (owners[0], key) if owners else None


def routed(
    values: Mapping[str, Any], routes: Routes, taken: Collection[str] = ()
) -> tuple[dict[tuple[str, str], Any], dict[str, Any]]:
    """The values that are the methods', by label and setting, and the others."""
    theirs: dict[tuple[str, str], Any] = {}
    others: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping) and key not in taken and owner(f"{key}.", routes)
        pairs = {f"{key}.{k}": v for k, v in value.items()} if nested else {str(key): value}
        for name, item in pairs.items():
            if not (place := owner(name, routes, taken)):
                others[name] = item
            elif place[1] not in routes[place[0]]:
                own = routes[place[0]]
                raise unknown(f"setting of {place[0]} called", place[1], own, listed(own))
            elif theirs.setdefault(place, item) != item:
                raise ZooError(f"{'.'.join(place)} is given twice. Give it once.")
    return theirs, others


def listed(settings: Iterable[str]) -> str:
    return f"It has {', '.join(settings) or 'none'}."


def own_values(label: str, values: Mapping[tuple[str, str], Any]) -> dict[str, Any]:
    return {key: value for (owner, key), value in values.items() if owner == label}


def combined(methods: Iterable[Method], between_tasks: bool = False) -> Combination:
    try:
        combination = Combination(methods)
        combination.check(between_tasks)
    except ValueError as error:
        raise ZooError(f"{error}.") from error
    return combination


def configured(classes: Mapping[str, type[Method]], values: Mapping[str, Any]) -> list[Method]:
    """Methods outside the zoo's own learners."""
    routes = {
        label: [k for k in keys(kind.Settings) if k not in with_role([kind.Settings], "supervised")]
        for label, kind in classes.items()
    }
    theirs, others = routed(values, routes)
    for key in others:
        known = sorted({key for own in routes.values() for key in own})
        raise unknown(f"setting of {'+'.join(classes)} called", key, known, listed(known))
    return combined(
        kind(checked(kind.Settings, own_values(label, theirs)), label)
        for label, kind in classes.items()
    )
