"""An environment that goes through a sequence of tasks."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from . import EnvError, registry
from .environment import Environment
from .sequences import SequenceSettings, TaskSpaces

# From an entry of `task_envs`, or None, and one of `task_env_kwargs`
Maker = Callable[[str | None, dict[str, Any]], gym.Env[Any, Any]]


def mujoco_arrays(env: gym.Env[Any, Any]) -> dict[str, list[Any]]:
    """Views of what each factor multiplies. A contact has the larger friction of its two sides, so
    every geom changes, the floor too."""
    model: Any = getattr(getattr(env.unwrapped, "physics", env.unwrapped), "model", None)
    if not hasattr(model, "actuator_gainprm"):
        raise EnvError(
            "Only a MuJoCo model's physics can be set. Vary its arguments with task_env_kwargs."
        )
    return {
        "gravity": [model.opt.gravity],
        "friction": [model.geom_friction[:, 0], model.pair_friction[:, :2]],
        "motors": [model.actuator_gainprm[:, :3], model.actuator_biasprm[:, :3]],
    }


class ChangingEnvironment(Environment):
    def __init__(self, make: Maker, settings: SequenceSettings, seed: int, **options: Any) -> None:
        self.make, self.settings, self.seed = make, settings, seed
        self.recipe = self.recipe_of(0)
        super().__init__(make(*self.recipe), **options)
        self.first_spaces = self.spaces
        sizes = self.spaces.observation_size, self.spaces.action_size
        for side, size in zip(("observations", "actions"), sizes, strict=True):
            if getattr(settings, f"task_{side}") == "drift" and size < 2:
                raise EnvError(f"Its {side} are a single number, which `drift` cannot turn.")

    def recipe_of(self, task: int) -> tuple[Any, Any]:
        names = self.settings.task_envs or [None]
        arguments: Any = self.settings.task_env_kwargs or [{}]
        return names[task % len(names)], arguments[task % len(arguments)]

    def hold(self, env: gym.Env[Any, Any]) -> None:
        super().hold(env)
        arrays = mujoco_arrays(env) if self.settings.physics(self.seed, 0) else {}
        self.physics = {name: [(x, x.copy()) for x in own] for name, own in arrays.items()}

    def enter(self, task: int) -> None:
        if task == self.task:
            return
        self.task = -1  # After a fault in what follows, no task counts as entered.
        if (recipe := self.recipe_of(task)) != self.recipe:
            self.recipe = None, None
            self.env.close()
            self.hold(self.make(*recipe))
            self.recipe = recipe
            if dataclasses.astuple(self.spaces) != dataclasses.astuple(self.first_spaces):
                raise EnvError(
                    f"Task {task + 1} ({recipe[0] or recipe[1]}) has other observations or actions "
                    "than the first. One agent needs the same in all."
                )
        for name, factor in self.settings.physics(self.seed, task).items():
            for array, original in self.physics[name]:
                array[...] = original * factor
        self.spaces = TaskSpaces(self.first_spaces, self.settings, self.seed, task)
        self.task = task

    def is_bundled(self) -> bool:
        """This makes each of the environments, so a bad one shows before training."""
        s, found = self.settings, []
        for task in [*range(math.lcm(len(s.task_envs) or 1, len(s.task_env_kwargs) or 1)), 0]:
            self.enter(task)
            found.append(registry.is_bundled(self.layers))
        return all(found)
