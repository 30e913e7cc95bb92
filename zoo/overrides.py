"""Finds the parts of a user's agent that a classifier would not run."""

import ast
import functools
import sys
from pathlib import Path

from . import agents
from .agents.classifier import Classifier
from .errors import ZooError

# These have no meaning without an environment, or change only the logs.
FOR_SAC = {"critic_loss", "actor_loss", "act", "random_action", "store", "metrics"}
REPLACED = {name for name in vars(Classifier) if not name.startswith("_")} - FOR_SAC
FOLDER = Path(agents.__file__).parent
NETWORKS, OPTIMISER = ("networks", "adalin"), ("adam",)  # A classifier imports the zoo's own.


@functools.lru_cache(maxsize=64)
def definitions(source: bytes) -> dict[str, str]:
    """The code of a module's functions, constants and classes, and of `Class.method`."""
    tree, found = ast.parse(source), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    for node in tree.body:
        if isinstance(node, ast.Assign):
            found[ast.unparse(node.targets[0])] = ast.dump(node)
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            found[node.name] = ast.dump(node)
            methods = (item for item in node.body if isinstance(item, ast.FunctionDef))
            found |= {f"{node.name}.{method.name}": ast.dump(method) for method in methods}
    return found


def ours(*modules: str) -> dict[str, str]:
    """The definitions in these modules of the zoo's agents, or else in all of them."""
    files = [FOLDER / f"{name}.py" for name in modules] or FOLDER.glob("*.py")
    return {name: code for f in files for name, code in definitions(f.read_bytes()).items()}


def exported(kind: type) -> dict[str, str]:
    """The definitions beside a class in an exported file, which has a `Learner` of its own."""
    module = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    own = getattr(module.get("Learner"), "__module__", None) == kind.__module__
    path = Path(module.get("__file__", ""))
    return definitions(path.read_bytes()) if own and path.is_file() else {}


def ignored(agent: type) -> tuple[list[str], list[str]]:
    """What a classifier would leave out: what the method depends on, and what it may do without."""
    essential: set[str] = set()
    other: set[str] = set()
    for kind in (k for k in agent.__mro__ if not k.__module__.startswith("zoo.agents.")):
        theirs = exported(kind)
        built_in = ours() if theirs else {}
        edited = {name for name in theirs if theirs[name] != built_in.get(name)}
        changes = edited & {*ours(*OPTIMISER), "Part"} if edited else set()
        for member in vars(kind).keys() & (REPLACED | FOR_SAC):
            name = f"{kind.__name__}.{member}"
            if name not in built_in:
                (essential if member in REPLACED else other).add(name)
            elif name in edited:
                (changes if member in REPLACED else other).add(name)
        essential |= edited & {*ours(*NETWORKS)} if edited else set()
        # Another `Learner` may mean another version's export, in which these differ unedited.
        if "Learner" in edited:
            other = {name for name in other if name not in built_in} | {"SAC and optimiser"}
        else:
            essential |= changes
    return sorted(essential), sorted(other)


def check(agent: type) -> None:
    if essential := ignored(agent)[0]:
        raise ZooError(
            f"`zoo continual` would ignore this method's own {', '.join(essential)}: a classifier "
            "has its own network, optimiser, batches and schedule. Move the change into setup, "
            "reset, descend or update, or use the settings conv_channels, hidden_units, "
            "hidden_layers, activation and optimizer."
        )


def notes(agent: type) -> list[str]:
    essential, other = ignored(agent)
    names = ", ".join(essential + other)
    return [f"a classifier does not use this method's own {names}"] if names else []
