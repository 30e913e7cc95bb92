"""L2 Init (Kumar et al., 2023): each loss gains strength · ‖θ − θ₀‖²."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .core.part import Part
from .core.settings import NonNegative, setting
from .method import Method


class L2Init(Method):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Method.Settings):
        strength: NonNegative = setting(1e-4, "λ, the penalty's weight")

    settings: Settings

    def penalty(self, part: Part) -> Tensor:
        trained = part.optimizer.parameters.items()
        total = torch.stack([self.distance(part, name, weight) for name, weight in trained]).sum()
        return total.mul(self.tensor_settings.strength.to(total))

    def distance(self, part: Part, name: str, weight: Tensor) -> Tensor:
        return (weight - part.initial.get_parameter(name)).square().sum()
