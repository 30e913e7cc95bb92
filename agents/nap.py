"""Normalize-and-Project (Lyle et al., 2024): hidden layers keep their initial norm.

Before a layer norm, the size of the weights does not change the outputs, but their growth lowers
the effective learning rate. The bias counts as one more column of the weights.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .core.adam import flush
from .core.part import Part
from .core.settings import Share, setting
from .method import Method
from .nets.network import Layer

NEEDS_NORM = "nap needs networks that were made with layer_norm: true"


def size(layer: Layer) -> Tensor:
    """The Frobenius norm of the weights with the bias, (*stack)."""
    axis = len(layer.stack)
    squares = [x.float().square().sum([*range(axis, x.ndim)]) for x in layer.linear_parameters]
    return sum(squares[1:], squares[0]).sqrt()


class NaP(Method):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Method.Settings):
        layer_norm: bool = True  # the learner's own setting, with another default
        norm_decay: Share = setting(1e-4, "pulls the norm's scale to 1 and its shift to 0")

        def __post_init__(self) -> None:
            if not self.layer_norm:
                raise ValueError(NEEDS_NORM)

    settings: Settings

    def setup(self) -> None:
        for part in self.chosen:
            if not (part.network.architecture or self.treats(part)[0].norm_parameters):
                raise ValueError(NEEDS_NORM)
        self.sizes = {
            part.name: [size(part.network.twin(x, part.initial)) for x in self.treats(part)]
            for part in self.chosen
        }

    def treats(self, part: Part) -> list[Layer]:
        return [layer for layer in part.network.changeable if layer.hidden]

    def after_step(self, part: Part) -> None:
        for layer, initial in zip(self.treats(part), self.sizes[part.name], strict=True):
            now = size(layer)
            factor = torch.where(initial * now > 0, initial / now, 1)  # A layer may start at zero.
            for x in layer.linear_parameters:
                x.mul_(factor.view(*layer.stack, *[1] * (x.ndim - factor.ndim)))
            for x, rest in layer.norm_parameters:
                x.copy_(flush(x + self.tensor_settings.norm_decay * (rest - x)))

    def notes(self) -> list[str]:
        found = []
        for part in self.chosen:
            if part.network.architecture and (names := part.network.unnormalized()):
                found.append(
                    f"nap adds no norm to your model, and none follows {names}. It holds these "
                    "at their initial size too, which limits what they can compute."
                )
        return sorted(set(found))
