"""Follows a layer's units through a traced pass, to the weights that read them.

A tensor's labels have its shape. They say which unit each number comes from, or −1 for none.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .operations import COPIES, MOVES, POOLS, REDUCTIONS, Affine, tensors_in
from .tracing import Node


class Unknown(Exception):
    """Why not every reader of some units is known."""


class Columns(NamedTuple):
    """From `start` on, a layer's inputs are the units in the layout (copies, units, places)."""

    start: int
    copies: int
    units: int
    places: int

    def of(self, weight: Tensor) -> Tensor:
        block = weight.narrow(1, self.start, self.copies * self.units * self.places)
        return torch.unflatten(block, 1, (self.copies, self.units, self.places)).movedim(2, 0)


def unit_axis(layer: Affine) -> int:
    """In its inputs and its outputs, counted from the end."""
    return 1 - layer.weight.ndim


def readers_of(
    start: Node, layer: Affine, nodes: list[Node], layers: dict[Node, Affine]
) -> dict[Affine, Columns]:
    """`start` holds the activations of `layer`. Only the `layers` may read them."""
    units, found = len(layer.weight), {}
    numbers = torch.arange(units, dtype=torch.int32).view(-1, *[1] * (layer.weight.ndim - 2))
    labels = {start: numbers.expand(start.shape)}
    for node in nodes[nodes.index(start) + 1 :]:
        given = {x: labels[source] for x, source in node.sources.items() if source in labels}
        if given and node in layers:
            found[layers[node]] = columns_of(layers[node], next(iter(given.values())), units)
        elif given and (result := passed_on(node, given)).numel() and result.max() >= 0:
            labels[node] = result
    if any(node.returned for node in labels):
        raise Unknown("its units are among the model's outputs")
    if not found:
        raise Unknown("no layer reads its units")
    return found


def passed_on(node: Node, given: dict[Tensor, Tensor]) -> Tensor:
    """The labels of a function's result, from those of its arguments."""
    first, *others = given.values()
    arguments = list(tensors_in((node.args, node.kwargs)))
    if node.name in MOVES and (node.name != "getitem" or len(arguments) == 1):

        def label(x: Tensor) -> Tensor:
            return given[x].contiguous() if x in given else first.new_full(x.shape, -1)

        args, kwargs = tree_map_only(Tensor, label, (node.args, node.kwargs))
        return list(tensors_in(node.function(*args, **kwargs)))[node.place]
    if not others and (node.name == "mul" or arguments[0] in given):
        if node.name in COPIES or node.name in ("mul", "div"):
            return first.expand(node.shape)
        if axes := mixed_axes(node, first.ndim):
            low, high = first.amin(axes, keepdim=True), first.amax(axes, keepdim=True)
            if torch.equal(low, high):
                return low.expand(node.shape) if low.ndim == len(node.shape) else low.squeeze(axes)
    if node.name == "add":
        raise Unknown("its units go into a sum, as in a residual stream")
    raise Unknown(f"its units go into {node.name}, and cannot be followed from there")


def mixed_axes(node: Node, ndim: int) -> list[int]:
    """Those along which a pooling or the like combines numbers. None, for other functions."""
    if node.name in REDUCTIONS:
        axes = node.argument(1, "dim", node.kwargs.get("axis"))
        return (
            [axes] if isinstance(axes, int) else [*axes] if isinstance(axes, tuple | list) else []
        )
    count = POOLS.get(node.name, 0)
    if node.name == "pad":
        count = len(node.argument(1, "pad")) // 2
    elif node.name == "interpolate":
        count = ndim - 2
    return list(range(-count, 0))


def columns_of(reader: Affine, labels: Tensor, units: int) -> Columns:
    if getattr(reader, "groups", 1) != 1:
        raise Unknown("a grouped convolution reads its units")
    rows = labels.movedim(unit_axis(reader), -1)
    row = rows[(0,) * (rows.ndim - 1)]
    ours = (row >= 0).nonzero().flatten()
    if len(ours) and (rows == row).all():
        block = row[ours[0] : ours[-1] + 1]
        places = int(block.unique_consecutive(return_counts=True)[1][0])
        copies = len(block) // (units * places)
        expected = torch.arange(units).repeat_interleave(places).repeat(copies)
        if block.tolist() == expected.tolist():
            return Columns(int(ours[0]), copies, units, places)
    raise Unknown("a layer reads only some of its units, or reads them along another axis")
