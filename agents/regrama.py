"""ReGraMa (Liu et al., 2025): ReDo, for the units that get next to no gradient.

A unit's score is the mean |gradient| of its incoming weights, over its layer's mean of those.
"""

from dataclasses import dataclass

import torch

from .core.part import Part
from .core.recycle import recycle
from .core.settings import Count, NonNegative, Report, setting
from .method import Periodic
from .nets.network import Layer, gradient_scores


class ReGraMa(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        period: Count = 1_000
        threshold: NonNegative = setting(0.01, "the highest score of a unit that is recycled")
        reset_batch_size: Count = setting(256, "samples for the gradient")

    settings: Settings

    def treats(self, part: Part) -> list[Layer]:
        return part.network.groups

    def reset(self, part: Part) -> Report:
        s, layers = self.settings, self.treats(part)
        with torch.enable_grad():
            loss = self.probe(part, s.reset_batch_size).loss()
            gradients = torch.autograd.grad(loss, [x.weight for x in layers], allow_unused=True)
        masks = {
            layer: gradient_scores(gradient, layer.stack) <= s.threshold
            for layer, gradient in zip(layers, gradients, strict=True)
            if gradient is not None  # A loss says nothing about a layer that it does not use.
        }
        return {"recycled": recycle(part, masks, self.reset_generator)}
