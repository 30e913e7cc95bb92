"""Records what made a run."""

import contextlib
import datetime
import json
import platform
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from . import hardware
from .config import Config
from .folder import PROVENANCE, write_text
from .identity import Identity

PACKAGES = ("plasticity-zoo", "torch", "numpy", "gymnasium", "shimmy", "dm_control", "mujoco")


def git_commit(folder: Path) -> str | None:
    command = ["git", "describe", "--always", "--abbrev=40", "--exclude=*"]
    with contextlib.suppress(OSError):
        return (
            subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip()
            or None
        )
    return None


def write(folder: Path, config: Config, code: Identity, **origins: object) -> None:
    record = {
        "started": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        "command": shlex.join(sys.argv),
        "git_commit": git_commit(Path.cwd()),
        "device": f"{config.run.device} ({hardware.describe(config.run.device)})",
        "platform": platform.platform(),
        "versions": {
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in PACKAGES},
        },
        **code.state(),
        **origins,
    }
    write_text(folder / PROVENANCE, json.dumps(record, indent=2) + "\n")
