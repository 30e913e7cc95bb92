"""Finds environments by name, and makes them."""

import importlib
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from . import EnvError
from .opengl import import_simulators, quieten_mujoco, require_opengl

Factory = Callable[[], gym.Env[Any, Any]]
CONTROL_ID = re.compile(r"dm_control/(\w+-\w+)-v0")


def loosely(name: str) -> str:
    return re.sub(r"^dm-control/(.*)-v0$", r"\1", name.strip().lower().replace("_", "-"))


def control_tasks() -> list[str]:
    import_simulators()
    from shimmy.utils.envs_configs import DM_CONTROL_SUITE_ENVS

    return [f"{domain}-{task}" for domain, task in DM_CONTROL_SUITE_ENVS]


def gymnasium_ids() -> list[str]:
    return [name for name in gym.registry if not CONTROL_ID.fullmatch(name)]


def canonical(name: str) -> str | None:
    """The usual spelling of a name, or None if nothing is called that."""
    if ":" in name:
        return name
    if name in gym.registry and not name.startswith("dm_control/"):
        return name
    if loosely(name) == "quadruped-escape":  # It uploads its terrain to the renderer.
        require_opengl("quadruped-escape")
    for known in control_tasks() + gymnasium_ids():
        if loosely(known) == loosely(name):
            return known
    return None


def is_gymnasium_mujoco(name: str) -> bool:
    spec = gym.registry.get(name)
    return spec is not None and str(spec.entry_point).startswith("gymnasium.envs.mujoco")


def make(name: str, seed: int, kwargs: dict[str, Any], render: bool = False) -> gym.Env[Any, Any]:
    """`seed` fixes the few DeepMind Control tasks whose physics is drawn when they are made."""
    module, _, name = name.rpartition(":")
    kwargs = {**kwargs, "render_mode": "rgb_array"} if render else dict(kwargs)
    try:
        if module:
            if str(Path.cwd()) not in sys.path:
                sys.path.append(str(Path.cwd()))
            importlib.import_module(module)
        elif name not in gymnasium_ids() and canonical(name) in control_tasks():
            name = f"dm_control/{name}-v0"
            kwargs["task_kwargs"] = {"random": seed, **kwargs.get("task_kwargs", {})}
            if render:
                kwargs.setdefault("render_kwargs", {"camera_id": 0, "height": 480, "width": 640})
        with warnings.catch_warnings(action="ignore"):
            if is_gymnasium_mujoco(name):
                quieten_mujoco()
            return gym.make(name, disable_env_checker=True, **kwargs)
    except EnvError:
        raise
    except Exception as error:
        remedy = f"Is {module} importable from this folder?" if module else "Check env_kwargs."
        cause = str(error).partition(" was raised from the environment creator")[0]
        remedy = remedy if isinstance(error, ImportError) == bool(module) else ""
        raise EnvError(f"It cannot be made ({type(error).__name__}: {cause}). {remedy}") from error
