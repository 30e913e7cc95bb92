"""Decides whether a run's update is compiled, and how often its code's values are checked."""

import inspect
from typing import Any

from .agents.learner import Learner

UPDATES_THAT_REPAY_COMPILING = 5_000
# All of an agent that runs between two updates of one step, but for an intervention
BETWEEN_UPDATES = {
    *("update", "draw", "prepare", "schedule", "parts", "settings", "updates", "last_intervention"),
    *("__getattribute__", "__setattr__"),
}
UNGUARDED = (
    "this agent's compiled update, as in a file exported by version 0.1, misses values that change "
    "during a run. Export it again to have it compiled safely"
)


def is_guarded(agent: Any) -> bool:
    """Whether an agent notices when what it has compiled no longer stands for its code."""
    return hasattr(agent, "undisturbed")


def is_worthwhile(agent_class: type, updates: int) -> bool:
    return updates >= UPDATES_THAT_REPAY_COMPILING and is_guarded(agent_class)


def is_users(kind: type, member: Any) -> bool:
    """In a subclass, or patched into one of our classes, perhaps under a decorator of PyTorch's."""
    function = getattr(member, "fget", member)
    layers = [function, inspect.unwrap(function)] if inspect.isfunction(function) else []
    modules = [
        kind.__module__,
        *(getattr(f, "__globals__", {}).get("__name__", "") for f in layers),
    ]
    return not all(module.startswith(("zoo.", "torch.")) for module in modules)


def users_members(agent_class: type) -> set[str]:
    kinds = agent_class.__mro__[:-1]
    return {name for k in kinds for name, member in vars(k).items() if is_users(k, member)}


def acts_between_updates(kind: Any, users: set[str]) -> bool:
    """Whether more runs there than `Learner.update`, which knows what it changes."""
    return kind.update is not Learner.update or bool(users & BETWEEN_UPDATES)
