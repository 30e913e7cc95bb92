"""Runs a user's agent file as it was read, and notes what it is made of."""

import hashlib
import sys
import traceback
import types
from pathlib import Path

from ..config.upgrades import CHANGELOG
from ..errors import ZooError
from . import origins, pinning
from .sources import AGENT_FILE, Code


def executed(path: Path) -> tuple[types.ModuleType, Code]:
    if not path.is_file() and not pinning.held(str(path)):
        hint = " If + is to join parts, check the names before it." * ("+" in path.name)
        raise ZooError(f"There is no agent file {path}.{hint}")
    code = origins.of_file(path)
    module = types.ModuleType(f"zoo_agent_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        with pinning.pinned(code):
            pinning.Loader(module.__name__, code.sources[AGENT_FILE]).exec_module(module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        moved = isinstance(error, ImportError) and (error.name or "").startswith("zoo.")
        hint = f". It may have moved. {CHANGELOG}" if moved else ""
        raise ZooError(f"{path}{where}: {type(error).__name__}: {error}{hint}") from error
    return module, origins.completed(code)
