"""Tells a user what an attached method does to their model."""

from collections.abc import Iterator

from ..method import Method
from ..nets.traced import Traced
from .part import Part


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
    else:
        count = len(part.optimizer.parameters)
        yield f"{method.name}, {when}, treats {count} of {len([*network.parameters()])} parameters"
    yield from (f"  note: {note}" for note in method.notes())
