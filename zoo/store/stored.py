"""Opens a stored run with its own settings, without running any code that came with it."""

import contextlib
import dataclasses
import importlib.machinery
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..agents.method import Method
from ..config import catalog, yamlfile
from ..config.assembly import environment_name
from ..config.catalog import AgentChoice, Recipe
from ..config.checking import with_role
from ..config.config import Config, TrainConfig, kind_of
from ..config.defaults import with_defaults
from ..config.hardware import ZOO
from ..config.methods import BUILT_IN, split
from ..envs.registry import Factory
from ..errors import ZooError
from ..usercode import identity, pinning, sources
from . import checkpoint, folder, migrations, provenance

EnvChoice = str | Factory | None


class StoredRun:
    """`run` is a run's folder, its checkpoint or one of its snapshots."""

    def __init__(self, run: str | Path) -> None:
        self.path = folder.existing(run)
        given = Path(run).expanduser()
        self.file = (
            given if given.suffix == ".pt" and given.is_file() else self.path / folder.CHECKPOINT
        )
        self.values = yamlfile.read(self.path / folder.CONFIG)
        self.kind = kind_of(self.values)
        self.supervised = self.kind.supervised
        for key in self.kind.name_keys:
            if not isinstance(self.values.get(key), str):
                raise ZooError(f"{self.path} is not a run: its config.yaml names no {key}.")
        self.name, self.task = (self.values[key] for key in self.kind.name_keys)

    def provenance(self) -> dict[str, Any]:
        return provenance.read(self.path)

    def labels(self) -> dict[str, Any]:
        """What tells this run from another with the same settings and seed."""
        record = self.provenance()
        found = identity.provenance_labels(record, with_defaults(self.values))
        if history := (record.get("branched_from") or {}).get("history"):
            found["from"] = history
        if migrations.has_first_r3_auto(self.name, record.get("versions", {}).get(ZOO, "")):
            found["recipe"] = "first"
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
        values, trained = with_defaults(self.values), identity.settings_in(state["config"])
        kinds = self.kind.Run, self.kind.Learner.Settings, Method.Settings
        fixed = with_role(kinds, "shape", "fixed", "tasks")
        for key in values | trained:
            own = not key.startswith("env_kwargs.") and key.rpartition(".")[2] in fixed
            if own and values.get(key) != trained.get(key):
                raise ZooError(
                    f"{self.path / folder.CONFIG} has {key}: {values.get(key)}, but the "
                    f"checkpoint was made with {trained.get(key)}. Change it back."
                )
        return state

    def recipe(self, state: dict[str, Any] | None, choice: AgentChoice | None) -> Recipe:
        """The run's agent, or the one that the user vouches for instead."""
        pieces = split(self.name)
        if choice is None:
            if own := [piece for piece in pieces if piece.startswith("<")]:
                raise ZooError(f"This run's agent was {own[0]} in Python. Pass it again as agent=.")
            for index, path in enumerate(catalog.agent_files(self.name)):
                self.check_file(path, index, state)
            return catalog.find(self.name, self.supervised)
        places = [index for index, piece in enumerate(pieces) if piece not in BUILT_IN]
        if not places:
            raise ZooError(f"This is a run of {self.name}. To change the method, use --from.")
        recipe = catalog.find(choice, self.supervised)
        if len(recipe.pieces) == len(places) < len(pieces):  # Only the user's own parts are given.
            given = dict(zip(places, recipe.pieces, strict=True))
            choices = [given[i].choice if i in given else name for i, name in enumerate(pieces)]
            recipe = catalog.find(choices, self.supervised)
        ours = [piece.name for piece in recipe.pieces if piece.code is None]
        if len(pieces) > 1 and (len(recipe.pieces), ours) != (
            len(pieces),
            [piece for piece in pieces if piece in BUILT_IN],
        ):
            raise ZooError(f"This is a run of {self.name}. To change its parts, use --from.")
        return recipe

    def check_file(self, path: Path, index: int, state: dict[str, Any] | None) -> None:
        remedy = "To use a file that you trust, add --agent FILE."
        if not path.is_absolute() or path.resolve().is_relative_to(self.path.resolve()):
            raise ZooError(
                f"The agent {path} may have come with the run, and was not run. {remedy}"
            )
        code = pinning.held(str(path))
        file = code.sources[sources.AGENT_FILE] if code else sources.read(path)
        if not file or path != path.resolve():
            raise ZooError(f"The agent file {path} was moved or deleted since training. {remedy}")
        if state and not identity.is_same_agent_file(state, file, index):
            raise ZooError(f"The agent file {path} was edited since training. {remedy}")

    def config(self, state: dict[str, Any] | None, agent: AgentChoice | None = None) -> Config:
        recipe = self.recipe(state, agent)
        values = migrations.present_settings(self.values, recipe)
        return self.kind.of(recipe, self.task, catalog.relabelled(values, recipe))

    def train_config(self, state: dict[str, Any], agent: AgentChoice | None) -> TrainConfig:
        config = self.of_an_agent().config(state, agent)
        assert isinstance(config, TrainConfig)
        return config

    def with_environment[C: Config](self, config: C, choice: EnvChoice) -> C:
        """`config`, ready to make the run's environment or the one that the user vouches for."""
        name = config.task
        if not isinstance(config, TrainConfig):
            return config
        if callable(choice):
            return dataclasses.replace(config, factory=choice)
        if choice is not None:
            return dataclasses.replace(config, task=environment_name(choice))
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
