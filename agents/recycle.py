"""Replaces single hidden units, for ReDo, continual backprop and `r3-auto`."""

import torch
from torch import Tensor

from .learner import Part
from .networks import Layer, Network, fan_in_uniform, unit_scores


def dormant(network: Network, inputs: Tensor, threshold: float) -> list[Tensor]:
    """For each hidden layer, which units have a ReDo score of at most `threshold`."""
    seen = network.record(inputs)
    return [
        unit_scores(layer.by_unit(seen[layer][1])) <= threshold for layer in network.layers[:-1]
    ]


def outgoing(layer: Layer, following: Tensor) -> Tensor:
    """A view of the next layer's weights, (*stack, its units, copies, units of `layer`, places).

    CReLU gives a unit two copies, and a convolution's channel is read at several places.
    """
    shape = layer.outputs // layer.units, layer.units, -1
    return torch.unflatten(following.flatten(len(layer.stack) + 1), -1, shape)


def draw_rows(layer: Layer, count: int, generator: torch.Generator) -> Tensor:
    """`count` rows, each distributed as one row of the layer's initial weights."""
    shape = layer.weight.shape[len(layer.stack) + 1 :]
    if not layer.gains:
        return fan_in_uniform((count, *shape), generator)
    rows = torch.randn(count, max(shape.numel(), layer.units), generator=generator)
    rows *= layer.gains[0] / rows.norm(dim=1, keepdim=True)
    return rows[:, : shape.numel()].reshape(count, *shape)


@torch.no_grad()
def recycle(part: Part, chosen: list[Tensor], generator: torch.Generator) -> None:
    """Replace the units that `chosen` marks, with one mask (*stack, units) for each hidden layer.

    Their incoming weights are drawn anew. Their biases, their outgoing weights and Adam's moments
    for all of these become zero. Where two such units meet, the zero wins.
    """
    layers, moments = part.network.layers, part.optimizer.moments
    for layer, following, mask in reversed(list(zip(layers, layers[1:], chosen, strict=False))):
        count = int(mask.sum())
        if not count:
            continue
        fresh: list[tuple[Tensor, Tensor]]
        fresh = [(layer.weight, draw_rows(layer, count, generator)), (layer.bias, torch.zeros(1))]
        if layer.scale is not None and layer.shift is not None:
            fresh += [(layer.scale, torch.ones(1)), (layer.shift, torch.zeros(1))]
        if layer.alpha is not None and layer.alpha.shape == mask.shape:
            fresh.append((layer.alpha, torch.rand(count, generator=generator)))
        for parameter, values in fresh:
            parameter[mask] = values.to(parameter)
            for moment in moments.get(parameter, ()):
                moment[mask] = 0
        for tensor in (following.weight, *moments[following.weight]):
            outgoing(layer, tensor).movedim(-2, len(layer.stack))[mask] = 0
