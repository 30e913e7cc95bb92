"""Ridge Regression Reset, R3 (Jain, Martius and Vlastelica).

A layer moves as near to a reference as it can while it keeps its outputs on recent inputs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .core.part import Part
from .core.settings import Count, NonNegative, Report, setting
from .method import Method, Periodic
from .nets.convolution import patches
from .nets.network import Layer, Network

RIDGE = 1e-6  # keeps the problem well posed at β = 0 with dead inputs
Affine = Layer | nn.Linear | nn.Conv1d | nn.Conv2d


class R3Init(Periodic):
    """R3 toward the initial weights."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        period: Count = 51_200
        beta: NonNegative = setting(1.0, "β, the pull toward the reference")
        reset_batch_size: Count = setting(2048, "samples for X")
        layers: Count = setting(1, "how many hidden layers are reset, counted from the last")
        reset_optimizer: bool = setting(False, "also clear the optimiser's state for those")
        reset_targets: bool = setting(False, "also copy those to the target critics")

    settings: Settings
    ridge = True

    def setup(self) -> None:
        if any(self.treats(p) == p.network.features(self.settings.layers - 1) for p in self.chosen):
            raise ValueError("layers is more than the network's hidden_layers")

    def treats(self, part: Part) -> list[Layer]:
        return part.network.features(self.settings.layers)

    def reference(self, part: Part) -> Network:
        return part.initial

    def reset(self, part: Part) -> Report:
        s, reference, layers = self.settings, self.reference(part), self.treats(part)
        seen = part.network.record(self.probe(part, s.reset_batch_size).inputs)
        moved = 0.0
        for layer in layers:
            goal = with_bias(part.network.twin(layer, reference))
            moved += ridge_path(layer, goal, seen[layer][0])(s.beta)
            if s.reset_optimizer:
                part.optimizer.forget(x for x in (layer.weight, layer.bias) if x is not None)
        if s.reset_targets:
            part.copy_to_target(layers)
        return {"share_moved": moved / len(layers)}

    def objection(self, other: Method, together: bool) -> str | None:
        return one_ridge(other)


@torch.no_grad()
def ridge_path(
    layer: Affine, goal: Tensor, x: Tensor, rescale: bool = True
) -> Callable[[float], float]:
    """A function of β that sets `layer` to W, and gives the share of the way to Wr that it moved.

        W = (Wc X + β Wr) (X + (β + 1e-6) I)⁻¹,    X = mean x xᵀ

    This minimises mean ‖Wc x − W x‖² + β ‖Wr − W‖² + 1e-6 ‖W‖². Wc is the layer at this moment,
    and Wr is `goal`, with `rescale` at the norm of Wc.
    """
    current, moment = with_bias(layer), second_moment(x, layer)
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


def second_moment(x: Tensor, layer: Affine) -> Tensor:
    """mean x xᵀ in float64, over a batch of the layer's inputs. A bias appends a 1 to x."""
    stack, total, count = getattr(layer, "stack", ()), torch.zeros(()), 0
    # A convolution's patches take far more memory than its inputs.
    for piece in x.split(max(1, 2**20 // x[0].numel())) if x.ndim > 2 and not stack else [x]:
        piece = layer.patches(piece) if isinstance(layer, Layer) else patches(layer, piece)
        piece = piece if stack else piece.reshape(-1, piece.shape[-1])
        piece = F.pad(piece.double(), (0, int(layer.bias is not None)), value=1)
        total, count = total + piece.mT @ piece, count + piece.shape[-2]
    return total / count


def with_bias(layer: Affine) -> Tensor:
    """A layer's weights in float64, with a row for each unit and the bias as its last column."""
    rows = layer.weight.flatten(len(getattr(layer, "stack", ())) + 1)
    return torch.cat([rows] if layer.bias is None else [rows, layer.bias[..., None]], -1).double()


def assign(layer: Affine, weights: Tensor) -> None:
    """The inverse of `with_bias`, in place."""
    if layer.bias is not None:
        layer.bias.copy_(weights[..., -1])
        weights = weights[..., :-1]
    layer.weight.copy_(weights.reshape(layer.weight.shape))


def ridge_reset(
    layer: Affine, reference: Affine | Tensor, inputs: Tensor, beta: float = 1.0
) -> float:
    """R3 on one layer of any model, in place. Returns the share of the way that it moved.

    The reference is a layer of the same shape, or a weight matrix with or without the bias as its
    last column. `inputs` is a batch of what the layer reads.
    """
    if not 0 <= beta < math.inf:
        raise ValueError(f"beta must be finite and at least 0, not {beta}")
    current, has_bias = with_bias(layer).detach(), int(layer.bias is not None)
    goal = (reference if isinstance(reference, Tensor) else with_bias(reference)).to(current)
    if goal.shape == layer.weight.shape:
        goal = F.pad(goal.reshape(*current.shape[:-1], -1), (0, has_bias))
    x = layer.patches(inputs[:1]) if isinstance(layer, Layer) else patches(layer, inputs[:1])
    if goal.shape != current.shape or x.shape[-1] + has_bias != current.shape[-1]:
        raise ValueError(
            f"a reference of shape {tuple(goal.shape)} and inputs of shape {tuple(inputs.shape)} "
            f"do not fit weights of shape {tuple(layer.weight.shape)}"
        )
    return ridge_path(layer, goal, inputs.to(current.device))(beta)


def one_ridge(other: Method) -> str | None:
    reason = "both are ridge resets of the same layer. Choose one, or give them other `networks`"
    return reason if getattr(other, "ridge", False) else None


class R3New(R3Init):
    """R3 toward one other draw of the weights, which is kept."""

    def setup(self) -> None:
        super().setup()
        self.references = {p.name: p.network.fresh(self.reset_generator) for p in self.chosen}

    def reference(self, part: Part) -> Network:
        return self.references[part.name]


class R3Redraw(R3Init):
    """R3 toward a new draw at every reset, which the paper reports as harmful."""

    def reference(self, part: Part) -> Network:
        return part.network.fresh(self.reset_generator)
