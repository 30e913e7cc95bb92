"""AdaLin (Razavi Rohani et al., 2025): an activation that turns linear where it saturates.

    f(x) = φ(x) + α · x · stopgrad(cos(π/2 · |φ′(x)| / L)),    L = max |φ′|

The module works in any model. The zoo's networks have it under the setting `adalin`.
"""

import math
from typing import Self

import torch
from torch import Tensor, nn

from .core.settings import NetworkSettings
from .nets.activations import BASES

LEAK = 0.01


def gate(x: Tensor, base: str) -> Tensor:
    """cos(π/2 · |φ′(x)| / L): 0 where the base is steepest, and 1 where it is flat."""
    match base:
        case "relu":  # The piecewise-linear bases need no cosine per element.
            return (x <= 0).to(x.dtype)
        case "leaky_relu":
            return (x <= 0).to(x.dtype) * math.cos(math.pi / 2 * LEAK)
        case "tanh":
            slope = 1 - x.tanh().square()
        case "gelu":
            density = torch.exp(-x.square() / 2) / math.sqrt(2 * math.pi)
            slope = ((1 + torch.erf(x / math.sqrt(2))) / 2 + x * density) / 1.1289
        case "silu":
            slope = x.sigmoid() * (1 + x * (1 - x.sigmoid())) / 1.0998
        case _:
            slope = x.clamp(max=0).exp()
    return torch.cos(math.pi / 2 * slope)


class AdaLin(nn.Module):
    """AdaLin with one learned α per unit, drawn from U[0, 1). With `units=1`, all share one α.

    `dim` is the axis of the units. By default it is the last one, or the channels of a batch of
    images. `stack` gives leading axes of independent copies, for inputs (*stack, batch, units).
    """

    def __init__(
        self, units: int, base: str = "relu", *, dim: int | None = None, stack: tuple[int, ...] = ()
    ) -> None:
        super().__init__()
        if base not in BASES:
            raise ValueError(f"AdaLin has no base {base!r}. Choose from {', '.join(BASES)}.")
        self.base, self.dim = base, dim
        self.alpha = nn.Parameter(torch.rand(*stack, units))

    @classmethod
    def of(cls, s: NetworkSettings, units: int, dim: int, stack: tuple[int, ...] = ()) -> Self:
        """As the settings describe it. Its layer's `redraw` sets α, from a run's generator."""
        alphas = units if s.adalin_alpha in ("unit", "fixed") else 1
        with torch.random.fork_rng(devices=[]):
            module = cls(alphas, s.activation, dim=dim, stack=stack)
        return module.requires_grad_(s.adalin_alpha != "fixed")

    def forward(self, x: Tensor) -> Tensor:
        alpha: Tensor = self.alpha
        if alpha.ndim > 1:
            alpha = alpha.unsqueeze(-2)
        elif len(alpha) > 1:
            alpha = alpha.view(-1, *[1] * (x.ndim - 1 - self.unit_axis(x)))
        exact = x.detach().to(torch.promote_types(x.dtype, torch.float32))
        return BASES[self.base](x) + (alpha * (x * gate(exact, self.base))).to(x.dtype)

    def unit_axis(self, x: Tensor) -> int:
        units = len(self.alpha)
        usual = {3: [1, 2], 4: [1], 5: [1]}.get(x.ndim, [x.ndim - 1])
        axes = usual if self.dim is None else [self.dim % x.ndim]
        fitting = [axis for axis in axes if x.shape[axis] == units]
        if len(fitting) != 1:
            raise ValueError(
                f"AdaLin cannot tell which axis of {tuple(x.shape)} holds its {units} units. "
                "Check the number of units, or name the axis with `dim`."
            )
        return fitting[0]

    def extra_repr(self) -> str:
        return f"{self.alpha.shape[-1]}, base={self.base!r}"
