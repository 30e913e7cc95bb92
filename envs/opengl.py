"""Chooses MuJoCo's OpenGL backend, which is fixed once MuJoCo is imported."""

import contextlib
import logging
import os
import subprocess
import sys
import warnings

from . import EnvError

PROBE = "import mujoco; c = mujoco.GLContext(8, 8); c.make_current(); c.free()"


def import_simulators() -> None:
    """Import MuJoCo and register dm_control's tasks, quietly where there is no display."""
    headless = sys.platform == "linux" and not {"DISPLAY", "MUJOCO_GL"} & set(os.environ)
    if headless:
        os.environ["MUJOCO_GL"] = "disable"
    try:
        # Without labmaze, Shimmy prints that it leaves out the mazes, which need images anyway.
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
            import shimmy  # noqa: F401
    finally:
        if headless:
            del os.environ["MUJOCO_GL"]
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="dm_control")
    quieten_mujoco()


def quieten_mujoco() -> None:
    """MuJoCo calls parts of dm_control's and Gymnasium's own models deprecated."""
    import mujoco

    logger = logging.getLogger("absl")  # where dm_control sends its warnings
    logger.addFilter(is_no_deprecation)
    mujoco.set_mju_user_warning(logger.warning)


def is_no_deprecation(record: logging.LogRecord) -> bool:
    return "is deprecated" not in record.getMessage()


def require_opengl(purpose: str) -> None:
    """Select a backend that works here. Each is tried in another process, where it may crash."""
    probe = [sys.executable, "-P", "-c", PROBE]  # -P imports nothing from the working directory
    chosen = os.environ.get("MUJOCO_GL")
    if "mujoco" in sys.modules and not chosen:
        raise EnvError(
            f"{purpose} needs OpenGL, and this process has loaded MuJoCo without it. Use the `zoo` "
            "command, or set MUJOCO_GL to egl or osmesa before Python starts."
        )
    for backend in [chosen] if chosen else ["egl", "osmesa", "glfw"]:
        environment = {**os.environ, "MUJOCO_GL": backend}
        trial = subprocess.run(probe, env=environment, capture_output=True)
        if trial.returncode == 0:
            os.environ["MUJOCO_GL"] = backend
            return
    raise EnvError(
        f"{purpose} needs OpenGL, and {f'MUJOCO_GL={chosen} fails' if chosen else 'there is none'}."
        " Install OSMesa (Debian and Ubuntu: apt install libosmesa6) or an EGL driver, and leave"
        " MUJOCO_GL unset."
    )
