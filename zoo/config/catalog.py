"""Turns a name such as `residual.py+redo` into the classes that it stands for."""

import dataclasses
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from ..agents import AGENTS, ARCHITECTURES, BASELINES, METHOD_NAMES
from ..agents.classifier import Classifier
from ..agents.core.learner import Learner
from ..agents.method import Method, Periodic
from ..agents.modern import ModernSAC
from ..agents.sac import SAC
from ..errors import ZooError
from ..usercode import origins
from ..usercode.agent_files import executed
from ..usercode.sources import Code
from . import upgrades
from .checking import keys
from .methods import FILE, built_in, split
from .protocol import Agent
from .user_files import class_in, is_architecture, is_learner

Choice = str | Path | type
AgentChoice = Choice | Sequence[Choice]


class Piece(NamedTuple):
    """One part of an agent's name."""

    name: str  # as a run stores it
    label: str  # for settings and columns
    kind: Any
    code: Code | None = None  # None for the zoo's own

    @property
    def choice(self) -> Choice:
        """What finds it again."""
        return self.kind if self.name.startswith("<") else self.name


@dataclass(frozen=True)
class Recipe:
    """A learner with its methods and, if its networks are not the usual ones, their class."""

    name: str
    pieces: tuple[Piece, ...]
    learner: Any
    methods: dict[str, type[Method]]  # by label
    architecture: type[nn.Module] | None

    @property
    def users(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.code is not None]

    @property
    def files(self) -> list[Path]:
        return agent_files(self.name)


def agent_file(piece: str) -> Path | None:
    """The file in `my_agent.py` or `my_agent.py:Class`, or None for another kind of name."""
    if not FILE.fullmatch(piece):
        return None
    return Path(piece if piece.endswith(".py") else piece.rpartition(":")[0]).expanduser()


def agent_files(name: str) -> list[Path]:
    return [path for piece in split(name) if (path := agent_file(piece))]


def short_name(name: str) -> str:
    """Without the folders of its files."""
    return "+".join(Path(piece).name for piece in split(name))


def label_of(name: str) -> str:
    if name.startswith("<class "):
        return name.removeprefix("<class ").removesuffix(">")
    path = agent_file(name)
    return name if not path else path.stem if name.endswith(".py") else name.rpartition(":")[2]


def piece_of(choice: Choice, supervised: bool) -> Piece:
    if isinstance(choice, type):
        name, kind, code = f"<class {choice.__name__}>", choice, origins.of_class(choice)
    elif path := agent_file(text := str(choice)):
        wanted = "" if text.endswith(".py") else text.rpartition(":")[2]
        name = f"{path.resolve()}:{wanted}" if wanted else str(path.resolve())
        module, code = executed(path.resolve())
        kind = class_in(vars(module), path.resolve(), wanted)
    else:
        name, kind = built_in(text)
        if supervised and name in BASELINES:
            raise ZooError(f"{name} is an RL agent, and no method. `zoo list` shows the methods.")
        name = METHOD_NAMES.get(name, name) if supervised else name
        return Piece(name, name, built_in(name)[1])
    return Piece(name, label_of(name), usable(kind, supervised), code)


def find(agent: AgentChoice, supervised: bool = False) -> Recipe:
    """`agent` is a name, a file or a class, or several of them: in a list, or joined by +."""
    choices = [agent] if isinstance(agent, Choice) else agent
    if odd := [choice for choice in choices if not isinstance(choice, Choice)]:
        raise ZooError(f"Give a name, a file or a class, and not {odd[0]!r}.")
    words = (
        w for choice in choices for w in (split(choice) if isinstance(choice, str) else [choice])
    )
    pieces = [piece for word in words if (piece := piece_of(word, supervised)).kind]
    learners = [piece for piece in pieces if is_learner(piece.kind)]
    networks = [piece for piece in pieces if issubclass(piece.kind, nn.Module)]
    for several, what in (learners, "learner"), (networks, "architecture"):
        if len(several) > 1:
            names = " and ".join(piece.label for piece in several)
            raise ZooError(f"{names} cannot be combined: a run has one {what}.")
    learner = learners[0].kind if learners else Classifier if supervised else ModernSAC
    if len(pieces) > 1 and not issubclass(learner, Learner):
        raise ZooError(
            f"{learners[0].label} stands alone, as an exported file does, and takes no other "
            "parts. Export the combination instead."
        )
    # A method whose settings are a base of the learner's is configured through those.
    held = [
        x for x in getattr(learner, "Methods", ()) if not issubclass(learner.Settings, x.Settings)
    ]
    methods = [
        (vars(kind).get("name") or ancestor(kind, exact=True) or kind.__name__, kind)
        for kind in held
    ]
    methods += [(piece.label, piece.kind) for piece in pieces if issubclass(piece.kind, Method)]
    labels = [label for label, _ in methods]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise ZooError(f"{twice[0]} is named twice. Name each method once.")
    name = "+".join(piece.name for piece in pieces) or ("none" if supervised else "sac")
    return Recipe(
        name, tuple(pieces), learner, dict(methods), networks[0].kind if networks else None
    )


def relabelled(values: dict[str, Any], recipe: Recipe) -> dict[str, Any]:
    """A run's settings for this recipe, whose files the user may have renamed or split up."""
    old = map(label_of, split(values.get("agent") or values["method"]))
    labels = dict(zip(old, (piece.label for piece in recipe.pieces), strict=False))
    learners, found = keys(recipe.learner.Settings), dict[str, Any]()
    for name, value in values.items():
        label, dot, key = str(name).rpartition(".")
        owners = [x for x, kind in recipe.methods.items() if key in keys(kind.Settings)]
        if not dot and key not in learners and len(recipe.methods) > 1 and owners:
            found |= {f"{owner}.{key}": value for owner in owners}
        elif key not in keys(Periodic.Settings) or owners or key in learners or dot:
            found[f"{labels.get(label, label)}{dot}{key}"] = value
    return found


def usable(kind: Any, supervised: bool) -> Any:
    name = kind.__name__
    if is_architecture(kind):
        return kind
    if not issubclass(kind, Method):
        needed = [member for member in vars(Agent) if not member.startswith("_")]
        if missing := [member for member in [*needed, "Settings"] if not hasattr(kind, member)]:
            raise ZooError(
                f"{name} lacks {', '.join(missing)}. Subclass SAC or Method, or give an nn.Module "
                "that takes `inputs` and `outputs`."
            )
    if "__dataclass_fields__" not in vars(kind.Settings):
        raise ZooError(f"{name}.Settings needs @dataclass(frozen=True, kw_only=True).")
    fields = {item.name for item in dataclasses.fields(kind.Settings)}
    inherited = (fields | {*SAC.Settings.__dataclass_fields__}) - {
        *inspect.get_annotations(kind.Settings)
    }
    if untyped := [key for key in vars(kind.Settings) if key in inherited]:
        raise ZooError(f"{name}.Settings.{untyped[0]} has no effect without a type.")
    upgrades.check(kind, supervised)
    return kind


def ancestor(kind: type, exact: bool = False) -> str | None:
    """The nearest of our classes that a class extends, by its name, which an export keeps."""
    entries = (AGENTS | BASELINES | ARCHITECTURES).items()
    names = {entry.name.removesuffix("Method"): name for name, entry in entries if name != "sac"}
    bases = kind.__mro__[: 1 if exact else None]
    return next(filter(None, (names.get(x.__name__.removesuffix("Method")) for x in bases)), None)
