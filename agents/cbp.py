"""Continual backprop (Dohare et al., 2024): keep replacing the least useful mature units.

A unit's utility is a running mean of |activation| · Σ|outgoing weights|.
As one file: `zoo export cbp -o cbp.py`.
"""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .bounds import Decay, Natural, Share
from .learner import Part, Report
from .method import Method
from .networks import Layer
from .recycle import outgoing, recycle


class Ledger:
    """The utilities and ages of one hidden layer's units."""

    def __init__(self, layer: Layer) -> None:
        self.utility = torch.zeros_like(layer.bias)
        self.born = torch.zeros_like(layer.bias, dtype=torch.long)
        # The same dates in order, on the host: counting the mature never waits for a GPU.
        self.birthdays = np.zeros(layer.units, np.int64)
        self.credit = np.zeros(1)  # replacements owed

    def owed(self, now: int, s: "ContinualBackprop.Settings") -> int:
        self.credit += s.replacement_rate * self.birthdays.searchsorted(now - s.maturity)
        return int(self.credit[0])

    def retire(self, count: int, now: int, s: "ContinualBackprop.Settings") -> Tensor:
        """Mark the `count` least useful mature units, and enter them as new."""
        age = now - self.born
        utility = self.utility / (1 - s.utility_decay**age)  # The mean started at zero.
        order = utility.masked_fill(age <= s.maturity, torch.inf).argsort(stable=True)
        mask = torch.zeros_like(age, dtype=torch.bool).scatter_(-1, order[..., :count], True)
        self.utility.masked_fill_(mask, 0)
        self.born.masked_fill_(mask, now)
        self.birthdays[:] = np.concatenate([self.birthdays[count:], np.full(count, now)])
        self.credit -= count
        return mask

    def state(self) -> dict[str, Any]:
        return vars(self)


class ContinualBackprop(Method):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Method.Settings):
        replacement_rate: Share = 1e-4  # of the mature units, at each update
        maturity: Natural = 100  # updates for which a new unit is safe
        utility_decay: Decay = 0.99

    settings: Settings
    unsaved = (*Method.unsaved, "seen")

    def setup(self) -> None:
        self.ledgers = {p.name: [Ledger(x) for x in p.network.layers[:-1]] for p in self.chosen}
        self.replaced = dict.fromkeys(self.ledgers, 0)
        self.clock = 0  # updates under this method, which in a branch are not all
        self.seen: dict[str, dict[torch.nn.Module, tuple[Tensor, Tensor]]] = {}

    def step(self) -> None:
        with contextlib.ExitStack() as stack:
            for part in self.chosen:
                self.seen[part.name] = stack.enter_context(part.network.recording())
            super().step()
        self.seen.clear()

    def descend(self, part: Part, loss: Tensor) -> None:
        super().descend(part, loss)
        layers = part.network.layers
        for index, ledger in enumerate(self.ledgers.get(part.name, [])):
            layer = layers[index]
            activity = layer.by_unit(self.seen[part.name][layer][1].detach()).abs().mean(-2)
            columns = layers[index + 1].weight.detach().abs().sum(len(layer.stack), keepdim=True)
            reach = outgoing(layer, columns).sum((-4, -3, -1))
            ledger.utility.lerp_(activity * reach, 1 - self.tensor_settings.utility_decay)

    def update(self) -> None:
        super().update()
        self.clock += 1
        for name, ledgers in self.ledgers.items():
            owed = [ledger.owed(self.clock, self.settings) for ledger in ledgers]
            if any(owed):
                pairs = zip(ledgers, owed, strict=True)
                masks = [ledger.retire(count, self.clock, self.settings) for ledger, count in pairs]
                recycle(getattr(self, name), masks, self.reset_generator)
                self.replaced[name] += sum(int(mask.sum()) for mask in masks)

    def counts(self) -> Report:
        return {f"{name}_replaced": count for name, count in self.replaced.items()}
