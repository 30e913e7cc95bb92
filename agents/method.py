"""The two bases of a plasticity method: one that chooses networks, one that adds a period."""

from dataclasses import dataclass
from typing import Literal

from .bounds import Count
from .learner import Part, Report, every
from .sac import SAC


class Method(SAC):
    """A SAC whose method applies to the actor, the critics or both."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(SAC.Settings):
        networks: Literal["actor", "critic", "both"] = "both"

    settings: Settings

    @property
    def chosen(self) -> list[Part]:
        return [part for part in self.parts if self.settings.networks in (part.name, "both")]


class Periodic(Method):
    """Calls `reset` on each chosen network just before update k × period + 1."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(Method.Settings):
        period: Count = 256_000  # in updates

        def __post_init__(self) -> None:
            super().__post_init__()
            if self.period < 1:
                raise ValueError("period must be at least 1")

    settings: Settings

    @property
    def schedule(self) -> range:
        return every(self.settings.period)

    def intervene(self) -> Report:
        reports = {part.name: self.reset(part) or {} for part in self.chosen}
        return {f"{name}_{k}": v for name, report in reports.items() for k, v in report.items()}

    def reset(self, part: Part) -> Report | None:
        """Change one network in place. Gradients are off. What it returns is logged."""
        raise NotImplementedError
