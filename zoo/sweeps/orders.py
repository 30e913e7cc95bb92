"""A run as data that another process or machine can carry out."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..config.assembly import from_flat
from ..config.memory import Need
from ..errors import explained
from ..store import folder
from ..store.stored import StoredRun
from ..training import launch
from ..training.progress import Progress
from ..training.signals import Signals
from ..usercode.pinning import check_unpinnable, pinned
from ..usercode.sources import Code


@dataclasses.dataclass(frozen=True)
class Order:
    """A run to bring to its end, as data that can go to another process or machine."""

    values: dict[str, Any]
    folder: Path
    label: str
    source: StoredRun | None = None
    resumes: bool = False  # whether a run that is already in the folder is this one
    # The user's code as its settings were made from it. The run imports this, not the files.
    codes: tuple[Code, ...] = ()
    need: Need = dataclasses.field(default_factory=Need)
    quiet: bool = False
    alone: bool = False  # whether its environment allows one instance in a process


def turns(order: Order, signals: Signals) -> Iterator[None]:
    progress = Progress(order.quiet, order.label)
    with explained(), pinned(*order.codes) as pin:
        check_unpinnable(*order.codes)
        config = from_flat(order.values)
        if order.resumes and (order.folder / folder.CONFIG).exists():
            own_agent = config.agent if config.recipe.files else None
            own_env = config.task if ":" in config.task else None
            moved: dict[str, Any]
            moved = {
                key: order.values[key] for key in ("device", "data", "steps") if key in order.values
            }
            opened = launch.resumed(order.folder, moved, progress, own_agent, own_env)
        else:
            opened = launch.started(config, order.folder, progress, order.source)
        with opened as job:
            job.signals = signals
            yield from pin.taking_turns(job.turns())
