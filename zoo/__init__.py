"""Plasticity Zoo: methods that keep networks learning, in SAC or in your own model.

run = zoo.train("r3-init", "walker-run", steps=50_000, seed=0)
methods = zoo.attach(model, optimizer, "redo+l2-init", period=1000)
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from .errors import Interrupted, ZooError

if TYPE_CHECKING:
    from .api import (
        bench,
        curves,
        evaluate,
        load,
        report,
        resume,
        sweep,
        train,
        train_continual,
        tune,
    )
    from .attaching import attach

__all__ = [
    "Interrupted",
    "ZooError",
    "attach",
    "bench",
    "curves",
    "evaluate",
    "load",
    "report",
    "resume",
    "sweep",
    "train",
    "train_continual",
    "tune",
]

# Python started in a clone finds this folder first, and the subpackages in the installed copy.
__path__ = pkgutil.extend_path(__path__, __name__)


def __getattr__(name: str) -> Any:
    """Import on first use, so that `zoo --help` does not wait for PyTorch."""
    if name in ("agents", "envs"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in __all__:
        home = "attaching" if name == "attach" else "api"
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module 'zoo' has no attribute {name!r}")
