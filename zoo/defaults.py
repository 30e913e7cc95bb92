"""Makes stored settings comparable, whichever version of the zoo wrote them."""

import functools
from collections.abc import Mapping
from typing import Any

from . import catalog, yamlfile
from .agents import AGENTS, METHOD_NAMES
from .agents.classifier import classifier_for
from .continual_config import ContinualSettings
from .settings import TrainSettings, keys

# What every run on an environment has recorded, since the first release
FIRST_KEYS = (
    "agent env steps warmup_steps replay_ratio eval_every eval_episodes eval_max_steps "
    "measured_interventions intervention_episodes action_bounds env_kwargs hidden_units "
    "hidden_layers activation layer_norm adalin adalin_alpha precision learning_rate adam_beta1 "
    "adam_beta2 adam_eps weight_decay batch_size discount buffer_size target_retention "
    "initial_temperature entropy_per_action"
)


@functools.cache
def defaults(name: str, supervised: bool) -> dict[str, Any]:
    """As config.yaml would hold them. A user's agent is not run, so it gets those of SAC."""
    name = next((agent for agent, method in METHOD_NAMES.items() if method == name), name)
    kind = catalog.find(name if name in AGENTS else "sac")[1]
    run = ContinualSettings() if supervised else TrainSettings()
    groups = run, (classifier_for(kind) if supervised else kind).Settings()
    values = {key: getattr(group, key) for group in groups for key in keys(group)}
    return dict(yamlfile.parse(yamlfile.dump(values), "the defaults"))


def with_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """A run from before a setting existed ran with that setting's default."""
    supervised = "benchmark" in values
    usual = defaults(values["method" if supervised else "agent"], supervised)
    return {**values, **{key: value for key, value in usual.items() if key not in values}}


def without_later_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """For a hash that a new setting of the runner or of SAC leaves as it was."""
    later = {k: v for k, v in defaults("sac", False).items() if k not in FIRST_KEYS.split()}
    return {key: value for key, value in values.items() if key not in later or value != later[key]}
