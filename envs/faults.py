"""Says where a simulator failed, and what the likely cause is."""

import contextlib
import importlib.metadata
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType

from . import EnvError

OLD_API = (
    "It seems to be written for the old `gym` API. In Gymnasium's, the class extends gymnasium.Env "
    "and is registered by gymnasium.register, reset(seed=None, options=None) gives (observation, "
    "info), and step gives (observation, reward, terminated, truncated, info). Change it, or wrap "
    "it in shimmy.GymV21CompatibilityV0."
)
OLD_API_SIGNS = re.compile(
    r"reset\(\) got an unexpected keyword argument '(seed|options)'|\(expected 5, got 4\)"
    r"|must inherit from the gymnasium.Env|[Nn]o module named 'gym'|Gym is incompatible"
)
MUJOCO_ROUTE = 'See "Packages that need MuJoCo 3" in docs/environments.md.'
# The frames of these only pass a call on.
GO_BETWEENS = re.compile(r"(zoo|gymnasium\.(core|wrappers|envs\.registration))\b")


class OldApi(EnvError):
    """The environment speaks the API of `gym`, which Gymnasium replaced."""


def frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """The calls that led to an error, innermost last, without Python's own and the go-betweens."""
    return [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if package_of(frame) not in sys.stdlib_module_names
        if not GO_BETWEENS.match(frame.f_globals.get("__name__", ""))
    ]


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def described(error: BaseException) -> str:
    """The error with the place that raised it and, if that is a library, the user's last line."""
    text = str(error).partition(" was raised from the environment creator")[0].strip()
    calls = frames(error)
    own = [call for call in calls if "site-packages" not in call[0].f_code.co_filename]
    places = [f"{f.f_code.co_filename}, line {n}" for f, n in dict.fromkeys(calls[-1:] + own[-1:])]
    where = f" (at {', called from '.join(places)})" if places else ""
    return f"{type(error).__name__}{f': {text}' if text else ''}{where}"


def uses_mujoco(frame: FrameType) -> bool:
    """Gymnasium's own tasks and MuJoCo's bindings work with any release."""
    package = package_of(frame)
    uses = "mujoco" in frame.f_globals or package == "dm_control"
    return uses and package not in ("gymnasium", "mujoco")


def mujoco_mismatch(error: BaseException) -> str:
    """Packages built on MuJoCo fail with errors like these on a release that they do not know."""
    if isinstance(error, OSError) and "libmujoco" in str(error):
        return f"The likely cause: files of two releases of MuJoCo are mixed. {MUJOCO_ROUTE}"
    typical = isinstance(error, AssertionError | AttributeError | ImportError | TypeError)
    typical |= isinstance(error, ValueError) and bool(re.search("XML|[Ss]chema", str(error)))
    if not typical or re.search("__init__.*argument|No module named", str(error)):
        return ""
    users = [package_of(frame) for frame, _ in frames(error) if uses_mujoco(frame)]
    installed = importlib.metadata.packages_distributions() if users else {}
    if suspects := [package for package in users if package in installed]:
        return (
            f"The likely cause: {suspects[-1]} needs another release of MuJoCo than the installed "
            f"{importlib.metadata.version('mujoco')}. {MUJOCO_ROUTE}"
        )
    return ""


@contextlib.contextmanager
def simulator_faults() -> Iterator[None]:
    """An environment that calls sys.exit has failed too, whatever status it gives."""
    try:
        yield
    except (Exception, SystemExit) as error:
        fault = f"The environment raised {described(error)}."
        if OLD_API_SIGNS.search(str(error)):
            raise OldApi(f"{fault} {OLD_API}") from error
        raise EnvError(f"{fault} {mujoco_mismatch(error)}".strip()) from error
