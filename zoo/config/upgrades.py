"""Refuses a user's class whose code would be ignored, or would fail in the middle of a run."""

import dataclasses
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from ..agents.core.learner import Learner
from ..agents.method import Method, Periodic
from ..agents.r3_auto import R3Auto
from ..agents.sac import SAC
from ..errors import ZooError
from ..usercode.functions import plain_steps
from .checking import keys

CHANGELOG = 'See "Upgrading" in CHANGELOG.md.'
IN_SAC = (
    "Move it into a subclass of zoo.agents.sac.SAC, and combine the two: my_sac.py+my_method.py."
)
# What a method cannot override, because it is the learner's
LEARNERS_HOOKS = {
    "descend": "Return your term of the loss from penalty(part), and move what follows the "
    "optimiser's step into after_step(part).",
    "update": "Move its code into after_update().",
    **dict.fromkeys(["critic_loss", "actor_loss", "draw", "learn", "step", "build"], IN_SAC),
    **dict.fromkeys(["act", "random_action", "store", "reserve", "metrics", "probe_rows"], IN_SAC),
    **dict.fromkeys(["prepare", "intervene_now"], IN_SAC),
}
METHODS_HOOKS = "schedule", "intervene", "reset", "penalty", "after_step", "after_update"
LEARNERS_ATTRIBUTES = {
    *("actor", "critic", "classifier", "buffer", "generator", "log_temperature", "action_size"),
    *("temperature_optimizer", "seed", "indices", "noise", "latest", "stored", *LEARNERS_HOOKS),
}


def users_members(kind: type) -> dict[str, Any]:
    bases = (base for base in kind.__mro__[:-1] if not base.__module__.startswith("zoo."))
    return {name: member for base in bases for name, member in vars(base).items()}


def paths(code: CodeType) -> Iterator[tuple[str, bool]]:
    """Each chain such as `self.settings.beta` in a function, and whether it is written to."""
    aliases, path = dict[str, str](), ""
    for step in plain_steps(code):
        if step.opname in ("LOAD_FAST", "LOAD_DEREF"):
            path = aliases.get(step.argval, step.argval)
        elif step.opname in ("LOAD_ATTR", "STORE_ATTR"):
            path = f"{path}.{step.argval}"
            yield path, step.opname == "STORE_ATTR"
        elif step.opname in ("STORE_FAST", "STORE_DEREF") and path == "self.settings":
            aliases[step.argval], path = path, ""
        else:
            path = ""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from paths(constant)


def used(kind: type) -> tuple[set[str], set[str]]:
    """The chains that the user's functions in a class read, and those that they write."""
    functions = (inspect.unwrap(getattr(x, "fget", x)) for x in users_members(kind).values())
    found = [pair for f in functions if inspect.isfunction(f) for pair in paths(f.__code__)]
    return {path for path, writes in found if not writes}, {
        path for path, writes in found if writes
    }


def faults_of_method(kind: Any, supervised: bool) -> Iterator[str]:
    members, (read, written) = users_members(kind), used(kind)
    ours = [x for x in kind.__mro__ if issubclass(x, Method) and x.__module__.startswith("zoo.")]
    if issubclass(kind, Learner):
        yield f"is both a learner and a method. Keep the method's part. The rest: {IN_SAC}"
    if any(not issubclass(ours[0], base) and base is not Periodic for base in ours):
        yield "inherits from two methods, whose hooks would collide. Combine them with + instead."
    for name in sorted(members.keys() & LEARNERS_HOOKS):
        if f"self.{name}" not in read or name in ("descend", "critic_loss", "actor_loss"):
            yield f"overrides {name}, which a method does not have. {LEARNERS_HOOKS[name]}"
    for name in ("penalty", "after_step", "after_update", "treats", "objection", "reshape", "join"):
        if f"self.{name}" in written or not callable(getattr(kind, name)):
            yield f"has an attribute {name}, which is the name of a hook. Rename it."
    parameters = inspect.signature(kind).parameters
    passes_on = any(x.kind is x.VAR_POSITIONAL for x in parameters.values())
    if not passes_on and [*parameters][:2] != ["settings", "name"]:
        yield "has a constructor of its own. Move its code into setup()."
    own = {field.name for field in dataclasses.fields(kind.Settings)}
    if not issubclass(kind.Settings, Method.Settings) or {*keys(ours[0].Settings)} - own:
        yield "has Settings that do not extend those of its base class. Make them do so."
    for name in sorted(LEARNERS_ATTRIBUTES - members.keys()):
        if f"self.{name}" in read - written:
            yield f"uses self.{name}, which is the learner's. Write self.learner.{name}."
    checks = used(kind.Settings)[0]
    for name in sorted({*keys(SAC.Settings)} - own):
        direct = {f"self.settings.{name}", f"self.tensor_settings.{name}"}
        if direct & read or f"self.{name}" in checks:
            yield f"reads the learner's setting {name}. Write self.learner.settings.{name}."
    if supervised and "schedule" in members:
        yield "has its own schedule, which `zoo continual` would ignore: it resets between tasks."
    if kind.schedule is Method.schedule:
        for name in ("reset", "intervene"):
            if name in members and f"self.{name}" not in read:
                yield f"defines {name}, which is never called without a period. Subclass Periodic."
    elif kind.intervene is Periodic.intervene and kind.reset is Periodic.reset:
        yield "is a Periodic without reset(part). Define it, or subclass Method."
    elif kind.intervene is R3Auto.intervene and "reset" in members and "self.reset" not in read:
        yield "defines reset, which r3-auto does not call. Override intervene() instead."


def faults_of_learner(kind: Any, supervised: bool) -> Iterator[str]:
    if supervised:
        yield (
            "is a SAC, and `zoo continual` trains a classifier. Give it a method: a subclass of "
            "zoo.agents.method.Method, or of a built-in one such as zoo.agents.r3.R3Init."
        )
    if issubclass(kind, Learner):
        members, read = users_members(kind), used(kind)[0]
        for name in METHODS_HOOKS:
            if name in members and not any(path.endswith(f".{name}") for path in read):
                yield f"defines {name}, which a SAC never calls. Move it into a Method."


def check(kind: type, supervised: bool) -> None:
    faults = faults_of_method if issubclass(kind, Method) else faults_of_learner
    if found := [f"{kind.__name__} {fault}" for fault in faults(kind, supervised)]:
        raise ZooError(" ".join([*found, CHANGELOG]))
