"""Puts a run's settings together: the dataclasses, the packaged YAML, a file, then the flags."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from . import catalog, factory, origins, yamlfile
from .agents import AGENTS
from .envs import registry
from .errors import ZooError, explained, unknown
from .listing import HYPERPARAMS
from .settings import TrainSettings, checked, keys
from .sources import Code


@dataclass(frozen=True)
class Config:
    """Everything that decides a run. `names` says what learns, and on what."""

    names: dict[str, str]
    run: Any
    learner: Any
    agent_class: Any
    factory: registry.Factory | None = None
    agent_code: Code = field(default_factory=Code)
    env_code: Code = field(default_factory=Code)

    @property
    def codes(self) -> tuple[Code, Code]:
        return self.agent_code, self.env_code

    @property
    def agent(self) -> str:
        return next(iter(self.names.values()))

    @property
    def task(self) -> str:
        return list(self.names.values())[1]

    @property
    def supervised(self) -> bool:
        return "benchmark" in self.names

    def flat(self) -> dict[str, Any]:
        groups = self.run, self.learner
        return {**self.names, **{key: getattr(g, key) for g in groups for key in keys(g)}}

    def changed(self, **changes: Any) -> Self:
        values = merged(self.flat(), changes)
        run, learner = checked(type(self.run), values), checked(type(self.learner), values)
        return dataclasses.replace(self, run=run, learner=learner)


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. `env_kwargs.g` sets one entry of a mapping."""
    values: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            outer, dot, inner = str(key).partition(".")
            below = values.get(outer)
            values[outer] = (
                merged(below if isinstance(below, dict) else {}, {inner: value}) if dot else value
            )
    return values


def assemble(
    names: dict[str, str], agent_class: Any, run_class: Any, learner_class: Any, values: Any
) -> Config:
    """Check `values` against the two settings classes. `names` overrides what they say of names."""
    known = keys(run_class) + keys(learner_class)
    if clash := {*keys(learner_class)} & {*keys(run_class), *names}:
        raise ZooError(f"The agent's setting {min(clash)} is also the runner's. Rename it.")
    for key in values:
        if key not in known and key not in names:
            owners = [name for name in AGENTS if key in keys(catalog.find(name)[1].Settings)]
            if "sac" in owners or "method" in names:
                owners = []
            note = f"It belongs to {', '.join(owners)}." if owners else "`zoo config` lists all."
            raise unknown(f"setting of {next(iter(names.values()))} called", key, known, note)
    run, learner = checked(run_class, values), checked(learner_class, values)
    code = origins.of_agent(next(iter(names.values())), agent_class)
    return Config(names, run, learner, agent_class, agent_code=code)


def with_env_code(config: Config) -> Config:
    """`config` with the user's part in its environment. This may run that part."""
    if config.supervised:
        return config
    if config.factory:
        return dataclasses.replace(config, env_code=factory.examined(config.factory)[1])
    code = origins.of_environment(config.task, config.agent_code, config.run.seed)
    # The agent's functions can now import from the environment's folder too.
    return dataclasses.replace(
        config, agent_code=origins.completed(config.agent_code), env_code=code
    )


def packaged(files: list[Path], agent_class: Any) -> dict[str, Any]:
    """What these packaged files set for an agent: the common sections, then its own."""
    ancestor = catalog.built_in_ancestor(agent_class)
    contents = [yamlfile.read(file) for file in files]
    values = merged(*(c.get(section, {}) for section in ("common", ancestor) for c in contents))
    # A default that a user's own class changes is a decision, which these files do not undo.
    ours = {f.name: f.default for f in dataclasses.fields(catalog.find(ancestor)[1].Settings)}
    theirs = {f.name: f.default for f in dataclasses.fields(agent_class.Settings)}
    return {key: value for key, value in values.items() if ours.get(key) == theirs.get(key)}


def environment_files(env: str) -> list[Path]:
    own = [file for file in HYPERPARAMS.glob("*.yaml") if file.stem == env]
    family = "mujoco" if registry.is_gymnasium_mujoco(env) else None
    family = yamlfile.read(own[0]).get("family") if own else family
    shared = [HYPERPARAMS / "families" / f"{family}.yaml"] if family else []
    return [HYPERPARAMS / "default.yaml", *shared, *own]


def environment_name(env: str) -> str:
    with explained():
        name = registry.canonical(env)
    if name is None:
        known = registry.control_tasks() + registry.gymnasium_ids()
        raise unknown("environment", env, known, "For one of your own, write module:Id.")
    return name


def train_config(
    agent: str | Path | type, env: str | registry.Factory, *layers: Mapping[str, Any]
) -> Config:
    agent, agent_class = catalog.find(agent)
    if isinstance(env, str):
        name = known = environment_name(env)
    elif callable(env):
        known, code = factory.examined(env)
        known = task[1] if (task := registry.CONTROL_ID.fullmatch(known)) else known
        name = f"<factory {known}>" if known else "<factory>"
    else:
        raise ZooError("Give the environment's name, or a function that makes a new one each time.")
    values = merged(packaged(environment_files(known), agent_class), *layers)
    names = {"agent": agent, "env": name}
    config = assemble(names, agent_class, TrainSettings, agent_class.Settings, values)
    if isinstance(env, str):
        return with_env_code(config)
    if config.run.env_kwargs:
        raise ZooError("env_kwargs does not reach a factory. Pass the arguments inside it.")
    return dataclasses.replace(config, factory=env, env_code=code)
