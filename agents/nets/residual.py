"""Networks of residual blocks, which tell the methods what their layers are."""

import torch
from torch import Tensor, nn

from ..core.settings import NetworkSettings
from .dense import Dense, initialized
from .network import Layer, Network


class Block(nn.Module):
    """x + outer(inner(x)). Only `outer` reads the units of `inner`."""

    def __init__(self, inner: Dense, outer: Dense) -> None:
        super().__init__()
        self.inner, self.outer = inner, outer

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = x + self.outer(self.inner(x))
        return output


class Residual(Network):
    @property
    def heads(self) -> list[Layer]:
        return [layer for layer in dense_layers(self) if layer.is_head]

    @property
    def groups(self) -> list[Layer]:
        return [module.inner for module in self.modules() if isinstance(module, Block)]

    def features(self, count: int = 1) -> list[Layer]:
        return [layer for layer in self.layers if layer.hidden][::-1][:count][::-1]

    def tail(self, count: int) -> list[Layer]:
        layers, features = self.layers, self.features(count - 1)
        return layers[layers.index(features[0]) :] if features else self.heads


def dense_layers(network: Network) -> list[Dense]:
    return [layer for layer in network.layers if isinstance(layer, Dense)]


def residual(modules: list[nn.Module], s: NetworkSettings, generator: torch.Generator) -> Residual:
    network = Residual(*modules)
    initialized(list(network.layers), s, generator)
    return network


def with_variance(layer: Dense, variance: float) -> Dense:
    """Its weights are orthogonal, as all are here, at this variance."""
    layer.gains = ((variance * max(layer.weight.shape[-2:])) ** 0.5,)
    return layer


def with_gains(layer: Dense, *gains: float) -> Dense:
    layer.gains = gains
    return layer


def as_head(layer: Dense, *gains: float) -> Dense:
    layer.is_head = True
    return with_gains(layer, *gains)
