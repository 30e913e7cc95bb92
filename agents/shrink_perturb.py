"""Shrink and perturb (Ash and Adams, 2020): θ ← shrink · θ + perturb · (a fresh draw)."""

from dataclasses import dataclass

from .core.part import Part
from .core.settings import NonNegative, Share, setting
from .method import Periodic


class ShrinkPerturb(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        shrink: Share = setting(0.8, "the share of each weight that stays")
        perturb: NonNegative = setting(0.2, "the share of a fresh draw that is added")

    settings: Settings

    def reset(self, part: Part) -> None:
        fresh = part.network.fresh(self.reset_generator)
        for name, weight in part.optimizer.parameters.items():
            weight.mul_(self.settings.shrink)
            weight.add_(fresh.get_parameter(name), alpha=self.settings.perturb)
