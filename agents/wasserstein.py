"""Wasserstein regularisation (Lewandowski et al., 2024): L2 Init between sorted weights.

Each loss gains strength · ‖sort(θ) − sort(θ₀)‖², tensor by tensor, so weights may move freely as
long as their distribution stays. As one file: `zoo export wasserstein -o wasserstein.py`.
"""

from torch import Tensor

from .l2_init import L2Init
from .learner import Part


def sorted_values(weight: Tensor, stack: tuple[int, ...]) -> Tensor:
    """(*stack, ...) → (*stack, values), so that each critic is sorted by itself."""
    return weight.flatten(len(stack)).sort(stable=True).values


class Wasserstein(L2Init):
    def setup(self) -> None:
        self.sorted_initial = {
            f"{part.name}.{name}": sorted_values(weight, part.network.stack)
            for part in self.chosen
            for name, weight in part.initial.named_parameters()
        }

    def distance(self, part: Part, name: str, weight: Tensor) -> Tensor:
        initial = self.sorted_initial[f"{part.name}.{name}"]
        return (sorted_values(weight, part.network.stack) - initial).square().sum()
