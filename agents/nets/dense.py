"""Dense networks. The twin critics are one network whose parameters have a leading `stack` axis."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..adalin import AdaLin
from ..core.settings import NetworkSettings
from .activations import BASES
from .network import Layer, Network

NARROW = 32  # outputs; a product with fewer columns is faster transposed
GAINS = (math.sqrt(2),)


def fan_in_uniform(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return (2 * torch.rand(shape, generator=generator) - 1) / math.sqrt(math.prod(shape[1:]))


class Dense(Layer):
    """activation(norm(x Wᵀ + b)). Without settings, it is an output layer, which is linear."""

    bias: Tensor
    unit_axis = -1
    gains: tuple[float, ...] = GAINS  # The rows form as many heads, each an orthogonal matrix.
    like_torch = False  # whether the weights start as PyTorch's do instead, within ±1 / √inputs
    low_precision = False
    is_head = False  # in a residual network, where other layers have no activation either

    def __init__(
        self, inputs: int, units: int, s: NetworkSettings | None, stack: tuple[int, ...] = ()
    ) -> None:
        super().__init__()
        self.units, self.outputs, self.stack, self.hidden = units, units, stack, s is not None
        self.narrow = not self.hidden and units < NARROW
        # Laid out in memory as its gradient is, so that Adam reads both in order.
        weight = torch.zeros(*stack, inputs, units).mT
        self.weight = nn.Parameter(weight.contiguous() if self.narrow else weight)
        self.bias = nn.Parameter(torch.zeros(*stack, units))
        self.scale = self.shift = None
        if s and s.layer_norm:
            self.scale = nn.Parameter(torch.ones(*stack, units))
            self.shift = nn.Parameter(torch.zeros(*stack, units))
        if s and s.activation == "crelu":
            self.outputs = 2 * units
        self.activation = BASES.get(s.activation) if s else None
        self.activation_name = s.activation if s else ""
        if s and s.adalin:
            self.activation_name = "AdaLin"
            self.activation = AdaLin.of(s, units, self.unit_axis, stack)

    def forward(self, x: Tensor, rest: Tensor | None = None) -> Tensor:
        x = self.affine(x) if rest is None else self.affine_in_pieces(x, rest)
        if self.scale is not None and self.shift is not None:
            x = self.normalize(x) * self.spread(self.scale) + self.spread(self.shift)
        if self.outputs > self.units:
            return torch.cat([x, -x], self.unit_axis).relu()
        return self.activation(x) if self.activation else x

    def affine(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if x.ndim == 1:
            return torch.addmv(bias, weight, x)
        if self.units == 1:  # As a sum, a value head fuses with the activation before it.
            return (x * weight).sum(-1, keepdim=True) + self.spread(bias)
        if self.narrow:
            return (weight @ x.mT).mT + self.spread(bias)
        if self.low_precision:
            return (x.bfloat16() @ weight.bfloat16().mT).float() + self.spread(bias)
        return x.expand(*self.stack, *x.shape[-2:]) @ weight.mT + self.spread(bias)

    def affine_in_pieces(self, x: Tensor, rest: Tensor) -> Tensor:
        """Where only `rest` needs a gradient, as an action does, the way back skips `x`."""
        if x.requires_grad or not rest.requires_grad:
            return self.affine(torch.cat([x, rest], -1))
        product: Tensor = TwoPieces.apply(x, rest, self.weight)
        return product + self.spread(self.bias)

    def normalize(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, (self.units,))

    def spread(self, per_unit: Tensor) -> Tensor:
        """Shape (*stack, units) so that it broadcasts over a batch of this layer's outputs."""
        return per_unit.unsqueeze(-2) if self.stack else per_unit

    def by_unit(self, outputs: Tensor) -> Tensor:
        """CReLU's two halves are added."""
        return torch.unflatten(outputs, -1, (-1, self.units)).sum(-2)

    @property
    def alpha(self) -> Tensor | None:
        return self.activation.alpha if isinstance(self.activation, AdaLin) else None

    @property
    def linear_parameters(self) -> list[Tensor]:
        return [self.weight, self.bias]

    @property
    def norm_parameters(self) -> list[tuple[Tensor, float]]:
        if self.scale is None or self.shift is None:
            return []
        return [(self.scale, 1), (self.shift, 0)]

    @torch.no_grad()
    def redraw(self, generator: torch.Generator) -> None:
        for matrix in self.weight.unbind() if self.stack else [self.weight]:
            if self.like_torch:
                matrix.copy_(fan_in_uniform(matrix.shape, generator))
                continue
            for head, gain in zip(matrix.chunk(len(self.gains)), self.gains, strict=True):
                head.copy_(nn.init.orthogonal_(torch.empty(head.shape), gain, generator))
        self.bias.zero_()
        if self.scale is not None and self.shift is not None:
            self.scale.fill_(1)
            self.shift.zero_()
        if self.alpha is not None:
            self.alpha.copy_(torch.rand(self.alpha.shape, generator=generator))

    def fresh_rows(self, count: int, generator: torch.Generator) -> Tensor:
        """Each is distributed as one row of the initial weights."""
        shape = self.weight.shape[len(self.stack) + 1 :]
        if self.like_torch:
            return fan_in_uniform((count, *shape), generator)
        rows = torch.randn(count, max(shape.numel(), self.units), generator=generator)
        rows *= self.gains[0] / rows.norm(dim=1, keepdim=True)
        return rows[:, : shape.numel()].reshape(count, *shape)

    def fresh_units(self, count: int, generator: torch.Generator) -> list[tuple[Tensor, Tensor]]:
        fresh = [(self.weight, self.fresh_rows(count, generator)), (self.bias, torch.zeros(1))]
        if self.scale is not None and self.shift is not None:
            fresh += [(self.scale, torch.ones(1)), (self.shift, torch.zeros(1))]
        if self.alpha is not None and self.alpha.shape == self.bias.shape:
            fresh.append((self.alpha, torch.rand(count, generator=generator)))
        return fresh


class TwoPieces(torch.autograd.Function):
    """[x, rest] Wᵀ, with no gradient for x."""

    @staticmethod
    def forward(context: Any, x: Tensor, rest: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, rest, weight)
        return torch.cat([x, rest], -1).expand(*weight.shape[:-2], len(x), -1) @ weight.mT

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        x, rest, weight = context.saved_tensors
        to_rest = weight[..., x.shape[-1] :].mT @ gradient.mT  # Narrow, so faster transposed.
        return None, to_rest.mT, gradient.mT @ torch.cat([x, rest], -1)


def hidden_stack(
    inputs: int, s: NetworkSettings, stack: tuple[int, ...] = (), kind: type[Dense] = Dense
) -> list[Dense]:
    layers = [kind(inputs, s.hidden_units, s, stack)]
    while len(layers) < s.hidden_layers:
        layers.append(kind(layers[-1].outputs, s.hidden_units, s, stack))
    return layers


def initialized(
    modules: list[nn.Module], s: NetworkSettings, generator: torch.Generator
) -> Network:
    layers = [module for module in modules if isinstance(module, Dense)]
    for layer in layers[1:-1]:
        layer.low_precision = s.precision == "bfloat16"
        if s.adalin_alpha == "network" and isinstance(layer.activation, AdaLin):
            first = next(x for x in layers if x.hidden)
            layer.activation.alpha = first.get_parameter("activation.alpha")
    return Network(*modules).redraw(generator)


def mlp(
    inputs: int,
    outputs: int,
    s: NetworkSettings,
    generator: torch.Generator,
    stack: tuple[int, ...] = (),
    gains: tuple[float, ...] = GAINS,
) -> Network:
    """A network from (batch, inputs) to (*stack, batch, outputs). `gains` are its head's."""
    hidden = hidden_stack(inputs, s, stack)
    head = Dense(hidden[-1].outputs, outputs, None, stack)
    head.gains = gains
    return initialized([*hidden, head], s, generator)
