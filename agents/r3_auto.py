"""R3 with no β to tune. This is Plasticity Zoo's own method, not the paper's.

At each reset a network's dead units are recycled. Then its last hidden layer moves as far toward
its initial weights as a budget on the rise of the network's loss allows, judged on a second
batch. Where the task has just changed, the loss is high whatever the weights, and the layer
forgets freely. Critics whose values have diverged hold nothing worth keeping: then the agent
starts again.
"""

import bisect
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from .core.part import Part
from .core.recycle import dormant, recycle
from .core.settings import Count, NonNegative, Report, setting
from .method import Method, Periodic
from .nets.network import Layer
from .r3 import assign, one_ridge, ridge_path, second_moment, with_bias
from .sr_sac import restart

BETAS = [10 ** (quarter / 4) for quarter in range(36, -25, -1)]  # from 1e9 down to 1e-6
REFIT_RIDGE = 1e-3  # × the mean square of the features


def refit(head: Layer, features: Tensor, wanted: Tensor) -> None:
    """Add to `head` the D that minimises mean ‖(W + D) h − wanted‖² + λ ‖D‖²."""
    h, weights = rows(head, features), with_bias(head)
    moment = second_moment(features, head)
    diagonal = moment.diagonal(dim1=-2, dim2=-1)
    diagonal += REFIT_RIDGE * diagonal.mean(-1, keepdim=True)
    missing = h.mT @ (wanted - h @ weights.mT) / h.shape[-2]
    assign(head, weights + torch.linalg.solve(moment, missing).mT)


def rows(layer: Layer, inputs: Tensor) -> Tensor:
    """What `with_bias(layer)` multiplies, (*stack, samples, columns)."""
    x = layer.patches(inputs).double().flatten(len(layer.stack), -2)
    return F.pad(x, (0, int(layer.bias is not None)), value=1)


class R3Auto(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        period: Count = 51_200
        reset_batch_size: Count = setting(2048, "samples for X, and as many again to judge by")
        budget: NonNegative = setting(1.0, "by what share of itself a network's loss may rise")
        actor_budget: NonNegative = setting(0.002, "the same for the actor's, about −Q", "rl")

    settings: Settings
    looks_ahead = ridge = True

    def treats(self, part: Part) -> list[Layer]:
        network = part.network
        return [x for x in network.layers if x in network.groups or x in network.features()]

    def objection(self, other: Method, together: bool) -> str | None:
        return one_ridge(other)

    def intervene(self) -> Report:
        size, generator = self.settings.reset_batch_size, self.reset_generator
        if not any(self.learner.diverged(part, size, generator) for part in self.chosen):
            return super().intervene()
        for part in self.chosen:
            restart(self, part)
        return {"restarted": 1}

    def reset(self, part: Part) -> Report:
        s, network = self.settings, part.network
        layers, heads = network.features(), network.heads
        batch = self.probe(part, s.reset_batch_size).inputs
        loss = self.probe(part, s.reset_batch_size).loss
        before, seen = loss(), network.record(batch)
        outputs = {head: head.by_unit(seen[head][1]) for head in heads}
        allowed = before + (s.actor_budget if part.name == "actor" else s.budget) * before.abs()

        # Ridge resets kill units of the layer below, and nothing else would bring those back.
        recycled = {"recycled": recycle(part, dormant(network, batch, 0), self.reset_generator)}

        seen, kept = network.record(batch), {x: with_bias(x) for x in (*layers, *heads)}
        # A reference at the layer's norm, as in R3, would never undo the growth of the weights.
        moves = [
            ridge_path(x, with_bias(network.twin(x, part.initial)), seen[x][0], False)
            for x in layers
        ]
        report: Report = {}

        def fits(beta: float) -> bool:
            for head in heads:
                assign(head, kept[head])
            report.update(beta=beta, share_moved=sum(move(beta) for move in moves) / len(moves))
            if loss() <= allowed:
                return True
            now = network.record(batch)
            for head in heads:
                refit(head, now[head][0], outputs[head])
            return bool(loss() <= allowed)

        if fits(BETAS[0]):
            return report | recycled
        place = bisect.bisect_left(BETAS, True, lo=1, key=fits)  # The loss rises with β.
        if place < len(BETAS) and fits(BETAS[place]):  # The search may have ended on a miss.
            return report | recycled
        for layer, weights in kept.items():
            assign(layer, weights)
        return {"beta": 0.0, "share_moved": 0.0} | recycled
