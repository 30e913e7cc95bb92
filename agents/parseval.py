"""Parseval regularisation (Chung et al., 2024): keep the weight matrices orthogonal.

Each loss gains strength · Σ (64 / units)² ‖W Wᵀ − s I‖², over all layers but the outputs. s is
the mean squared singular value of the initial W.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .core.part import Part
from .core.settings import NonNegative, setting
from .method import Method
from .nets.network import Layer

WIDTH = 64  # at which `strength` applies as it is


def gram(layer: Layer) -> Tensor:
    """The smaller of W Wᵀ and Wᵀ W. Their penalties differ only by a constant."""
    w = layer.matrix
    return w @ w.mT if w.shape[-2] <= w.shape[-1] else w.mT @ w


def squared_gain(layer: Layer) -> Tensor:
    """s, (*stack, 1, 1)."""
    w = layer.matrix.float()
    return w.square().sum((-2, -1), keepdim=True) / min(w.shape[-2:])


class Parseval(Method):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Method.Settings):
        strength: NonNegative = setting(1e-3, "λ, the penalty's weight")

    settings: Settings

    def setup(self) -> None:
        self.squared_gains = {
            part.name: [squared_gain(part.network.twin(x, part.initial)) for x in self.treats(part)]
            for part in self.chosen
        }

    def treats(self, part: Part) -> list[Layer]:
        heads = part.network.heads
        return [layer for layer in part.network.changeable if layer not in heads]

    def penalty(self, part: Part) -> Tensor:
        terms = []
        for layer, s in zip(self.treats(part), self.squared_gains[part.name], strict=True):
            product = gram(layer)
            error = product - s * torch.eye(product.shape[-1], device=product.device)
            terms.append((WIDTH / layer.units) ** 2 * error.square().sum())
        total = torch.stack(terms).sum()
        return total.mul(self.tensor_settings.strength.to(total))
