"""Plainer forms of functions that in the package also serve what an export leaves out."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..agents.core.settings import NetworkSettings
from ..agents.core.state import saved_form
from ..agents.nets import network
from ..agents.nets.dense import GAINS, Dense


class Stateful:
    def state_dict(self) -> dict[str, Any]:
        unsaved = {key for kind in type(self).__mro__ for key in vars(kind).get("unsaved", ())}
        return {key: saved_form(value) for key, value in vars(self).items() if key not in unsaved}


class Network(network.Network):
    """The export's compiler cannot follow PyTorch's hooks, so `forward` itself records."""

    watched: Any

    def forward(self, *pieces: Tensor) -> Tensor:
        """The input may come in two pieces, which stand side by side."""
        for layer in self:
            output: Tensor = layer(*pieces)
            if self.watched is not None:
                self.watched[layer] = torch.cat(pieces, -1), output
            pieces = (output,)
        return output


class Part:
    network: Network

    def watched(self) -> Iterator[None]:
        self.seen: Any = {}
        self.network.watched = self.seen
        try:
            yield
        finally:
            self.network.watched = self.seen = None


def second_moment(x: Tensor, layer: Dense) -> Tensor:
    """mean x xᵀ in float64, with a 1 appended to x for the bias."""
    x = F.pad(x.double(), (0, 1), value=1)
    return x.mT @ x / x.shape[-2]


def mlp(
    inputs: int,
    outputs: int,
    s: NetworkSettings,
    generator: torch.Generator,
    stack: tuple[int, ...] = (),
    gains: tuple[float, ...] = GAINS,
) -> Network:
    """A network from (batch, inputs) to (*stack, batch, outputs). `gains` are its head's."""
    layers = [Dense(inputs, s.hidden_units, s, stack)]
    while len(layers) < s.hidden_layers:
        layers.append(Dense(layers[-1].outputs, s.hidden_units, s, stack))
        layers[-1].low_precision = s.precision == "bfloat16"
    head = Dense(layers[-1].outputs, outputs, None, stack)
    head.gains = gains
    return Network(*layers, head).redraw(generator)
