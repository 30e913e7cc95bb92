"""Brings the settings and the checkpoints of earlier versions into the present one."""

from typing import Any

from ..agents.core.learner import Learner
from ..agents.core.state import held
from ..config.catalog import Recipe
from ..config.checking import keys
from ..config.methods import split


def present_settings(values: dict[str, Any], recipe: Recipe) -> dict[str, Any]:
    """Without the `actor_budget` of the first `r3-auto`, unless it is a setting of the user's."""
    kinds = recipe.learner, *recipe.methods.values()
    if any("actor_budget" in keys(kind.Settings) for kind in kinds):
        return values
    return {k: v for k, v in values.items() if str(k).rpartition(".")[2] != "actor_budget"}


def has_first_r3_auto(agent: str, version: str) -> bool:
    """Whether this version trained the agent by a recipe that has since been replaced."""
    return "r3-auto" in split(agent) and version.startswith(("0.1.", "0.2.", "0.3."))


def agent_state(state: dict[str, Any], agent: Any) -> dict[str, Any]:
    """A checkpoint's `agent`, as this agent saves it. An exported file has a layout of its own."""
    if state["format"] == 1 and isinstance(agent, Learner):
        return with_methods(state["agent"], agent)
    return dict(state["agent"])


def with_methods(saved: dict[str, Any], agent: Learner) -> dict[str, Any]:
    """In format 1 a method was the learner itself, and their attributes stood side by side."""
    own = dict(saved)
    last, settings = own.pop("last_intervention"), own.pop("changed settings", {})
    modules = own.pop("changed modules", {})
    methods: list[dict[str, Any]] = []
    for index, method in reversed(list(enumerate(agent.methods))):
        # The first also gets what was only created during the run.
        keys = [k for k in own if k not in held(agent) and (k in held(method) or index == 0)]
        state = {key: own.pop(key) for key in keys} | changed(settings, method.settings)
        methods.insert(
            0, state | {"last_intervention": last, "reset_generator": own["reset_generator"]}
        )
        modules = {
            f"methods.{index}.{name}" if name.partition(".")[0] in keys else name: values
            for name, values in modules.items()
        }
    own |= changed(settings, agent.settings) | ({"changed modules": modules} if modules else {})
    return own | {"methods": methods}


def changed(settings: dict[str, Any], of: Any) -> dict[str, Any]:
    own = {key: values for key, values in settings.items() if hasattr(of, key)}
    return {"changed settings": own} if own else {}
