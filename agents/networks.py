"""Networks. The twin critics are one network whose parameters have a leading `stack` axis."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .adalin import BASES, AdaLin
from .bounds import Count

NARROW = 32  # outputs; a product with fewer columns is faster transposed


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    hidden_units: Count = 256
    hidden_layers: Count = 2
    activation: Literal["relu", "leaky_relu", "tanh", "gelu", "silu", "elu", "crelu"] = "relu"
    layer_norm: bool = False  # before each activation
    adalin: bool = False  # AdaLin, with `activation` as its base
    adalin_alpha: Literal["unit", "layer", "network", "fixed"] = "unit"  # what has an α of its own
    precision: Literal["auto", "float32", "bfloat16"] = "auto"  # of hidden-to-hidden products

    def __post_init__(self) -> None:
        if self.adalin and self.activation == "crelu":
            raise ValueError("adalin cannot have crelu as its base: choose another activation")
        if self.adalin_alpha != "unit" and not self.adalin:
            raise ValueError("adalin_alpha does nothing without adalin: set adalin to true")


def fan_in_uniform(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return (2 * torch.rand(shape, generator=generator) - 1) / math.sqrt(math.prod(shape[1:]))


class Layer(nn.Module):
    """activation(norm(x Wᵀ + b)), with W of shape (*stack, units, inputs).

    Without `settings` it is an output layer, which is linear. Its rows may form several heads,
    each drawn as an orthogonal matrix with its own gain. With no gains, the weights start as
    PyTorch's do, uniform within ±1 / √inputs.
    """

    unit_axis = -1

    def __init__(
        self,
        inputs: int,
        units: int,
        settings: NetworkSettings | None = None,
        stack: tuple[int, ...] = (),
        gains: tuple[float, ...] = (math.sqrt(2),),
    ) -> None:
        super().__init__()
        self.units, self.stack, self.gains = units, stack, gains
        self.hidden = settings is not None
        self.low_precision = False
        self.narrow = not self.hidden and units < NARROW
        # Laid out in memory as its gradient is, so that Adam reads both in order.
        weight = torch.zeros(*stack, inputs, units).mT
        self.weight = nn.Parameter(weight.contiguous() if self.narrow else weight)
        self.bias = nn.Parameter(torch.zeros(*stack, units))
        self.scale: Tensor | None = None
        self.shift: Tensor | None = None
        self.activation: Callable[[Tensor], Tensor] | None = None
        self.outputs = units
        if settings is None:
            return
        if settings.layer_norm:
            self.scale = nn.Parameter(torch.ones(*stack, units))
            self.shift = nn.Parameter(torch.zeros(*stack, units))
        if settings.adalin:
            alphas = units if settings.adalin_alpha in ("unit", "fixed") else 1
            with torch.random.fork_rng(devices=[]):  # `redraw` sets α, from the agent's generator
                adalin = AdaLin(alphas, settings.activation, dim=self.unit_axis, stack=stack)
            self.activation = adalin.requires_grad_(settings.adalin_alpha != "fixed")
        elif settings.activation == "crelu":
            self.outputs = 2 * units
        else:
            self.activation = BASES[settings.activation]

    def forward(self, x: Tensor) -> Tensor:
        x = self.affine(x)
        if not self.hidden:
            return x
        if self.scale is not None and self.shift is not None:
            x = self.normalize(x) * self.spread(self.scale) + self.spread(self.shift)
        if self.activation is None:
            return torch.cat([x, -x], self.unit_axis).relu()
        return self.activation(x)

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

    def normalize(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, (self.units,))

    def spread(self, per_unit: Tensor) -> Tensor:
        """Shape (*stack, units) so that it broadcasts over a batch of this layer's outputs."""
        return per_unit.unsqueeze(-2) if self.stack else per_unit

    def by_unit(self, outputs: Tensor) -> Tensor:
        """This layer's outputs as (*stack, samples, units), with CReLU's two halves added."""
        return torch.unflatten(outputs, -1, (-1, self.units)).sum(-2)

    @property
    def alpha(self) -> Tensor | None:
        return self.activation.alpha if isinstance(self.activation, AdaLin) else None

    @torch.no_grad()
    def redraw(self, generator: torch.Generator) -> None:
        """Draw every parameter anew, in place. The generator is on the CPU for every device."""
        for matrix in self.weight.unbind() if self.stack else [self.weight]:
            if not self.gains:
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


class Network(nn.Sequential):
    """A sequence of layers, the last of which is the output layer."""

    @property
    def layers(self) -> list[Layer]:
        # Not by class: in `zoo continual`, an exported method works on the zoo's layers.
        return [cast(Layer, module) for module in self.modules() if hasattr(module, "by_unit")]

    @property
    def stack(self) -> tuple[int, ...]:
        return self.layers[0].stack

    def initialize(self, settings: NetworkSettings, generator: torch.Generator) -> Self:
        first, *others = self.layers
        for layer in others[:-1]:
            layer.low_precision = settings.precision == "bfloat16"
            if settings.adalin_alpha == "network" and isinstance(layer.activation, AdaLin):
                layer.activation.alpha = first.get_parameter("activation.alpha")
        return self.redraw(generator)

    def redraw(self, generator: torch.Generator) -> Self:
        for layer in self.layers:
            layer.redraw(generator)
        return self

    def frozen_copy(self) -> Self:
        return copy.deepcopy(self).requires_grad_(False)

    def fresh(self, generator: torch.Generator) -> Self:
        """A frozen network of the same shape, newly drawn."""
        return self.frozen_copy().redraw(generator)

    @contextlib.contextmanager
    def recording(self) -> Iterator[dict[nn.Module, tuple[Tensor, Tensor]]]:
        """Collect each layer's input and output from the latest forward pass."""
        seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

        def note(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            seen[layer] = inputs[0], output

        with contextlib.ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_hook(note))
            yield seen

    @torch.no_grad()
    def record(self, inputs: Tensor) -> dict[nn.Module, tuple[Tensor, Tensor]]:
        """Each layer's input and output for this batch."""
        with self.recording() as seen:
            self(inputs)
        return seen


def hidden_stack(
    inputs: int, settings: NetworkSettings, stack: tuple[int, ...] = ()
) -> list[Layer]:
    """The dense hidden layers that `settings` describes."""
    layers = []
    for _ in range(settings.hidden_layers):
        layers.append(Layer(inputs, settings.hidden_units, settings, stack))
        inputs = layers[-1].outputs
    return layers


def mlp(
    inputs: int,
    outputs: int,
    settings: NetworkSettings,
    generator: torch.Generator,
    stack: tuple[int, ...] = (),
    gains: tuple[float, ...] = (math.sqrt(2),),
) -> Network:
    """A network from (batch, inputs) to (*stack, batch, outputs)."""
    hidden = hidden_stack(inputs, settings, stack)
    head = Layer(hidden[-1].outputs, outputs, stack=stack, gains=gains)
    return Network(*hidden, head).initialize(settings, generator)


def unit_scores(activations: Tensor) -> Tensor:
    """ReDo's score from (..., samples, units): a unit's mean |activation| over its layer's."""
    means = activations.abs().mean(-2)
    return means / (means.mean(-1, keepdim=True) + 1e-9)
