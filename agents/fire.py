"""FIRE (Han et al., 2026): move each weight matrix toward the nearest orthogonal one.

X = W / ‖W‖,    X ← 1.5 X − 0.5 X Xᵀ X  (repeated),    W = √(outputs / inputs) · X
"""

import math
from dataclasses import dataclass

from torch import Tensor

from .core.part import Part
from .core.settings import Count, setting
from .method import Periodic
from .nets.network import Layer


def newton_schulz(x: Tensor, iterations: int) -> Tensor:
    """For (..., rows, columns). The singular vectors stay, and the values rise toward 1."""
    if x.shape[-2] > x.shape[-1]:  # X Xᵀ is then the smaller product.
        return newton_schulz(x.mT, iterations).mT
    x = x / x.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-30)
    for _ in range(iterations):
        x = 1.5 * x - 0.5 * x @ x.mT @ x
    return x


class FIRE(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        period: Count = 2_560_000
        iterations: Count = setting(10, "steps of the Newton-Schulz iteration")

    settings: Settings

    def treats(self, part: Part) -> list[Layer]:
        return part.network.changeable

    def reset(self, part: Part) -> None:
        for layer in self.treats(part):
            # A convolution has one matrix for each place in its kernel.
            shape = layer.weight.shape[: len(layer.stack) + 2]
            matrices = layer.weight.double().reshape(*shape, -1).movedim(-1, 0)
            gain = math.sqrt(shape[-2] / shape[-1]) / len(matrices)
            new = gain * newton_schulz(matrices, self.settings.iterations)
            layer.weight.copy_(new.movedim(0, -1).reshape(layer.weight.shape))
        part.optimizer.forget(part.network.parameters())
        if part.target is not None:
            part.target.load_state_dict(part.network.state_dict())
        self.learner.restarted(part)
