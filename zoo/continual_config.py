"""Puts the settings of a supervised run together."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from . import catalog, overrides
from .agents import METHOD_NAMES
from .agents.bounds import Count
from .agents.classifier import classifier_for
from .config import Config, assemble, merged, packaged
from .envs.streams import Change
from .errors import unknown
from .listing import HYPERPARAMS, method_names, packaged_names
from .settings import RunSettings


@dataclass(frozen=True, kw_only=True)
class ContinualSettings(RunSettings):
    dataset: Literal["mnist", "cifar10", "cifar100"] = "mnist"  # downloaded, unless there is `data`
    data: str | None = None
    change: Change = "labels"
    tasks: Count = 40
    epochs: Count = 1
    train_size: Count | None = None  # inputs in a task, at most
    classes_per_task: Count = 5  # with `change: classes`
    keep_classes: bool = False  # whether such a task keeps the earlier classes too

    def __post_init__(self) -> None:
        if self.data is not None:  # A run must find it from any folder.
            object.__setattr__(self, "data", str(Path(self.data).expanduser().absolute()))


def find_method(method: str | Path | type) -> tuple[str, Any]:
    """The name under which a run stores this method, and the agent that has its mathematics."""
    if isinstance(method, str) and not catalog.agent_file(method):
        name = method.lower().replace("_", "-")
        agents = {alias: agent for agent, alias in METHOD_NAMES.items()} | {"r3": "r3-init"}
        if name not in (*method_names(), *METHOD_NAMES, *agents):
            raise unknown("method", method, method_names(), "`zoo list` shows all.")
        method = agents.get(name, name)
    name, agent = catalog.find(method)
    return METHOD_NAMES.get(name, name), agent


def assemble_continual(
    method: str, agent: Any, benchmark: str, values: Mapping[str, Any]
) -> Config:
    kind, names = classifier_for(agent), {"method": method, "benchmark": benchmark}
    return assemble(names, kind, ContinualSettings, kind.Settings, values)


def continual_config(
    method: str | Path | type, benchmark: str, *layers: Mapping[str, Any]
) -> Config:
    method, agent = find_method(method)
    overrides.check(agent)
    name = benchmark.lower().replace("_", "-")
    if name not in (known := packaged_names("benchmarks")):
        raise unknown("benchmark", benchmark, known, "`zoo list` shows all.")
    files = [HYPERPARAMS / "benchmarks" / f"{stem}.yaml" for stem in ("default", name)]
    return assemble_continual(method, agent, name, merged(packaged(files, agent), *layers))
