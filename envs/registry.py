"""Finds environments by name, and makes them."""

import contextlib
import functools
import importlib.util
import re
import runpy
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from . import EnvError
from .faults import OLD_API, OLD_API_SIGNS, described, mujoco_mismatch
from .opengl import import_simulators, quieten_mujoco, require_opengl

Factory = Callable[[], gym.Env[Any, Any]]
DM_CONTROL = "dm_control==1.0.54"  # for the release of MuJoCo in pyproject.toml
CONTROL_ID = re.compile(r"dm_control/(\w+-\w+)-v0")


def loosely(name: str) -> str:
    return re.sub(r"^dm-control/(.*)-v0$", r"\1", name.strip().lower().replace("_", "-"))


def control_tasks() -> list[str]:
    with making(subject="The simulators cannot be loaded"):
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


def is_control(name: str) -> bool:
    """For a canonical name, and without loading a simulator."""
    return bool(re.fullmatch(r"\w+-(?!v\d+$)\w+", name)) and name not in gym.registry


def is_gymnasium_mujoco(name: str) -> bool:
    spec = gym.registry.get(name)
    return spec is not None and str(spec.entry_point).startswith("gymnasium.envs.mujoco")


def is_as_shipped(spec: EnvSpec, package: str) -> bool:
    """Whether an id is the doing of the installed package that has its entry point.

    Gymnasium does not record who registered an id, so the package registers its own once more.
    """
    if package == "gymnasium":
        return spec == gymnasiums_specs().get(spec.id)
    return spec.id in ids_of(package)


@functools.cache
def gymnasiums_specs() -> dict[str, EnvSpec]:
    present = dict(gym.registry)
    gym.registry.clear()
    try:
        runpy.run_path(gym.envs.__file__)
        return dict(gym.registry)
    finally:
        gym.registry.clear()
        gym.registry.update(present)


@functools.cache
def ids_of(package: str) -> list[str]:
    """In a new process, because an import has its effect only once."""
    loaded = [name for name in (package, f"{package}.envs") if name in sys.modules]
    script = f"import sys; sys.path[:] = {[*map(str, sys.path)]}; "
    script += f"import {', '.join(['gymnasium', *loaded])}; print('', *gymnasium.registry)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    return result.stdout.split()


def is_bundled(layers: list[gym.Env[Any, Any]]) -> bool:
    """Whether this is a task of Gymnasium or DeepMind Control, in `gym.make`'s own wrappers.

    These follow their seed, keep nothing between episodes, and share nothing between instances.
    """
    *wrappers, env = layers
    known = type(env).__module__.startswith("gymnasium.envs.")
    known |= bool(env.spec and CONTROL_ID.fullmatch(env.spec.id))
    return known and all(type(w).__module__ == "gymnasium.wrappers.common" for w in wrappers)


def make(name: str, seed: int, kwargs: dict[str, Any], render: bool = False) -> gym.Env[Any, Any]:
    """`seed` fixes the few DeepMind Control tasks whose physics is drawn when they are made."""
    module, _, name = name.rpartition(":")
    with making(module, bool(kwargs)):
        kwargs = {**kwargs, "render_mode": "rgb_array"} if render else dict(kwargs)
        if module:
            if str(Path.cwd()) not in sys.path:
                sys.path.append(str(Path.cwd()))
            importlib.import_module(module)
        elif name not in gymnasium_ids() and canonical(name) in control_tasks():
            if not importlib.util.find_spec("dm_control"):
                raise EnvError(f"It needs dm_control: pip install --no-deps {DM_CONTROL}")
            name = f"dm_control/{name}-v0"
            kwargs["task_kwargs"] = {"random": seed, **kwargs.get("task_kwargs", {})}
            if render:
                kwargs.setdefault("render_kwargs", {"camera_id": 0, "height": 480, "width": 640})
        with warnings.catch_warnings(action="ignore"):
            if is_gymnasium_mujoco(name):
                quieten_mujoco()
            return gym.make(name, disable_env_checker=True, **kwargs)


@contextlib.contextmanager
def making(
    module: str = "", has_kwargs: bool = False, subject: str = "It cannot be made"
) -> Iterator[None]:
    """Around the making of an environment: names the place of an error and its likely cause."""
    try:
        yield
    except EnvError:
        raise
    except (Exception, SystemExit) as error:
        # Gymnasium raises a constructor's TypeError anew, without its traceback.
        wrapped = "raised from the environment creator" in str(error)
        first = error.__context__ if wrapped and error.__context__ else error
        cause = likely_cause(first, module, has_kwargs)
        raise EnvError(f"{subject}: {described(first)}. {cause}".strip()) from error


def likely_cause(error: BaseException, module: str, has_kwargs: bool) -> str:
    unregistered = isinstance(error, gym.error.UnregisteredEnv)
    if OLD_API_SIGNS.search(str(error)) or (unregistered and "gym" in sys.modules):
        return OLD_API
    if isinstance(error, ModuleNotFoundError) and error.name:
        if f"{module}.".startswith(f"{error.name}."):
            return f"Is {module} importable from this folder?"
        return f"Install the package that has {error.name}."
    doubtful = not unregistered and (has_kwargs or "argument" in str(error))
    return f"{mujoco_mismatch(error)} {'Check env_kwargs.' * doubtful}".strip()
