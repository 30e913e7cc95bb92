"""REDQ (Chen et al., 2021): many critics, and the minimum of a random pair in each target."""

from dataclasses import dataclass
from typing import Literal

import torch

from .core.settings import Count, Positive
from .modern import ModernSAC
from .nets.modes import Plan
from .nets.network import Network
from .nets.residual import dense_layers, with_variance


class REDQ(ModernSAC):
    @dataclass(frozen=True, kw_only=True)
    class Settings(ModernSAC.Settings):
        critics: Count = 10
        target_critics: Count | None = 2
        actor_value: Literal["min", "mean"] = "mean"
        actor_delay: Count = 20
        adam_eps: Positive = 1e-8

    def layout(self, plan: Plan, generator: torch.Generator) -> Network:
        network = super().layout(plan, generator)
        for layer in dense_layers(network):  # Glorot's
            with_variance(layer, 2 / sum(layer.weight.shape[-2:]))
        return network.redraw(generator)
