"""SimBa (Lee et al., 2025): normalised observations, and residual blocks with a norm first.

`hidden_layers` counts the blocks. Each is x + W₂ ReLU(W₁ norm(x)), and four times as wide inside.
"""

from dataclasses import dataclass

import torch
from torch import nn

from .core.settings import Count, NonNegative, Positive
from .modern import ModernSAC
from .nets.dense import Dense
from .nets.modes import Plan, PreNormed
from .nets.network import Network
from .nets.residual import Block, as_head, residual, with_gains, with_variance


class SimBa(ModernSAC):
    @dataclass(frozen=True, kw_only=True)
    class Settings(ModernSAC.Settings):
        hidden_units: Count = 512
        actor_units: Count | None = 128
        actor_layers: Count | None = 1
        normalize_observations: bool = True
        learning_rate: Positive = 1e-4
        weight_decay: NonNegative = 1e-2
        adam_eps: Positive = 1e-8
        initial_temperature: Positive = 0.01

    drops = False

    def layout(self, plan: Plan, generator: torch.Generator) -> Network:
        s, stack, width = plan.s, plan.stack, plan.s.hidden_units
        modules: list[nn.Module] = [with_gains(Dense(plan.inputs, width, None, stack), 1)]
        for _ in range(s.hidden_layers):  # with He's variance
            inner = with_variance(PreNormed(width, 4 * width, s, stack), 2 / width)
            outer = with_variance(Dense(inner.outputs, width, None, stack), 2 / inner.outputs)
            modules.append(Block(inner, outer))
        head = as_head(PreNormed(width, plan.outputs, None, stack), *[1] * len(plan.gains))
        return residual([*modules, head], s, generator)
