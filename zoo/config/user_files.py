"""Loads a user's file, and finds the learner, the method or the architecture in it."""

import hashlib
import inspect
import sys
import traceback
import types
from pathlib import Path

from torch import nn

from ..agents.method import Method
from ..errors import ZooError
from ..usercode import origins, pinning
from ..usercode.sources import AGENT_FILE, Code
from .upgrades import CHANGELOG


def is_learner(kind: type) -> bool:
    return hasattr(kind, "act") and hasattr(kind, "update")


def is_architecture(kind: type) -> bool:
    return issubclass(kind, nn.Module) and "outputs" in inspect.signature(kind.__init__).parameters


def executed(path: Path) -> tuple[types.ModuleType, Code]:
    if not path.is_file() and not pinning.held(str(path)):
        hint = " If + is to join parts, check the names before it." * ("+" in path.name)
        raise ZooError(f"There is no agent file {path}.{hint}")
    code = origins.of_file(path)
    module = types.ModuleType(f"zoo_agent_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        with pinning.pinned(code):
            pinning.Loader(module.__name__, code.sources[AGENT_FILE]).exec_module(module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        moved = isinstance(error, ImportError) and (error.name or "").startswith("zoo.")
        hint = f". It may have moved. {CHANGELOG}" if moved else ""
        raise ZooError(f"{path}{where}: {type(error).__name__}: {error}{hint}") from error
    return module, origins.completed(code)


def class_in(path: Path, wanted: str) -> tuple[type, Code]:
    """The named class or else the one that nothing in the file subclasses, and its code."""
    module, code = executed(path)
    own = {
        x for x in vars(module).values() if inspect.isclass(x) and x.__module__ == module.__name__
    }
    agents = {kind for kind in own if is_learner(kind) or issubclass(kind, Method)}
    networks = set(filter(is_architecture, own))
    if wanted:
        found = [kind for kind in agents | networks if kind.__name__ == wanted]
    else:
        choices = agents or networks
        held = {method for kind in agents for method in getattr(kind, "Methods", ())}
        found = [kind for kind in choices - held if not choices & set(kind.__subclasses__())]
    if len(found) == 1:
        return found[0], code
    if not agents | networks:
        raise ZooError(
            f"{path} defines no agent, method or architecture. Subclass zoo.agents.sac.SAC or "
            "zoo.agents.method.Method, or write an nn.Module that takes `inputs` and `outputs`."
        )
    names = ", ".join(sorted(kind.__name__ for kind in found or agents | networks))
    raise ZooError(f"Say which class in {path} to use, as {path.name}:Class. It has {names}.")
