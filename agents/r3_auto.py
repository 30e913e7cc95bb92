"""R3 with no β to tune. This is Plasticity Zoo's own method, not the paper's.

At each reset a network's dead units are recycled. Then its last hidden layer moves as far toward
its initial weights as a budget on the rise of the network's loss allows, judged on a second
batch. Where the task has just changed, the loss is high whatever the weights, and the layer
forgets freely. Critics whose values have diverged hold nothing worth keeping: then the agent
starts again.
As one file: `zoo export r3-auto -o r3_auto.py`.
"""

import bisect
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from .bounds import Count, NonNegative
from .learner import Part, Report
from .networks import Layer
from .r3 import assign, ridge_path, with_bias
from .recycle import dormant, recycle
from .sr_sac import SRSAC

BETAS = [10 ** (quarter / 4) for quarter in range(36, -25, -1)]  # from 1e9 down to 1e-6
REFIT_RIDGE = 1e-3  # × the mean square of the features


def refit(head: Layer, features: Tensor, outputs: Tensor) -> None:
    """Add to `head` the D that minimises mean ‖(W + D) h − output‖² + λ ‖D‖²."""
    h, weights = F.pad(features.double(), (0, 1), value=1), with_bias(head)
    moment = h.mT @ h / h.shape[-2]
    diagonal = moment.diagonal(dim1=-2, dim2=-1)
    diagonal += REFIT_RIDGE * diagonal.mean(-1, keepdim=True)
    missing = h.mT @ (outputs - h @ weights.mT) / h.shape[-2]
    assign(head, weights + torch.linalg.solve(moment, missing).mT)


class R3Auto(SRSAC):
    @dataclass(frozen=True, kw_only=True)
    class Settings(SRSAC.Settings):
        period: Count = 51_200
        reset_batch_size: Count = 2048  # samples for X, and as many again to judge by
        budget: NonNegative = 1.0  # by what share of itself a network's loss may rise
        actor_budget: NonNegative = 0.002  # the same for the actor, whose loss is about −Q

    settings: Settings
    looks_ahead = True

    def diverged(self, critic: Part) -> bool:
        """Whether mean |Q| has grown by twice what the largest reward and entropy bonus allow."""
        s = self.settings
        inputs = self.probe(critic, s.reset_batch_size).inputs
        growth = critic.network(inputs).abs().mean() - critic.initial(inputs).abs().mean()
        reward = self.buffer.rewards.abs().max()
        bonus = s.initial_temperature * self.action_size * math.log(2)
        return bool((1 - s.discount) * growth > 2 * (reward + bonus))

    def intervene(self) -> Report:
        if not any(self.diverged(part) for part in self.chosen if part.name == "critic"):
            return super().intervene()
        for part in self.chosen:
            super().reset(part)
        return {"restarted": 1}

    def reset(self, part: Part) -> Report:
        s, network = self.settings, part.network
        layer, head = network.layers[-2:]
        batch = self.probe(part, s.reset_batch_size).inputs
        loss = self.probe(part, s.reset_batch_size).loss
        before, outputs = loss(), network(batch)
        allowed = before + (s.actor_budget if part.name == "actor" else s.budget) * before.abs()

        # Ridge resets kill units of the layer below, and nothing else would bring those back.
        dead = dormant(network, batch, threshold=0)
        recycle(part, dead, self.reset_generator)
        recycled = {"recycled": sum(int(mask.sum()) for mask in dead)}

        inputs = network.record(batch)[layer][0]
        weights, head_weights = with_bias(layer), with_bias(head)
        # A reference at the layer's norm, as in R3, would never undo the growth of the weights.
        move = ridge_path(layer, part.initial.layers[-2], inputs, rescale=False)
        report: Report = {}

        def fits(beta: float) -> bool:
            assign(head, head_weights)
            report.update(beta=beta, share_moved=move(beta))
            if loss() <= allowed:
                return True
            refit(head, layer(inputs), outputs)
            return bool(loss() <= allowed)

        if fits(BETAS[0]):
            return report | recycled
        place = bisect.bisect_left(BETAS, True, lo=1, key=fits)  # The loss rises with β.
        if place < len(BETAS) and fits(BETAS[place]):  # The search may have ended on a miss.
            return report | recycled
        assign(layer, weights)
        assign(head, head_weights)
        return {"beta": 0.0, "share_moved": 0.0} | recycled
