"""Decides whether a run's update is compiled, and how often its code's values are checked."""

from typing import Any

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


def users_members(agent_class: type) -> set[str]:
    """The names that the user has defined, in a subclass or by patching one of ours."""
    found = set()
    for kind in agent_class.__mro__[:-1]:
        for name, value in vars(kind).items():
            namespace = getattr(getattr(value, "fget", value), "__globals__", {})
            module = namespace.get("__name__", kind.__module__)
            if not module.startswith(("zoo.", "torch.")):
                found.add(name)
    return found
