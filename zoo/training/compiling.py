"""Decides whether a run's update is compiled, and how often its code's values are checked."""

import inspect
from typing import Any

from ..agents.core.learner import Learner
from ..agents.method import Method

UPDATES_THAT_REPAY_COMPILING = 5_000
# All of a learner or a method that runs between two updates of one step, but for an intervention
BETWEEN_UPDATES = {
    *("update", "draw", "prepare", "due", "parts", "settings", "updates", "optimizers"),
    *("after_update", "schedule", "last_intervention", "__getattribute__", "__setattr__"),
}
UNGUARDED = (
    "this agent's compiled update, as in a file that an earlier version exported, may miss values "
    "that change during a run. Export it again to have it compiled safely"
)


def is_guarded(learner: type) -> bool:
    """Whether a learner notices when what it has compiled no longer stands for its code."""
    return hasattr(learner, "Methods")


def is_worthwhile(learner: type, updates: int) -> bool:
    return updates >= UPDATES_THAT_REPAY_COMPILING and is_guarded(learner)


def is_users(kind: type, member: Any) -> bool:
    """In a subclass, or patched into one of our classes, perhaps under a decorator of PyTorch's."""
    function = getattr(member, "fget", member)
    layers = [function, inspect.unwrap(function)] if inspect.isfunction(function) else []
    modules = [
        kind.__module__,
        *(getattr(f, "__globals__", {}).get("__name__", "") for f in layers),
    ]
    return not all(module.startswith(("zoo.", "torch.")) for module in modules)


def users_members(agent: Learner) -> set[str]:
    kinds = (kind for holder in (agent, *agent.methods) for kind in type(holder).__mro__[:-1])
    return {name for k in kinds for name, member in vars(k).items() if is_users(k, member)}


def spare_checks(agent: Any) -> bool:
    """Have the agent check its compiled code's values only when the user's code has run. Gives
    whether the runner must then ask for that check, after each step."""
    if not isinstance(agent, Learner):
        return False
    users = users_members(agent)
    busy = any(type(method).after_update is not Method.after_update for method in agent.methods)
    agent.compiler.undisturbed = not (users & BETWEEN_UPDATES or (users and busy))
    return agent.compiler.undisturbed and bool(users or agent.architecture)
