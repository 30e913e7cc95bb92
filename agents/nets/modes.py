"""Layers with a norm on their inputs, or with dropout. Only an update is in training mode."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..core.adam import flush
from ..core.settings import NetworkSettings
from .dense import Dense, hidden_stack, initialized
from .network import Network


class Plan(NamedTuple):
    """A network from (batch, inputs) to (*stack, batch, outputs)."""

    inputs: int
    outputs: int
    s: NetworkSettings
    stack: tuple[int, ...]
    gains: tuple[float, ...]  # SAC's, one for each head


@contextlib.contextmanager
def mode(network: Network, training: bool) -> Iterator[None]:
    before = network.training
    network.train(training)
    try:
        yield
    finally:
        network.train(before)


class Dropping(Dense):
    """Dropout before the norm. A unit is dropped for a sample where the sum of their two uniform
    numbers, modulo 1, is under `rate`. So each sample's units are dropped independently, from far
    fewer random numbers than one for each pair."""

    rate: float
    depth: int
    noise: Tensor  # (*stack, units + batch)

    def affine(self, x: Tensor) -> Tensor:
        x = super().affine(x)
        if not self.training:
            return x
        sums = self.noise[..., self.units :, None] + self.noise[..., None, : self.units]
        return x * (sums.frac() >= self.rate) / (1 - self.rate)

    def affine_in_pieces(self, x: Tensor, rest: Tensor) -> Tensor:
        return self.affine(torch.cat([x, rest], -1))


def dropping(plan: Plan, rate: float, batch_size: int, generator: torch.Generator) -> Network:
    hidden = hidden_stack(plan.inputs, plan.s, plan.stack, Dropping)
    for depth, layer in enumerate(cast(list[Dropping], hidden)):
        layer.rate, layer.depth = rate, depth
        noise = torch.zeros(*plan.stack, layer.units + batch_size)
        layer.register_buffer("noise", noise, persistent=False)
    head = Dense(hidden[-1].outputs, plan.outputs, None, plan.stack)
    return initialized([*hidden, head], plan.s, generator).eval()


class PreNormed(Dense):
    """A layer norm, and then the dense layer."""

    def __init__(
        self, inputs: int, units: int, s: NetworkSettings | None, stack: tuple[int, ...] = ()
    ) -> None:
        super().__init__(inputs, units, s, stack)
        self.input_scale = nn.Parameter(torch.ones(*stack, inputs))
        self.input_shift = nn.Parameter(torch.zeros(*stack, inputs))

    def standardized(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], eps=1e-6)

    def patches(self, inputs: Tensor) -> Tensor:
        scale, shift = self.spread(self.input_scale), self.spread(self.input_shift)
        return self.standardized(inputs) * scale + shift

    def forward(self, x: Tensor, rest: Tensor | None = None) -> Tensor:
        return super().forward(self.patches(x if rest is None else torch.cat([x, rest], -1)))

    @property
    def norm_parameters(self) -> list[tuple[Tensor, float]]:
        return [*super().norm_parameters, (self.input_scale, 1), (self.input_shift, 0)]

    @torch.no_grad()
    def redraw(self, generator: torch.Generator) -> None:
        super().redraw(generator)
        self.input_scale.fill_(1)
        self.input_shift.zero_()


class Renormed(PreNormed):
    """Batch renormalisation (Ioffe, 2017), and then the dense layer.

    Gradients pass through the batch's statistics, while the values follow the running ones, as far
    as the limits on r and d allow. For its first `WARM_UP` batches it is plain batch norm.
    """

    WARM_UP, MOMENTUM, EPS = 100_000, 0.99, 1e-3
    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(
        self, inputs: int, units: int, s: NetworkSettings | None, stack: tuple[int, ...] = ()
    ) -> None:
        super().__init__(inputs, units, s, stack)
        self.register_buffer("mean", torch.zeros(*stack, inputs))
        self.register_buffer("variance", torch.ones(*stack, inputs))
        self.register_buffer("batches", torch.zeros((), dtype=torch.long))

    def standardized(self, x: Tensor) -> Tensor:
        centre, width = self.spread(self.mean), self.spread(self.variance + self.EPS).sqrt()
        if not self.training:
            return (x - centre) / width
        variance, mean = torch.var_mean(x, -2, correction=0, keepdim=True)
        deviation = (variance + self.EPS).sqrt()
        with torch.no_grad():
            warm = self.batches >= self.WARM_UP
            r = torch.where(warm, (deviation / width).clamp(1 / 3, 3), 1)
            d = torch.where(warm, ((mean - centre) / width).clamp(-5, 5), 0)
            for running, now in (self.mean, mean), (self.variance, variance):
                running.copy_(flush(running + (1 - self.MOMENTUM) * (now[..., 0, :] - running)))
            self.batches.add_(1)
        return (x - mean) / deviation * r + d

    @torch.no_grad()
    def redraw(self, generator: torch.Generator) -> None:
        super().redraw(generator)
        self.mean.zero_()
        self.variance.fill_(1)
        self.batches.zero_()
