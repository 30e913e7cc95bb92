"""Makes stored settings comparable, whichever version of the zoo wrote them."""

import functools
from collections.abc import Mapping
from typing import Any

from ..errors import ZooError
from . import catalog, yamlfile
from .assembly import continual_config, packaged_layers
from .config import ContinualConfig, Schema, TrainConfig
from .listing import packaged_names
from .methods import BUILT_IN, split

# What every run on an environment has recorded, since the first release
FIRST_KEYS = (
    "agent env steps warmup_steps replay_ratio eval_every eval_episodes eval_max_steps "
    "measured_interventions intervention_episodes action_bounds env_kwargs hidden_units "
    "hidden_layers activation layer_norm adalin adalin_alpha precision learning_rate adam_beta1 "
    "adam_beta2 adam_eps weight_decay batch_size discount buffer_size target_retention "
    "initial_temperature entropy_per_action"
)


def built_in_or_sac(name: str) -> str:
    return name if all(piece in BUILT_IN for piece in split(name)) else "sac"


@functools.cache
def defaults(name: str, supervised: bool) -> dict[str, Any]:
    """As config.yaml would hold them. A user's agent is not run, so it gets those of SAC."""
    kind = ContinualConfig if supervised else TrainConfig
    try:
        recipe = catalog.find(built_in_or_sac(name), supervised)
    except ZooError:  # Another program's curves may have any name.
        return defaults("sac", supervised)
    values = Schema(kind, recipe).defaults
    return dict(yamlfile.parse(yamlfile.dump(values), "the defaults"))


@functools.cache
def packaged_defaults(
    name: str, task: str, sequence: str | None, supervised: bool
) -> dict[str, Any]:
    """With the packaged YAML. A user's agent gets those of SAC, and none of its own."""
    name = built_in_or_sac(name)
    try:
        if supervised:
            return continual_config(name, task).flat()
        recipe, known = catalog.find(name), sequence in packaged_names("sequences")
        layers = packaged_layers(recipe, task, sequence if known else None)
        return TrainConfig.of(recipe, task, *layers).flat()
    except ZooError:  # It needs some setting to be changed.
        return defaults(name, supervised)


def with_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """A run from before a setting existed ran with that setting's default."""
    supervised = "benchmark" in values
    usual = defaults(values["method" if supervised else "agent"], supervised)
    return {**values, **{key: value for key, value in usual.items() if key not in values}}


def without_later_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """For a hash that a new setting of the runner or of SAC leaves as it was."""
    later = {k: v for k, v in defaults("sac", False).items() if k not in FIRST_KEYS.split()}
    return {key: value for key, value in values.items() if key not in later or value != later[key]}
