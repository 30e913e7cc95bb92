"""Finds an agent's class, by name or in a user's file, and says what the runner needs of it."""

import dataclasses
import hashlib
import importlib
import inspect
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from . import origins, pinning
from .agents import AGENTS
from .errors import ZooError, unknown
from .sources import AGENT_FILE

Vector = NDArray[np.float32]


class Agent(Protocol):
    """What the runner calls. A subclass of `SAC`, or an exported file, has all of it.

    The class has a frozen dataclass `Settings`, and is called as
    `Class(observation_size, action_size, settings, seed=seed, device=device)`.
    """

    settings: Any
    updates: int
    observer: Callable[[Callable[[], dict[str, float]]], object] | None

    def random_action(self) -> Vector: ...
    def act(self, observation: Vector, deterministic: bool = False) -> Vector: ...
    def store(
        self,
        observation: Vector,
        action: Vector,
        reward: float,
        next_observation: Vector,
        terminated: bool,
    ) -> None: ...
    def prepare(self) -> None: ...
    def update(self) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    # For the logs
    @property
    def schedule(self) -> range: ...
    @property
    def parts(self) -> list[Any]: ...
    def probe(self, part: Any, size: int, generator: Any = None) -> Any: ...
    def metrics(self) -> dict[str, float]: ...
    def counts(self) -> dict[str, float]: ...
    def notes(self) -> list[str]: ...


def load_agent(agent: Agent, state: dict[str, Any]) -> None:
    try:
        agent.load_state_dict(state)
    except (RuntimeError, AttributeError, LookupError, TypeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ZooError(
            f"The checkpoint does not fit this agent's networks ({cause}). "
            "Use the agent and the settings that made it."
        ) from error


def agent_file(agent: str) -> Path | None:
    """The file in `my_agent.py` or `my_agent.py:Class`, or None for another kind of name."""
    path = agent if agent.endswith(".py") else agent.rpartition(":")[0]
    return Path(path).expanduser() if path.endswith(".py") else None


def built_in(agent: str) -> str:
    name = agent.lower().replace("_", "-")
    if name not in AGENTS:
        raise unknown("agent", agent, AGENTS, "`zoo list` shows all.")
    return name


def find(agent: str | Path | type) -> tuple[str, Any]:
    """The name under which a run stores this agent, and its class."""
    if isinstance(agent, type):
        return f"<class {agent.__name__}>", usable(agent)
    agent = str(agent)
    if path := agent_file(agent):
        wanted = "" if agent.endswith(".py") else agent.rpartition(":")[2]
        path = path.resolve()
        return f"{path}:{wanted}" if wanted else str(path), usable(class_in(path, wanted))
    name = built_in(agent)
    module = importlib.import_module(f"zoo.agents.{AGENTS[name].module}")
    return name, getattr(module, AGENTS[name].name)


def class_in(path: Path, wanted: str) -> type:
    """The named class or else the one agent in the file that nothing in it subclasses."""
    if not path.is_file() and not pinning.held(str(path)):
        raise ZooError(f"There is no agent file {path}.")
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
        raise ZooError(f"{path}{where}: {type(error).__name__}: {error}") from error
    agents = {
        value
        for value in vars(module).values()
        if inspect.isclass(value) and value.__module__ == module.__name__
        if hasattr(value, "act") and hasattr(value, "update")
    }
    if wanted:
        found = [kind for kind in agents if kind.__name__ == wanted]
    else:
        found = [kind for kind in agents if not agents & set(kind.__subclasses__())]
    if len(found) == 1:
        origins.from_files[found[0]] = origins.completed(code)
        return found[0]
    if not agents:
        raise ZooError(f"{path} defines no agent. Subclass zoo.agents.sac.SAC, or another agent.")
    names = ", ".join(sorted(kind.__name__ for kind in found or agents))
    raise ZooError(f"Say which agent in {path} to use, as {path.name}:Class. It has {names}.")


def usable(kind: Any) -> Any:
    needed = [name for name in vars(Agent) if not name.startswith("_")]
    if missing := [name for name in [*needed, "Settings"] if not hasattr(kind, name)]:
        raise ZooError(f"{kind.__name__} lacks {', '.join(missing)}. Subclass one of the agents.")
    if "__dataclass_fields__" not in vars(kind.Settings):
        raise ZooError(f"{kind.__name__}.Settings needs @dataclass(frozen=True, kw_only=True).")
    fields = {item.name for item in dataclasses.fields(kind.Settings)}
    inherited = fields - set(inspect.get_annotations(kind.Settings))
    if untyped := [key for key in vars(kind.Settings) if key in inherited]:
        raise ZooError(f"{kind.__name__}.Settings.{untyped[0]} has no effect without a type.")
    return kind


def built_in_ancestor(kind: type) -> str:
    """The nearest agent of ours that a class extends. An export's classes keep their names."""
    names = {entry.name: agent for agent, entry in AGENTS.items()}
    return next((names[base.__name__] for base in kind.__mro__ if base.__name__ in names), "sac")
