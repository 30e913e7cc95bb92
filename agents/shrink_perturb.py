"""Shrink and perturb (Ash and Adams, 2020): θ ← shrink · θ + perturb · (a fresh draw).

As one file: `zoo export shrink-perturb -o shrink_perturb.py`.
"""

from dataclasses import dataclass

from .bounds import NonNegative, Share
from .learner import Part
from .method import Periodic


class ShrinkPerturb(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        shrink: Share = 0.8
        perturb: NonNegative = 0.2

    settings: Settings

    def reset(self, part: Part) -> None:
        fresh = part.network.fresh(self.reset_generator)
        for weight, draw in zip(part.network.parameters(), fresh.parameters(), strict=True):
            if weight.requires_grad:
                weight.mul_(self.settings.shrink).add_(draw, alpha=self.settings.perturb)
