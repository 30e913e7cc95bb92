"""Ridge Regression Reset, R3 (Jain, Martius and Vlastelica).

A layer moves as near to a reference as it can while it keeps its outputs on recent inputs.
As one file: `zoo export r3-init -o r3.py`, or `r3-new`, or `r3-redraw`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .bounds import Count, NonNegative
from .learner import Part, Report
from .method import Periodic
from .networks import Layer, Network

RIDGE = 1e-6  # keeps the problem well posed at β = 0 with dead inputs


def with_bias(layer: nn.Linear | Layer) -> Tensor:
    """A layer's weights in float64, with the bias as one more column."""
    columns = [layer.weight] if layer.bias is None else [layer.weight, layer.bias.unsqueeze(-1)]
    return torch.cat(columns, -1).double()


def assign(layer: nn.Linear | Layer, weights: Tensor) -> None:
    """The inverse of `with_bias`, in place."""
    layer.weight.copy_(weights[..., : layer.weight.shape[-1]])
    if layer.bias is not None:
        layer.bias.copy_(weights[..., -1])


def ridge_reset(
    layer: nn.Linear | Layer,
    reference: nn.Linear | Layer | Tensor,
    inputs: Tensor,
    beta: float = 1.0,
) -> float:
    """Set `layer`, in place, to the W that minimises mean ‖Wc x − W x‖² + β ‖Wr − W‖² + 1e-6 ‖W‖².

        W = (Wc X + β Wr) (X + (β + 1e-6) I)⁻¹,    X = mean x xᵀ

    Wc is the layer now, and Wr is `reference` scaled to the norm of Wc. The reference is a layer
    of the same shape, or a weight matrix with or without the bias as its last column. `inputs`
    is (..., layer inputs). Returns the share of the way to Wr that the weights moved.
    """
    if not 0 <= beta < math.inf:
        raise ValueError(f"beta must be finite and at least 0, not {beta}")
    return ridge_path(layer, reference, inputs)(beta)


@torch.no_grad()
def ridge_path(
    layer: nn.Linear | Layer,
    reference: nn.Linear | Layer | Tensor,
    inputs: Tensor,
    rescale: bool = True,
) -> Callable[[float], float]:
    """`ridge_reset` as a function of β. Every call starts from the weights of this moment.

    Without `rescale`, Wr is the reference at its own norm.
    """
    current = with_bias(layer)
    goal = (reference if isinstance(reference, Tensor) else with_bias(reference)).to(current)
    if goal.shape == layer.weight.shape:
        goal = F.pad(goal, (0, current.shape[-1] - goal.shape[-1]))
    if goal.shape != current.shape or inputs.shape[-1] != layer.weight.shape[-1]:
        raise ValueError(
            f"a reference of shape {tuple(goal.shape)} and inputs of shape {tuple(inputs.shape)} "
            f"do not fit weights of shape {tuple(layer.weight.shape)}"
        )

    x = inputs.to(current)
    x = x.reshape(-1, x.shape[-1]) if current.ndim == 2 else x
    x = x if layer.bias is None else F.pad(x, (0, 1), value=1)
    moment = x.mT @ x / x.shape[-2]
    if rescale:
        now, own = (weights.norm(dim=(-2, -1), keepdim=True) for weights in (current, goal))
        goal = goal * now / own
    if not (moment.isfinite().all() and goal.isfinite().all()):
        raise ValueError("R3 needs finite weights, some finite inputs and a non-zero reference")
    # With large, dependent inputs, rounding makes X indefinite. Its eigenvalues can be clamped.
    values, vectors = torch.linalg.eigh(moment)
    values = values.clamp(min=0).unsqueeze(-2)
    kept, pull = current @ vectors * values, goal @ vectors

    @torch.no_grad()
    def move(beta: float) -> float:
        new = (kept + beta * pull) / (values + beta + RIDGE) @ vectors.mT
        assign(layer, new)
        return float(1 - (goal - new).norm() / (goal - current).norm().clamp(min=1e-12))

    return move


class R3Init(Periodic):
    """R3 toward the initial weights."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        period: Count = 51_200
        beta: NonNegative = 1.0  # the pull toward the reference
        reset_batch_size: Count = 2048  # samples for X
        layers: Count = 1  # how many hidden layers are reset, counted from the last
        reset_optimizer: bool = False  # also clear Adam's state for those layers
        reset_targets: bool = False  # also copy those layers to the target critics

        def __post_init__(self) -> None:
            super().__post_init__()
            if self.layers > self.hidden_layers:
                raise ValueError(f"layers is more than the {self.hidden_layers} hidden_layers")

    settings: Settings

    def reference(self, part: Part) -> Network:
        return part.initial

    def reset(self, part: Part) -> Report:
        s, reference = self.settings, self.reference(part)
        seen = part.network.record(self.probe(part, s.reset_batch_size).inputs)
        moved = 0.0
        for index in range(-1 - s.layers, -1):
            layer = part.network.layers[index]
            moved += ridge_reset(layer, reference.layers[index], seen[layer][0], s.beta)
            if s.reset_optimizer:
                part.optimizer.forget([layer.weight, layer.bias])
            if s.reset_targets:
                part.copy_to_target(index)
        return {"share_moved": moved / s.layers}


class R3New(R3Init):
    """R3 toward one other draw of the weights, which is kept."""

    def setup(self) -> None:
        self.references = {p.name: p.network.fresh(self.reset_generator) for p in self.chosen}

    def reference(self, part: Part) -> Network:
        return self.references[part.name]


class R3Redraw(R3Init):
    """R3 toward a new draw at every reset, which the paper reports as harmful."""

    def reference(self, part: Part) -> Network:
        return part.network.fresh(self.reset_generator)
