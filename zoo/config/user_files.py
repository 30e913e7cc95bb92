"""Finds the learner, the method or the architecture in a user's file."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from ..agents.method import Method
from ..errors import ZooError


def is_learner(kind: type) -> bool:
    return hasattr(kind, "act") and hasattr(kind, "update")


def is_architecture(kind: type) -> bool:
    return issubclass(kind, nn.Module) and "outputs" in inspect.signature(kind.__init__).parameters


def class_in(names: Mapping[str, Any], path: Path, wanted: str) -> type:
    """Among a file's `names`: the wanted class, or else the one that nothing there subclasses."""
    own = {x for x in names.values() if inspect.isclass(x) and x.__module__ == names["__name__"]}
    agents = {kind for kind in own if is_learner(kind) or issubclass(kind, Method)}
    networks = set(filter(is_architecture, own))
    if wanted:
        found = [kind for kind in agents | networks if kind.__name__ == wanted]
    else:
        choices = agents or networks
        held = {method for kind in agents for method in getattr(kind, "Methods", ())}
        found = [kind for kind in choices - held if not choices & set(kind.__subclasses__())]
    if len(found) == 1:
        return found[0]
    if not agents | networks:
        raise ZooError(
            f"{path} defines no agent, method or architecture. Subclass zoo.agents.sac.SAC or "
            "zoo.agents.method.Method, or write an nn.Module that takes `inputs` and `outputs`."
        )
    known = ", ".join(sorted(kind.__name__ for kind in found or agents | networks))
    raise ZooError(f"Say which class in {path} to use, as {path.name}:Class. It has {known}.")
