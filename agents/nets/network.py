"""A network as methods see it: layers of units, and which of them reads which."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

Seen = dict[nn.Module, tuple[Tensor, Tensor]]  # each layer's input, and its units' activations


class Layer(nn.Module):
    """A linear map or a convolution, with the norm and the activation that follow it."""

    weight: Tensor  # (*stack, units, inputs, *kernel)
    bias: Tensor | None  # (*stack, units)
    stack: tuple[int, ...]  # leading axes of independent copies, such as the twin critics
    units: int
    outputs: int
    hidden: bool  # whether an activation follows
    activation_name: str

    @property
    def alpha(self) -> Tensor | None:
        """AdaLin's α, if that is the activation."""
        raise NotImplementedError

    @property
    def matrix(self) -> Tensor:
        """The weights with one row for each unit, (*stack, units, weights of a unit)."""
        return self.weight.flatten(len(self.stack) + 1)

    @property
    def linear_parameters(self) -> list[Tensor]:
        """The weight, and then the bias if there is one that methods may change."""
        raise NotImplementedError

    @property
    def norm_parameters(self) -> list[tuple[Tensor, float]]:
        """The norm's parameters that methods may change, each with its neutral value."""
        raise NotImplementedError

    def by_unit(self, outputs: Tensor) -> Tensor:
        """This layer's activations as (*stack, samples, units)."""
        raise NotImplementedError

    def patches(self, inputs: Tensor) -> Tensor:
        """The vectors that each unit's weights multiply, (..., samples, weights of a unit)."""
        return inputs

    def redraw(self, generator: torch.Generator) -> None:
        """Draw every parameter anew, in place. The generator is on the CPU for every device."""
        raise NotImplementedError

    def fresh_units(self, count: int, generator: torch.Generator) -> list[tuple[Tensor, Tensor]]:
        """Each tensor of shape (*stack, units, ...), with its values for `count` new units."""
        raise NotImplementedError


class Reader(NamedTuple):
    """Weights that read a layer's units. `columns` views them, or a tensor of their shape, as
    (*stack, units, ...)."""

    weight: Tensor
    columns: Callable[[Tensor], Tensor]


class Network(nn.Sequential):
    """Here each layer reads the one before it. Another architecture says otherwise."""

    architecture = False  # whether it holds a user's module, and so has these methods too
    draw: Callable[[torch.Generator], None]
    learning: Callable[[], contextlib.AbstractContextManager[None]]
    notes: Callable[[], list[str]]
    unnormalized: Callable[[], str]
    rest: Callable[[], Layer]
    inject: Callable[[torch.Generator, "Network | None"], None]
    injection_treats: Callable[[], list[Layer]]

    @property
    def layers(self) -> list[Layer]:
        """All of them, each after those that it reads."""
        return [module for module in self.modules() if isinstance(module, Layer)]

    @property
    def stack(self) -> tuple[int, ...]:
        return self.layers[0].stack

    @property
    def changeable(self) -> list[Layer]:
        """The layers that methods may change."""
        return self.layers

    @property
    def heads(self) -> list[Layer]:
        """The output layers."""
        return [layer for layer in self.layers if not layer.hidden]

    @property
    def groups(self) -> list[Layer]:
        """The hidden layers whose units can be replaced one by one."""
        return self.layers[:-1]

    def readers(self, layer: Layer) -> list[Reader]:
        """All that reads one of `groups`."""
        following, axis = self.layers[self.layers.index(layer) + 1], len(layer.stack)
        # CReLU gives a unit two copies, and a convolution's channel is read at several places.
        shape = layer.outputs // layer.units, layer.units, -1

        def columns(weight: Tensor) -> Tensor:
            return torch.unflatten(weight, axis + 1, shape).movedim(axis + 2, axis)

        return [Reader(following.weight, columns)]

    def features(self, count: int = 1) -> list[Layer]:
        """The last `count` hidden layers before the outputs, or all if there are fewer."""
        return self.layers[:-1][::-1][:count][::-1]

    def tail(self, count: int) -> list[Layer]:
        """The last `count` − 1 hidden layers, and all that follows them."""
        return self.layers[-count:]

    def splits_a_parameter(self, layers: list[Layer]) -> bool:
        """Whether these layers share one with the others."""
        inside = {weight for layer in layers for weight in layer.parameters()}
        return any(inside & {*layer.parameters()} for layer in self.layers if layer not in layers)

    def twin(self, layer: Layer, other: "Network") -> Layer:
        """The same layer in a copy of this network."""
        return other.layers[self.layers.index(layer)]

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
    def recording(self) -> Iterator[Seen]:
        """Collect each layer's input and output from the latest forward pass."""
        seen: Seen = {}

        def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            seen[layer] = torch.cat(inputs, -1) if len(inputs) > 1 else inputs[0], output

        with contextlib.ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_hook(note))
            yield seen

    @torch.no_grad()
    def record(self, inputs: Tensor) -> Seen:
        """Each layer's input and output for this batch."""
        with self.recording() as seen:
            self(inputs)
        return seen

    def forward(self, *pieces: Tensor) -> Tensor:
        """The input may come in two pieces, which stand side by side."""
        first, *others = self
        x: Tensor = first(*pieces)
        for module in others:
            x = module(x)
        return x


def unit_scores(activations: Tensor) -> Tensor:
    """ReDo's score from (..., samples, units): a unit's mean |activation| over its layer's."""
    means = activations.abs().mean(-2)
    return means / (means.mean(-1, keepdim=True) + 1e-9)


def gradient_scores(gradient: Tensor, stack: tuple[int, ...] = ()) -> Tensor:
    """ReGraMa's score from a weight's gradient: a unit's mean |gradient| over its layer's."""
    return unit_scores(gradient.float().flatten(len(stack) + 1).mT)
