"""DroQ (Hiraoka et al., 2022): REDQ with two critics, whose dropout stands in for the others."""

import dataclasses
from dataclasses import dataclass

import torch

from .core.settings import Count, Decay
from .nets.modes import Plan
from .nets.network import Network
from .redq import REDQ


class DroQ(REDQ):
    @dataclass(frozen=True, kw_only=True)
    class Settings(REDQ.Settings):
        critics: Count = 2
        target_critics: Count | None = None
        critic_dropout: Decay = 0.01

    def layout(self, plan: Plan, generator: torch.Generator) -> Network:
        if plan.stack:  # `layer_norm` adds one to the actor too.
            plan = plan._replace(s=dataclasses.replace(plan.s, layer_norm=True))
        return super().layout(plan, generator)
