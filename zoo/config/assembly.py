"""Puts a run's settings together: the dataclasses, the packaged YAML, a file, then the flags."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..agents.method import Periodic
from ..envs import registry
from ..errors import ZooError, explained, unknown
from ..usercode import factory, origins
from . import catalog, yamlfile
from .catalog import AgentChoice, Recipe
from .checking import defaults
from .config import Config, ContinualConfig, Schema, TrainConfig
from .listing import HYPERPARAMS, packaged_names
from .methods import built_in, loosely


def with_env_code[C: Config](config: C) -> C:
    """`config` with the user's part in its environment. This may run that part."""
    if not isinstance(config, TrainConfig):
        return config
    if config.factory:
        return dataclasses.replace(config, env_code=factory.examined(config.factory)[1])
    for name in config.run.task_envs:  # Only ENV's code is recorded, and checked before it is run.
        if ":" in name and name.rpartition(":")[0] != config.task.rpartition(":")[0]:
            raise ZooError(f"{name} in task_envs must come from the same module as {config.task}.")
    if names := [*map(environment_name, config.run.task_envs)]:
        config = config.changed(task_envs=names)
    code = origins.of_environment(config.task, config.agent_code, config.run.seed)
    # The agent's functions can now import from the environment's folder too.
    codes = tuple(map(origins.completed, config.agent_codes))
    return dataclasses.replace(config, agent_codes=codes, env_code=code)


def packaged(files: list[Path], kind: type[Config], recipe: Recipe) -> Iterator[dict[str, Any]]:
    """What these packaged files set for an agent: the common sections, then each part's own."""
    schema, contents = Schema(kind, recipe), [yamlfile.read(file) for file in files]
    sections, decided = [("common", "")], set()
    parts: list[tuple[str, Any]] = [
        ("", recipe.architecture),
        *recipe.methods.items(),
        ("", recipe.learner),  # last, so that a baseline keeps its replay ratio
    ]
    for label, part in (pair for pair in parts if pair[1]):
        name = catalog.ancestor(part)
        sections += [(name, label)] if name else []
        # A default that a user's own class changes is a decision, which these files do not undo.
        ours = defaults(kind.Learner.Settings) | settings_of(Periodic)
        ours |= settings_of(built_in(name or "sac")[1])
        changed = {key for key, value in settings_of(part).items() if value != ours.get(key)}
        decided |= {name for key in changed for name in placed(key, label, schema)}
    for section, label in sections:
        for content in contents:
            values = content.get(section, {}).items()
            names = ((name, v) for k, v in values for name in placed(k, label, schema))
            yield {name: value for name, value in names if name not in decided}


def settings_of(part: Any) -> dict[str, Any]:
    return defaults(part.Settings) if hasattr(part, "Settings") else {}


def placed(key: str, label: str, schema: Schema) -> list[str]:
    """The settings that a key in one method's section, or in another section, stands for."""
    if key.partition(".")[0] in schema.taken:
        return [key]
    return [f"{x}.{key}" for x, own in schema.routes.items() if key in own and label in ("", x)]


def with_family(own: list[Path], family: str | None = None) -> list[Path]:
    """`own` is an environment's or a sequence's file, if it has one."""
    family = yamlfile.read(own[0]).get("family") if own else family
    return [HYPERPARAMS / "families" / f"{family}.yaml", *own] if family else own


def environment_files(env: str) -> list[Path]:
    own = [file for file in HYPERPARAMS.glob("*.yaml") if file.stem == env]
    family = "mujoco" if registry.is_gymnasium_mujoco(env) else None
    control = with_family([], "control" if registry.is_control(env) else None)
    return [HYPERPARAMS / "default.yaml", *control, *with_family(own, family)]


def environment_name(env: str) -> str:
    with explained():
        name = registry.canonical(env)
    if name is None:
        known = registry.control_tasks() + registry.gymnasium_ids() + packaged_names("sequences")
        raise unknown("environment", env, known, "For one of your own, write module:Id.")
    return name


def packaged_layers(recipe: Recipe, env: str, sequence: str | None) -> list[dict[str, Any]]:
    files = [HYPERPARAMS / "sequences" / f"{sequence}.yaml"] if sequence else []
    sources = environment_files(env), with_family(files)
    return [layer for source in sources for layer in packaged(source, TrainConfig, recipe)]


def train_config(
    agent: AgentChoice, env: str | registry.Factory, *layers: Mapping[str, Any]
) -> TrainConfig:
    recipe = catalog.find(agent)
    sequence = None
    if isinstance(env, str):
        if registry.loosely(env) in packaged_names("sequences"):
            sequence = registry.loosely(env)
            file = HYPERPARAMS / "sequences" / f"{sequence}.yaml"
            env, layers = yamlfile.read(file)["env"], ({"sequence": sequence}, *layers)
        name = known = environment_name(str(env))
    elif callable(env):
        known, code = factory.examined(env)
        known = task[1] if (task := registry.CONTROL_ID.fullmatch(known)) else known
        name = f"<factory {known}>" if known else "<factory>"
    else:
        raise ZooError("Give the environment's name, or a function that makes a new one each time.")
    config = TrainConfig.of(recipe, name, *packaged_layers(recipe, known, sequence), *layers)
    if isinstance(env, str):
        return with_env_code(config)
    for key in ("env_kwargs", "task_env_kwargs", "task_envs"):
        if getattr(config.run, key):
            raise ZooError(f"{key} does not reach a factory. Pass the arguments inside it.")
    return dataclasses.replace(config, factory=env, env_code=code)


def continual_config(
    method: AgentChoice, benchmark: str, *layers: Mapping[str, Any]
) -> ContinualConfig:
    recipe, name = catalog.find(method, supervised=True), loosely(benchmark)
    if name not in (known := packaged_names("benchmarks")):
        raise unknown("benchmark", benchmark, known, "`zoo list` shows all.")
    files = [HYPERPARAMS / "benchmarks" / f"{stem}.yaml" for stem in ("default", name)]
    return ContinualConfig.of(recipe, name, *packaged(files, ContinualConfig, recipe), *layers)


def from_flat(values: Mapping[str, Any]) -> Config:
    if "benchmark" in values:
        return continual_config(values["method"], values["benchmark"], values)
    return train_config(values["agent"], values["env"], values)
