"""Carries settings that change during a run to the tensors and the optimisers that use them."""

import dataclasses
import math
import types
from typing import Any

import torch

from .adam import ADAM_KEYS, Adam


class LiveSettings:
    """`tensors` has each numeric setting as a tensor, which a compiled update can follow."""

    def __init__(self, settings: Any, device: torch.device) -> None:
        self.applied = settings
        values = {
            field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)
        }
        self.tensors = types.SimpleNamespace(
            **{
                key: torch.tensor(value, dtype=torch.float64, device=device)
                for key, value in values.items()
                if isinstance(value, float | int)
            }
        )

    def apply(self, settings: Any, of_networks: list[Adam], others: list[Adam]) -> None:
        """Pass on only what has changed, so that an optimiser keeps a value of its own."""
        before, self.applied = vars(self.applied), settings
        new = {key: value for key, value in vars(settings).items() if value != before[key]}
        for key in new.keys() & vars(self.tensors).keys():
            getattr(self.tensors, key).fill_(math.nan if new[key] is None else new[key])
        shared = {key: new[key] for key in ADAM_KEYS if key in new}
        for optimizers, left_out in (of_networks, ""), (others, "weight_decay"):
            own = {key: value for key, value in shared.items() if key != left_out}
            for optimizer in optimizers if own else ():
                optimizer.settings = dataclasses.replace(optimizer.settings, **own)


def decay_factor(settings: Any, updates: int) -> float:
    """Takes `learning_rate` linearly to `final_learning_rate`, where it stays."""
    done = min(1, updates / settings.decay_updates)
    return float(1 + done * (settings.final_learning_rate / settings.learning_rate - 1))
