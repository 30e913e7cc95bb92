"""Continual backprop (Dohare et al., 2024): keep replacing the least useful mature units.

A unit's utility is a running mean of |activation| · Σ|outgoing weights|.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .core.part import Part
from .core.recycle import recycle
from .core.settings import Decay, Natural, Report, Share, setting
from .method import Method
from .nets.network import Layer


class Ledger:
    """The utilities and ages of one hidden layer's units."""

    def __init__(self, layer: Layer) -> None:
        self.utility = torch.zeros(*layer.stack, layer.units, device=layer.weight.device)
        self.born = torch.zeros_like(self.utility, dtype=torch.long)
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
        replacement_rate: Share = setting(1e-4, "of the mature units, at each update")
        maturity: Natural = setting(100, "updates for which a new unit is safe")
        utility_decay: Decay = setting(0.99, "of the running mean")

    settings: Settings
    watches = True

    def setup(self) -> None:
        self.ledgers = {p.name: [Ledger(layer) for layer in self.treats(p)] for p in self.chosen}
        self.replaced = dict.fromkeys(self.ledgers, 0)
        self.clock = 0  # updates under this method, which in a branch are not all

    def treats(self, part: Part) -> list[Layer]:
        return part.network.groups

    def after_step(self, part: Part) -> None:
        for layer, ledger in zip(self.treats(part), self.ledgers[part.name], strict=True):
            axis = len(layer.stack)
            activity = layer.by_unit(part.seen[layer][1]).abs().mean(-2)
            reach = sum(
                columns(weight.abs().sum(axis, keepdim=True)).flatten(axis + 1).sum(-1)
                for weight, columns in part.network.readers(layer)
            )
            utility = (activity * reach).to(ledger.utility)
            ledger.utility.lerp_(utility, 1 - self.tensor_settings.utility_decay)

    def after_update(self) -> None:
        self.clock += 1
        s = self.settings
        for part in self.chosen:
            ledgers = self.ledgers[part.name]
            now, idle = divmod(self.clock, self.learner.delay(part))
            owed = [] if idle else [ledger.owed(now, s) for ledger in ledgers]
            if any(owed):
                due = [x for x in zip(self.treats(part), ledgers, owed, strict=True) if x[2]]
                masks = {x: ledger.retire(count, now, s) for x, ledger, count in due}
                counts = {x: count * math.prod(x.stack) for x, _, count in due}
                made = recycle(part, masks, self.reset_generator, counts=counts)
                self.replaced[part.name] += made

    def counts(self) -> Report:
        return {f"{name}_replaced": count for name, count in self.replaced.items()}
