"""Spectral regularisation (Lewandowski et al., 2025): keep the largest singular values near 1.

Each loss gains strength · Σ [(σ₁(W)² − 1)² + ‖b‖⁴]. σ₁² is ‖Wᵀ u‖², and one power iteration after
each step keeps u near the first left singular vector.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .core.adam import flush
from .core.part import Part
from .core.settings import NonNegative, setting
from .method import Method
from .nets.network import Layer

FIRST_ITERATIONS = 20


def image(layer: Layer, u: Tensor) -> Tensor:
    """Wᵀ u, (*stack, 1, inputs), for u of (*stack, units, 1). A sum fuses, and a product not."""
    return (layer.matrix * u).sum(-2, keepdim=True)


def power_iteration(layer: Layer, u: Tensor) -> None:
    new = (layer.matrix * image(layer, u)).sum(-1, keepdim=True)
    length = new.norm(dim=-2, keepdim=True)
    u.copy_(torch.where(length > 0, flush(new / length), u))  # A u of zero would stay zero.


class Spectral(Method):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Method.Settings):
        strength: NonNegative = setting(1e-4, "λ, the penalty's weight")

    settings: Settings

    def setup(self) -> None:
        self.vectors = {p.name: [self.first_vector(x) for x in self.treats(p)] for p in self.chosen}

    @torch.no_grad()
    def first_vector(self, layer: Layer) -> Tensor:
        u: Tensor = torch.randn(*layer.stack, layer.units, 1, generator=self.reset_generator)
        u = (u / u.norm(dim=-2, keepdim=True)).to(layer.weight.device)
        for _ in range(FIRST_ITERATIONS):
            power_iteration(layer, u)
        return u

    def treats(self, part: Part) -> list[Layer]:
        return part.network.changeable

    def penalty(self, part: Part) -> Tensor:
        terms = []
        for layer, u in zip(self.treats(part), self.vectors[part.name], strict=True):
            terms.append(image(layer, u).square().sum((-2, -1)) - 1)
            terms += [bias.square().sum(-1) for bias in layer.linear_parameters[1:]]
        total = torch.stack(terms).square().sum()
        return total.mul(self.tensor_settings.strength.to(total))

    def after_step(self, part: Part) -> None:
        for layer, u in zip(self.treats(part), self.vectors[part.name], strict=True):
            power_iteration(layer, u)
