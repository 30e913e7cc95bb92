"""R3 with no β to tune. This is Plasticity Zoo's own method, not the paper's.

At each reset, dead units are recycled. Then the last hidden layers move as far toward their
initial weights as they can without adding more to the learner's error than it already has. Where
the task has just changed, the networks hold nothing that their initial features could not, and
they forget freely.
"""

import bisect
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from .core.part import Part
from .core.recycle import dormant, recycle
from .core.settings import Count, NonNegative, Report, setting
from .method import Method, Periodic
from .nets.network import Layer, Network
from .r3 import assign, one_ridge, ridge_path, second_moment, with_bias

BETAS = [1e9, *(10 ** (half / 2) for half in range(10, -13, -1))]  # then from 1e5 down to 1e-6
REFIT_RIDGE = 0.05  # × the mean square of the features


def moving(network: Network) -> list[Layer]:
    """The last hidden layer, and the one before it unless that is a convolution: filters serve the
    next task too."""
    last = network.features()
    return [x for x in network.features(2) if x in last or x.weight.shape == x.matrix.shape]


def refit(head: Layer, features: Tensor, wanted: Tensor) -> None:
    """Add to `head` the D that minimises mean ‖(W + D) h − wanted‖² + λ ‖D‖². The bias is free."""
    weights, moment = with_bias(head), second_moment(features, head)
    has_bias = head.bias is not None
    h = head.patches(features).double()
    h = F.pad(h if head.stack else h.flatten(0, -2), (0, int(has_bias)), value=1)
    diagonal = moment.diagonal(dim1=-2, dim2=-1)
    diagonal[..., : h.shape[-1] - has_bias] += REFIT_RIDGE * diagonal.mean(-1, keepdim=True)
    missing = h.mT @ (wanted - h @ weights.mT) / h.shape[-2]
    assign(head, weights + torch.linalg.solve(moment, missing).mT)


class Trial:
    """One network on its way back to its initial weights, keeping its outputs on a batch."""

    def __init__(self, part: Part, batch: Tensor) -> None:
        network, seen = part.network, part.network.record(batch)
        self.network, self.batch, layers = network, batch, moving(network)
        self.outputs = {head: head.by_unit(seen[head][1]) for head in network.heads}
        self.kept = {x: with_bias(x) for x in (*layers, *network.heads)}
        # A reference at the layer's norm, as in R3, would never undo the growth of the weights.
        self.goals = {x: with_bias(network.twin(x, part.initial)) for x in self.kept}
        self.paths = [ridge_path(x, self.goals[x], seen[x][0], False) for x in layers]
        self.moved, self.distance_before = 0.0, self.distance()

    def distance(self) -> float:
        """Of the weights, without the biases, from their initial values."""
        gaps = ((with_bias(x) - goal)[..., : x.matrix.shape[-1]] for x, goal in self.goals.items())
        return sum(float(gap.square().sum()) for gap in gaps)

    def undo(self) -> None:
        for layer, weights in self.kept.items():
            assign(layer, weights)
        self.moved = 0.0

    def move(self, beta: float) -> None:
        self.undo()
        self.moved = sum(path(beta) / len(self.paths) for path in self.paths)

    def refit(self) -> None:
        """Unless the heads would have to grow by more than the hidden layers have given back."""
        seen = self.network.record(self.batch)
        for head, wanted in self.outputs.items():
            refit(head, seen[head][0], wanted)
        if self.distance() > self.distance_before:
            for head in self.outputs:
                assign(head, self.kept[head])


class R3Auto(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        period: Count = 51_200
        reset_batch_size: Count = setting(2048, "samples for X, and as many again to judge by")
        budget: NonNegative = setting(1.0, "what a reset may add to the error, as a share of it")

    settings: Settings
    looks_ahead = ridge = True

    def treats(self, part: Part) -> list[Layer]:
        network = part.network
        return [x for x in network.layers if x in network.groups or x in moving(network)]

    def objection(self, other: Method, together: bool) -> str | None:
        return one_ridge(other)

    def judge(self) -> Callable[[], bool]:
        """Whether all changes to the networks from now on are within the budget."""
        size, budget = self.settings.reset_batch_size, self.settings.budget
        if errors := self.learner.td_errors(size, self.reset_generator):
            first = errors()
            allowed = budget * first.var(-1, correction=0).mean()
            return lambda: bool((errors() - first).square().mean() <= allowed)
        loss = self.probe(self.parts[0], size).loss
        before = loss()
        return lambda: bool(loss() <= before + budget * before.abs())

    def intervene(self) -> Report:
        within_budget, trials, recycled = self.judge(), {}, {}
        # The critics' errors set β. So they take part in the search even where they are to stay.
        for part in self.parts if self.settings.networks == "actor" else self.chosen:
            if part not in self.chosen and len(part.network.layers) > len(part.initial.layers):
                continue  # Injected layers have no initial weights.
            batch = self.probe(part, self.settings.reset_batch_size).inputs
            if part in self.chosen:  # Ridge resets kill units below, and never bring them back.
                dead = dormant(part.network, batch, 0)
                recycled[part] = recycle(part, dead, self.reset_generator)
            trials[part] = Trial(part, batch)

        def fits(beta: float) -> bool:
            for trial in trials.values():
                trial.move(beta)
            if within_budget():
                return True
            for trial in trials.values():
                trial.refit()
            return within_budget()

        beta = largest(fits)
        report: Report = {}
        for part, trial in trials.items():
            if beta and part in self.chosen:
                part.optimizer.forget(x for layer in trial.kept for x in layer.linear_parameters)
                part.copy_to_target(part.network.layers)
            else:
                trial.undo()
            if part in self.chosen:
                figures = {"beta": beta, "share_moved": trial.moved, "recycled": recycled[part]}
                report |= {f"{part.name}_{name}": figure for name, figure in figures.items()}
        return report


def largest(fits: Callable[[float], bool]) -> float:
    """The largest of `BETAS` that fits, which is also the last one tried, or else 0."""
    if fits(BETAS[0]):
        return BETAS[0]
    place = bisect.bisect_left(BETAS, True, lo=1, key=fits)  # The error rises with β.
    return BETAS[place] if place < len(BETAS) and fits(BETAS[place]) else 0.0
