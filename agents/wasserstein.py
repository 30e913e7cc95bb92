"""Wasserstein regularisation (Lewandowski et al., 2024): L2 Init between sorted weights.

Each loss gains strength · ‖sort(θ) − sort(θ₀)‖², tensor by tensor, so weights may move freely as
long as their distribution stays.
"""

import torch
from torch import Tensor

from .core.part import Part
from .l2_init import L2Init


def ascending(rows: Tensor) -> Tensor:
    """Each row's `argsort`. On a CPU, single rows of integers sort ten times as fast as floats."""
    bits = rows.detach().float().view(torch.int32)
    keys = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits)  # in the order of the floats
    return torch.stack([row.argsort(stable=True) for row in keys])


def by_network(weight: Tensor, part: Part) -> Tensor:
    """One row for each network of the part, so that each critic is sorted by itself."""
    if weight.ndim > 1 and weight.stride(-1) > 1:  # The memory's order needs no copy.
        weight = weight.mT
    return weight.reshape(*part.network.stack or (1,), -1)


class Wasserstein(L2Init):
    def setup(self) -> None:
        self.sorted_initial = {
            f"{part.name}.{name}": weight.flatten(len(part.network.stack)).sort().values
            for part in self.chosen
            for name, weight in part.initial.named_parameters()
        }

    def distance(self, part: Part, name: str, weight: Tensor) -> Tensor:
        now = by_network(weight, part)
        initial = by_network(self.sorted_initial[f"{part.name}.{name}"], part)
        same_rank = torch.empty_like(now).scatter(1, ascending(now), initial)
        return (now - same_rank).square().sum()
