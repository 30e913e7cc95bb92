"""Draws layers, or single hidden units, anew."""

import torch
from torch import Tensor

from ..nets.network import Layer, Network, unit_scores
from .part import Part

Masks = dict[Layer, Tensor]  # for hidden layers, each of shape (*stack, units)
Counts = dict[Layer, int]


def reset_layers(part: Part, layers: list[Layer], generator: torch.Generator) -> None:
    """Draw these layers anew, copy them to the target, and clear their optimiser's state."""
    for layer in layers:
        layer.redraw(generator)
        part.optimizer.forget(layer.parameters())
    part.copy_to_target(layers)


def dormant(network: Network, inputs: Tensor, threshold: float) -> Masks:
    """Which units have a ReDo score of at most `threshold`."""
    seen = network.record(inputs)
    return {x: unit_scores(x.by_unit(seen[x][1])) <= threshold for x in network.groups}


@torch.no_grad()
def recycle(
    part: Part, masks: Masks, generator: torch.Generator, *, counts: Counts | None = None
) -> int:
    """Replace the marked units, and count them.

    Their incoming weights are drawn anew. Their biases, their outgoing weights and the optimiser's
    moments for all of these become zero. A weight between two recycled units becomes zero too.
    With the masks' `counts` given, nothing here waits for a GPU.
    """
    moments = part.optimizer.moments
    counts = counts or {x: count for x, mask in masks.items() if (count := int(mask.sum()))}
    marked = {x: masks[x].nonzero_static(size=count).unbind(1) for x, count in counts.items()}
    for layer in reversed(counts):
        for tensor, values in layer.fresh_units(counts[layer], generator):
            tensor[marked[layer]] = values.to(tensor, non_blocking=tensor.is_cuda)
            for moment in moments.get(tensor, ()):
                moment[marked[layer]] = moment.new_zeros(())
    for layer in counts:
        for weight, columns in part.network.readers(layer):
            for tensor in (weight, *moments.get(weight, ())):
                columns(tensor)[marked[layer]] = tensor.new_zeros(())
    return sum(counts.values())
