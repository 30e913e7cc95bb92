"""Weight clipping (Elsayed et al., 2024): after each step, weights and biases stay in ± κ s.

For initial weights that are uniform in ± 1 / √inputs, s is that bound. For larger ones, such as
SAC's, it is the bound of the uniform distribution with their spread.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .core.part import Part
from .core.settings import Positive, setting
from .method import Method
from .nets.network import Layer


def initial_bound(layer: Layer) -> Tensor:
    """s, (*stack)."""
    w = layer.matrix.float()
    spread = (3 * w.square().mean((-2, -1))).sqrt()
    return torch.minimum(spread, w.abs().amax((-2, -1))).clamp(min=1 / math.sqrt(w.shape[-1]))


class WeightClip(Method):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Method.Settings):
        kappa: Positive = setting(3.0, "κ, the bound as a multiple of the initial weights' bound")

    settings: Settings

    def setup(self) -> None:
        self.bounds = {
            p.name: [initial_bound(p.network.twin(x, p.initial)) for x in self.treats(p)]
            for p in self.chosen
        }

    def treats(self, part: Part) -> list[Layer]:
        return part.network.changeable

    def limits(self, part: Part) -> list[tuple[Tensor, Tensor]]:
        """Each parameter, with its κ s."""
        kappa = self.tensor_settings.kappa
        return [
            (x, (kappa * s).to(x).view(*layer.stack, *[1] * (x.ndim - s.ndim)))
            for layer, s in zip(self.treats(part), self.bounds[part.name], strict=True)
            for x in layer.linear_parameters
        ]

    def after_step(self, part: Part) -> None:
        for x, limit in self.limits(part):
            x.clamp_(-limit, limit)

    def notes(self) -> list[str]:
        cut = sum(int((x.abs() > limit).sum()) for p in self.chosen for x, limit in self.limits(p))
        note = f"weight-clip cuts {cut:,} weights at its first step. A larger kappa cuts fewer."
        return [note] if cut else []
