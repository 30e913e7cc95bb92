"""Opens a stored run with its own settings, without running any code that came with it."""

import contextlib
import dataclasses
import importlib.machinery
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import catalog, checkpoint, folder, identity, pinning, provenance, sources, yamlfile
from .config import Config, assemble, environment_name
from .continual_config import assemble_continual, find_method
from .defaults import with_defaults
from .envs.registry import Factory
from .errors import ZooError
from .settings import TrainSettings

AgentChoice = str | Path | type | None
EnvChoice = str | Factory | None

# Changing one of these in config.yaml gives networks that the checkpoint does not fit.
SHAPE_KEYS = (
    "hidden_units",
    "hidden_layers",
    "activation",
    "layer_norm",
    "adalin",
    "adalin_alpha",
    "conv_channels",
    "kernel_size",
    "dropout",
)


class StoredRun:
    """`run` is a run's folder, its checkpoint or one of its snapshots."""

    def __init__(self, run: str | Path) -> None:
        self.path = folder.existing(run)
        given = Path(run).expanduser()
        self.file = (
            given if given.suffix == ".pt" and given.is_file() else self.path / folder.CHECKPOINT
        )
        self.values = yamlfile.read(self.path / folder.CONFIG)
        self.supervised = "benchmark" in self.values
        self.name_keys = ("method", "benchmark") if self.supervised else ("agent", "env")
        for key in self.name_keys:
            if not isinstance(self.values.get(key), str):
                raise ZooError(f"{self.path} is not a run: its config.yaml names no {key}.")

    def provenance(self) -> dict[str, Any]:
        return provenance.read(self.path)

    def labels(self) -> dict[str, Any]:
        """What tells this run from another with the same settings and seed."""
        record = self.provenance()
        found = identity.provenance_labels(record, with_defaults(self.values))
        if history := (record.get("branched_from") or {}).get("history"):
            found["from"] = history
        return found

    def of_an_agent(self) -> "StoredRun":
        if self.supervised:
            raise ZooError(f"{self.path} is a supervised run, with no policy. See its tasks.csv.")
        return self

    @contextlib.contextmanager
    def held(self, place: Path) -> Iterator[None]:
        """Inside, `load` gives the checkpoint of this moment, even if the run goes on training."""
        original = self.file
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".source-", dir=place) as copy:
            self.file = Path(shutil.copy(original, copy)).absolute()
            try:
                yield
            finally:
                self.file = original

    def load(self, buffer: bool) -> dict[str, Any]:
        state = checkpoint.load(self.file, buffer)
        trained = yamlfile.parse(state["config"], str(self.file))
        # These decide which task and which batch each update belongs to.
        protocol = (
            "change",
            "epochs",
            "train_size",
            "batch_size",
            "classes_per_task",
            "keep_classes",
        )
        for key in (*SHAPE_KEYS, "networks", *(protocol if self.supervised else ())):
            if self.values.get(key) != trained.get(key):
                raise ZooError(
                    f"{self.path / folder.CONFIG} has {key}: {self.values.get(key)}, but the "
                    f"checkpoint was made with {trained.get(key)}. Change it back."
                )
        return state

    def agent(self, state: dict[str, Any] | None, choice: AgentChoice) -> tuple[str, Any]:
        """The run's agent, or the one that the user vouches for instead."""
        name = self.values[self.name_keys[0]]
        path = catalog.agent_file(name)
        if choice is not None:
            if not path and not name.startswith("<"):
                raise ZooError(f"This is a run of {name}. To change the method, use --from.")
            return catalog.find(choice)
        if name.startswith("<"):
            raise ZooError(f"This run's agent was {name} in Python. Pass it again as agent=.")
        if path:
            remedy = "To use a file that you trust, add --agent FILE."
            if not path.is_absolute() or path.resolve().is_relative_to(self.path.resolve()):
                raise ZooError(
                    f"The agent {path} may have come with the run, and was not run. {remedy}"
                )
            code = pinning.held(str(path))
            file = code.sources[sources.AGENT_FILE] if code else sources.read(path)
            if not file or path != path.resolve():
                raise ZooError(
                    f"The agent file {path} was moved or deleted since training. {remedy}"
                )
            if state and not identity.is_same_agent_file(state, file):
                raise ZooError(f"The agent file {path} was edited since training. {remedy}")
        return (find_method if self.supervised else catalog.find)(name)

    def config(self, state: dict[str, Any] | None, agent: AgentChoice = None) -> Config:
        name, agent_class = self.agent(state, agent)
        if self.supervised:
            return assemble_continual(name, agent_class, self.values["benchmark"], self.values)
        names = {"agent": name, "env": self.values["env"]}
        return assemble(names, agent_class, TrainSettings, agent_class.Settings, self.values)

    def with_environment(self, config: Config, choice: EnvChoice) -> Config:
        """`config`, ready to make the run's environment or the one that the user vouches for."""
        name = config.task
        if self.supervised:
            return config
        if callable(choice):
            return dataclasses.replace(config, factory=choice)
        if choice is not None:
            return dataclasses.replace(
                config, names={**config.names, "env": environment_name(choice)}
            )
        if name.startswith("<"):
            raise ZooError(
                "This run's environment came from a Python function. Pass it again: "
                "zoo.evaluate(run, env=factory), or zoo.resume(run, env=factory)."
            )
        if ":" in name and self.brought(name.rpartition(":")[0], config.agent_code.folders):
            raise ZooError(
                f"The environment {name} is code that came with the run, and was not run. "
                f"If you trust it, add --env {name}."
            )
        environment_name(name)
        return config

    def brought(self, module: str, folders: tuple[str, ...]) -> bool:
        """Whether importing `module` could run a file from the run's folder, or from one that
        holds the run. Nothing is imported to find out."""
        run, here = self.path.resolve(), Path.cwd()
        search = [entry for entry in sources.search_path([*folders, str(here)]) if entry]
        importlib.invalidate_caches()
        spec = importlib.machinery.PathFinder.find_spec(module.partition(".")[0], search)
        places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
        paths = [Path(place).resolve() for place in places]
        related = any(path.is_relative_to(run) or run.is_relative_to(path) for path in paths)
        return related or here.is_relative_to(run)
