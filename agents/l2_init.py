"""L2 Init (Kumar et al., 2023): each loss gains strength · ‖θ − θ₀‖².

As one file: `zoo export l2-init -o l2_init.py`.
"""

from dataclasses import dataclass

from torch import Tensor

from .bounds import NonNegative
from .learner import Part
from .method import Method


class L2Init(Method):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Method.Settings):
        strength: NonNegative = 1e-4  # λ

    settings: Settings

    def descend(self, part: Part, loss: Tensor) -> None:
        if part in self.chosen:
            for name, weight in part.optimizer.parameters.items():
                loss = loss + self.tensor_settings.strength * self.distance(part, name, weight)
        super().descend(part, loss)

    def distance(self, part: Part, name: str, weight: Tensor) -> Tensor:
        return (weight - part.initial.get_parameter(name)).square().sum()
