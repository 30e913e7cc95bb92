"""Shorter forms of two functions, for a file that has dense networks and nothing else."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..agents.core.settings import NetworkSettings
from ..agents.nets.dense import GAINS, Dense
from ..agents.nets.network import Network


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
