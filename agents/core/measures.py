"""Measures of plasticity. They use their own random numbers, and never change the training."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..nets.network import gradient_scores, unit_scores
from .seeds import seeded

BATCH_SIZE = 1024
MOST_NUMBERS = 2**26  # in all layers' outputs for one batch
NAMES = [
    "dormant_0",
    "dormant_0.1",
    "srank",
    "effective_rank",
    "weight_norm",
    "gradient_norm",
    "alpha",
    "grama_0.01",
]
COLUMNS = ",".join(["network", "layer", *NAMES])


def ranks(features: Tensor) -> tuple[int, float]:
    """For (samples, units): how many singular values hold 99% of their sum, and exp of the
    entropy of their shares (the effective rank of Roy and Vetterli)."""
    features = features.double()
    squares = torch.linalg.eigvalsh(features.T @ features).flip(0)
    values = squares.clamp(min=0).sqrt()
    if not values.any():
        return 0, 0.0
    shares = values / values.sum()
    return int((shares.cumsum(0) < 0.99).sum()) + 1, float(torch.special.entr(shares).sum().exp())


def share(scores: Tensor, threshold: float) -> float:
    return (scores <= threshold).float().mean().item()


def members(part: Any, layer: Any = None) -> Iterator[tuple[str, Any]]:
    """The name of each network that a layer belongs to, and its index into the layer's tensors.
    The zoo's twins are stacked in each layer. Those of a user's architecture have their own."""
    stack, member = part.network.stack, getattr(layer, "member", None)
    if stack:
        yield from ((f"{part.name}{index + 1}", index) for index in range(stack[0]))
    else:
        yield part.name if member is None else f"{part.name}{member + 1}", ...


def by_member(part: Any, layers: list[Any]) -> Iterator[tuple[str, int, Any, Any]]:
    """Network by network: its name, each layer's number in it, the layer, and that index."""
    found = defaultdict(list)
    for layer in layers:
        for name, index in members(part, layer):
            found[name].append((layer, index))
    for name, own in found.items():
        yield from ((name, number, *pair) for number, pair in enumerate(own, 1))


def batch_size(network: Any, wanted: int) -> int:
    """Fewer samples where a user's architecture has large activations, as a ResNet does."""
    return min(wanted, max(64, MOST_NUMBERS // getattr(network, "numbers_per_sample", 1)))


def plasticity(agent: Any, seed: int, with_loss: bool = True) -> list[dict[str, Any]]:
    """One row for each hidden layer of each network."""
    rows = []
    for part in agent.parts:
        size = batch_size(part.network, BATCH_SIZE)
        probe = agent.probe(part, size, seeded(seed, 3, agent.updates))
        seen = part.network.record(probe.inputs)
        hidden = [layer for layer in part.network.layers if layer.hidden]
        trained = [layer.weight for layer in hidden if layer.weight.requires_grad]
        gradients = {}
        if trained and with_loss:
            with torch.enable_grad():
                found = torch.autograd.grad(probe.loss(), trained, allow_unused=True)
            gradients = dict(zip(trained, found, strict=True))
        for name, number, layer, index in by_member(part, hidden):
            units = layer.by_unit(seen[layer][1])[index]
            scores = unit_scores(units)
            features = seen[layer][1][index]
            srank, effective_rank = ranks(features if features.ndim == 2 else units)
            gradient, alpha = gradients.get(layer.weight), getattr(layer, "alpha", None)
            figures = [
                name,
                number,
                share(scores, 0),
                share(scores, 0.1),
                srank,
                effective_rank,
                layer.weight[index].norm().item(),
                None if gradient is None else gradient[index].norm().item(),
                None if alpha is None else alpha[index].mean().item(),
                None if gradient is None else share(gradient_scores(gradient[index]), 0.01),
            ]
            rows.append(dict(zip(COLUMNS.split(","), figures, strict=True)))
    return rows


@torch.no_grad()
def changes(agent: Any, seed: int, intervene: Callable[[], dict[str, float]]) -> dict[str, float]:
    """Run an intervention. To its report add how far each network's weights and outputs moved."""
    before = []
    for part in agent.parts:
        inputs = agent.probe(part, 256, seeded(seed, 4, agent.updates)).inputs
        weights = {weight: weight.clone() for weight in part.network.parameters()}
        before.append((part, inputs, weights, part.network(inputs)))
    report = dict(intervene())
    for part, inputs, weights, outputs in before:
        report[f"{part.name}_weight_change"] = relative_change([*weights], [*weights.values()])
        report[f"{part.name}_output_change"] = relative_change([part.network(inputs)], [outputs])
    return {name: float(figure) for name, figure in report.items()}


def relative_change(new: list[Tensor], old: list[Tensor]) -> float:
    now, before = (torch.cat([tensor.flatten() for tensor in group]) for group in (new, old))
    return float((now - before).norm() / before.norm().clamp(min=1e-12))
