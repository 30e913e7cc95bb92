"""Tells a user what an attached method does to their model."""

from collections.abc import Iterator

from ..cbp import ContinualBackprop
from ..method import Method
from ..nets.traced import Traced
from ..redo import ReDo
from .part import Part

MIXED = "so recycling even a dormant one changes the outputs"


def overrides(method: Method, *hooks: str) -> bool:
    return any(getattr(type(method), hook) is not getattr(Method, hook) for hook in hooks)


def summary(method: Method, part: Part, network: Traced) -> Iterator[str]:
    """When it acts, which layers it treats, and which it leaves and why."""
    when = "at each step"
    if schedule := method.schedule:
        when = f"after step {schedule[0]:,}" if method.once else f"every {schedule.step:,} steps"
    if overrides(method, "treats"):
        treated = method.treats(part)
        names = (layer.name for layer in network.views if layer in treated)
        yield f"{method.name}, {when}, treats {network.listed(names)}"
        reason = "" if treated == network.groups else "not among those that the method is for"
        yield from (f"  leaves {line}" for line in network.reasons(treated, reason))
        mixed = [x.name for x in network.views if x.mixed and x in treated]
        if mixed and isinstance(method, ReDo | ContinualBackprop):
            yield f"  note: a norm mixes the units of {network.listed(mixed)}, {MIXED}"
    else:
        count = len(part.optimizer.parameters)
        yield f"{method.name}, {when}, treats {count} of {len([*network.parameters()])} parameters"
    yield from (f"  note: {note}" for note in method.notes())
