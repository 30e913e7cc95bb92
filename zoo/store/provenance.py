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
from typing import Any

from ..config import hardware
from ..config.config import Config
from ..errors import ZooError
from ..usercode.identity import Identity, labels
from .folder import PROVENANCE, write_text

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
            **{name: x.version for name in PACKAGES for x in metadata.distributions(name=name)},
        },
        **code.origin(),
        **origins,
    }
    save(folder, record)


def save(folder: Path, record: dict[str, Any]) -> None:
    write_text(folder / PROVENANCE, json.dumps(record, indent=2) + "\n")


def read(folder: Path) -> dict[str, Any]:
    path = folder / PROVENANCE
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise ZooError(f"{path} is damaged ({error}). Restore it, or delete it.") from error


def note_data(folder: Path, code: Identity) -> None:
    """Add the files that were first opened during the run, and drop those that it wrote."""
    record = read(folder)
    if "data_files" in record:
        known = record["data_files"]
        own = {code.data.name(Path(path)) for path, found in code.data.found.items() if not found}
        files = {k: v for k, v in (code.data.digests() | known).items() if k not in own}
        if files != known:
            save(folder, record | {"data_files": files})


def note_resume(folder: Path, code: Identity) -> None:
    """Reports open no checkpoint, so they learn here that a run went on as another."""
    record = read(folder)
    # A run that was stored before its imports were recorded stays one with its fellow seeds.
    stale = "agent_code" in record and labels(record) != labels(code.record)
    if code.earlier or record.get("earlier") or stale:
        save(folder, record | code.origin())
