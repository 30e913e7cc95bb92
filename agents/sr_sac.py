"""SR-SAC (D'Oro et al., 2023): start the networks again from nothing, and keep the buffer.

As one file: `zoo export sr-sac -o sr_sac.py`.
"""

import math
from dataclasses import dataclass

import torch

from .bounds import Count
from .learner import Part, Report
from .method import Periodic


def reset_layers(part: Part, count: int, generator: torch.Generator) -> None:
    """Draw the last `count` layers anew, copy them to the target, and clear their Adam state."""
    layers = part.network.layers
    for layer in layers[-count:]:
        layer.redraw(generator)
        part.optimizer.forget(layer.parameters())
    for index in range(-count, 0):
        part.copy_to_target(index)


class SRSAC(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        period: Count = 2_560_000

    settings: Settings

    def reset(self, part: Part) -> Report | None:
        reset_layers(part, len(part.network.layers), self.reset_generator)
        if part.name == "actor":  # The temperature belongs to the policy.
            self.log_temperature.fill_(math.log(self.settings.initial_temperature))
            self.temperature_optimizer.forget([self.log_temperature])
        return None
