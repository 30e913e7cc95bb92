"""SimbaV2 (Lee et al., 2025): SimBa with its features and its weights' rows on the unit sphere.

`hidden_layers` counts the blocks. With n(x) = x / ‖x‖, each is

    u = n(W₂ ReLU(g · W₁ x)),    x ← n(x + α · (u − x))
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .core.part import Part
from .core.settings import Count, NetworkSettings, Positive
from .modern import ModernSAC
from .nets.dense import Dense
from .nets.modes import Plan
from .nets.network import Network
from .nets.residual import Block, as_head, dense_layers, residual

SHIFT = 3.0  # is appended to the input, so that its size can be read from its direction


def unit(x: Tensor) -> Tensor:
    return x * x.square().sum(-1, keepdim=True).clamp(min=1e-16).rsqrt()


class Spherical(Dense):
    """Its rows have norm 1."""

    gains = (1.0,)

    @torch.no_grad()
    def redraw(self, generator: torch.Generator) -> None:
        super().redraw(generator)
        self.weight.copy_(unit(self.weight))

    def fresh_rows(self, count: int, generator: torch.Generator) -> Tensor:
        return unit(super().fresh_rows(count, generator))


class Gained(Spherical):
    """It has a gain for each unit in the place of a bias. The gain starts at `start`, and is stored
    at `stored`, which decides how fast Adam moves it."""

    def __init__(
        self,
        inputs: int,
        units: int,
        s: NetworkSettings | None,
        stack: tuple[int, ...],
        start: float,
        stored: float | None = None,
    ) -> None:
        super().__init__(inputs, units, s, stack)
        self.bias.requires_grad_(False)
        self.stored, self.ratio = stored or start, start / (stored or start)
        self.gain = nn.Parameter(torch.zeros(*stack, units))

    def gained(self, x: Tensor) -> Tensor:
        return x * self.spread(self.ratio * self.gain)

    @torch.no_grad()
    def redraw(self, generator: torch.Generator) -> None:
        super().redraw(generator)
        self.gain.fill_(self.stored)

    def fresh_units(self, count: int, generator: torch.Generator) -> list[tuple[Tensor, Tensor]]:
        return [*super().fresh_units(count, generator), (self.gain, torch.full((1,), self.stored))]


class Scaled(Gained):
    def affine(self, x: Tensor) -> Tensor:
        return self.gained(super().affine(x))


class Embedding(Scaled):
    def patches(self, inputs: Tensor) -> Tensor:
        return unit(F.pad(inputs, (0, 1), value=SHIFT))

    def forward(self, x: Tensor, rest: Tensor | None = None) -> Tensor:
        return unit(self.affine(self.patches(x if rest is None else torch.cat([x, rest], -1))))


class Interpolation(Block):
    outer: Gained  # Its gain is α.

    def forward(self, x: Tensor) -> Tensor:
        return unit(x + self.outer.gained(unit(self.outer(self.inner(x) + 1e-8)) - x))


class Heads(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([head(x) for head in self], -1)


class SimbaV2(ModernSAC):
    @dataclass(frozen=True, kw_only=True)
    class Settings(ModernSAC.Settings):
        hidden_units: Count = 512
        actor_units: Count | None = 128
        actor_layers: Count | None = 1
        critic_output: Literal["scalar", "categorical", "quantile"] = "categorical"
        normalize_observations: bool = True
        scale_rewards: bool = True
        learning_rate: Positive = 1e-4
        adam_eps: Positive = 1e-8
        initial_temperature: Positive = 0.01

    drops = False

    def descend(self, part: Part, loss: Tensor) -> None:
        super().descend(part, loss)
        with torch.no_grad():
            for layer in dense_layers(part.network):
                if layer.weight.requires_grad:
                    layer.weight.copy_(unit(layer.weight))

    def build(self, observation_size: int, action_size: int, generator: torch.Generator) -> None:
        if self.architecture:
            raise ValueError("simba-v2 needs its own networks")
        super().build(observation_size, action_size, generator)

    def layout(self, plan: Plan, generator: torch.Generator) -> Network:
        s, stack, width = plan.s, plan.stack, plan.s.hidden_units
        modules: list[nn.Module] = [
            Embedding(plan.inputs + 1, width, None, stack, (2 / width) ** 0.5)
        ]
        for _ in range(s.hidden_layers):
            inner = Scaled(width, 4 * width, s, stack, (2 / (4 * width)) ** 0.5)
            outer = Gained(
                inner.outputs, width, None, stack, 1 / (s.hidden_layers + 1), width**-0.5
            )
            modules.append(Interpolation(inner, outer))
        heads = Heads()
        for _ in plan.gains:
            last = as_head(Spherical(width, plan.outputs // len(plan.gains), None, stack), 1)
            heads.append(nn.Sequential(Scaled(width, width, None, stack, 1.0), last))
        return residual([*modules, heads], s, generator)
