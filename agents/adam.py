"""Adam as plain tensor arithmetic, so that it compiles together with the losses."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from .bounds import Decay, NonNegative, Positive


@dataclass(frozen=True, kw_only=True)
class AdamSettings:
    learning_rate: Positive = 3e-4
    adam_beta1: Decay = 0.9
    adam_beta2: Decay = 0.999
    adam_eps: Positive = 1.5e-4
    weight_decay: NonNegative = 0.0  # decoupled, as in AdamW


def flush(x: Tensor) -> Tensor:
    """Zero what is about to become a denormal number, which many CPUs handle very slowly.

    The moments of dead units decay into that range. The processor's own flush mode is no cure:
    it holds for one thread only, and would change the simulator's arithmetic too.
    """
    return F.hardshrink(x, 1e-30)


class Adam:
    """Adam with a step count for each parameter. All state changes in place."""

    def __init__(self, parameters: Iterable[tuple[str, Tensor]], settings: AdamSettings) -> None:
        self.settings = settings
        self.parameters: dict[str, Tensor] = {}
        self.moments: dict[Tensor, tuple[Tensor, Tensor]] = {}
        self.steps = torch.zeros(0)
        self.track(parameters)

    def track(self, parameters: Iterable[tuple[str, Tensor]]) -> None:
        """Train the unfrozen ones of these named parameters. Known ones keep their state."""
        counts = dict(zip(self.moments, self.steps.tolist(), strict=True))
        self.parameters = {name: p for name, p in parameters if p.requires_grad}
        trained = list(self.parameters.values())
        self.moments = {
            p: self.moments.get(p) or (torch.zeros_like(p), torch.zeros_like(p)) for p in trained
        }
        self.steps = trained[0].new_tensor([counts.get(p, 0.0) for p in trained])

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, list(self.moments))
        with torch.no_grad():
            self.steps.add_(1)
            for p, change in zip(self.moments, self.changes(gradients), strict=True):
                if decay := self.settings.weight_decay:
                    p.copy_(flush(p * (1 - self.settings.learning_rate * decay)))
                p.sub_(change)

    def changes(self, gradients: Iterable[Tensor]) -> Iterable[Tensor]:
        """Update the moments, and give the amount to subtract from each parameter."""
        s = self.settings
        beta1, beta2 = s.adam_beta1, s.adam_beta2
        first, second = (
            -torch.expm1(self.steps * (math.log(beta) if beta else -math.inf))  # 1 − βᵗ
            for beta in (beta1, beta2)
        )
        # Stacking makes the compiler work these out once, instead of once for each weight.
        scales = torch.stack([s.learning_rate / first, second.rsqrt()], 1)
        for (mean, square), g, scale in zip(self.moments.values(), gradients, scales, strict=True):
            mean.copy_(flush(beta1 * mean + (1 - beta1) * g))
            square.copy_(flush(beta2 * square + (1 - beta2) * g * g))
            yield scale[0] * mean / (square.sqrt() * scale[1] + s.adam_eps)

    def forget(self, parameters: Iterable[Tensor]) -> None:
        """Restore the moments and the step counts of these parameters to their start."""
        chosen = set(parameters)
        for (p, moments), count in zip(self.moments.items(), self.steps, strict=True):
            if p in chosen:
                for tensor in (*moments, count):
                    tensor.zero_()

    def state(self) -> dict[str, dict[str, Tensor]]:
        return {
            name: {"mean": self.moments[p][0], "square": self.moments[p][1], "step": count}
            for (name, p), count in zip(self.parameters.items(), self.steps, strict=True)
        }
