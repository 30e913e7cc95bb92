"""The options of a report."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from ..config.checking import checked, keys
from ..errors import ZooError, unknown

AXES = {"updates": "updates", "time": "seconds"}  # their columns


def check_colour(colour: str) -> None:
    from matplotlib.colors import is_color_like

    if not is_color_like(colour):
        raise ZooError(f"{colour!r} is no colour. Write a name such as teal, or '#0072B2'.")


@dataclass(frozen=True, kw_only=True)
class Look:
    labels: dict[str, str] = field(default_factory=dict)  # The others take old or new ones.
    order: list[str] = field(default_factory=list)
    colors: dict[str, str] = field(default_factory=dict)
    baseline: str | None = None
    band: Literal["sd", "se", "ci", "range", "none"] = "sd"
    measure: str = "return"
    x: Literal["steps", "updates", "time"] = "steps"
    # For other programs' files that do not say these
    agent: str | None = None
    agents: dict[Path, str] = field(default_factory=dict)  # by a file, or by a folder above it
    env: str | None = None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        for key in values.keys() - keys(cls):
            raise unknown("option of a report", key, keys(cls), f"It has {', '.join(keys(cls))}.")
        look = checked(cls, values)
        for colour in look.colors.values():
            check_colour(colour)
        return look

    @property
    def named(self) -> list[str]:
        """All labels that these options speak of."""
        return [*self.labels, *self.order, *self.colors, *filter(None, [self.baseline])]

    def place(self, label: str) -> int:
        """Those that `order` leaves out come last."""
        return self.order.index(label) if label in self.order else len(self.order)

    def renamed(self, known: list[str]) -> Self:
        """With the new labels everywhere. One that is not among the `known` is refused."""
        new = {label: self.labels.get(label, label) for label in known}
        names = {name: name for name in new.values()} | new
        for label in self.named:
            if label not in names:
                raise unknown("label", label, names, f"The labels are: {'; '.join(known)}")
        return dataclasses.replace(
            self,
            order=[names[label] for label in self.order],
            colors={names[label]: colour for label, colour in self.colors.items()},
            baseline=self.baseline and names[self.baseline],
        )

    def agent_of(self, path: Path, said: str | None = None) -> str | None:
        own = (x for p, x in self.agents.items() if path.resolve().is_relative_to(p.resolve()))
        return next(own, said or self.agent)
