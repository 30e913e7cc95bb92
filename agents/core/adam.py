"""Adam as plain tensor arithmetic, so that it compiles together with the losses."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .settings import AdamSettings, LearnerSettings
from .state import changes, replayed, restored, saved_form

ADAM_KEYS = [field.name for field in dataclasses.fields(AdamSettings)]


def flush(x: Tensor) -> Tensor:
    """Zero what is about to become a denormal number, as the moments of dead units do. Many CPUs
    are very slow on those, and their flush mode is for one thread, and changes the simulator."""
    return F.hardshrink(x, 1e-30)


def coefficients(s: AdamSettings, factor: float = 1.0) -> list[float]:
    numbers = [s.learning_rate * factor, 1 - s.learning_rate * factor * s.weight_decay, s.adam_eps]
    for beta in (s.adam_beta1, s.adam_beta2):
        numbers += [beta, 1 - beta, math.log(beta) if beta else -math.inf]
    return numbers


class Adam:
    """Adam with a step count for each parameter. All state changes in place."""

    def __init__(self, parameters: Iterable[tuple[str, Tensor]], settings: AdamSettings) -> None:
        self.offered = dict(parameters)  # the frozen ones too
        self.parameters = {name: p for name, p in self.offered.items() if p.requires_grad}
        trained = list(self.parameters.values())
        self.moments = {p: (torch.zeros_like(p), torch.zeros_like(p)) for p in trained}
        self.steps = trained[0].new_zeros(len(trained))
        self.numbers = self.steps.new_tensor(coefficients(settings))
        self._written, self._factor = tuple(coefficients(settings)), 1.0
        self.settings = self.given = settings

    @property
    def settings(self) -> AdamSettings:
        """They may be replaced. A compiled step follows, as it reads them from `numbers`."""
        return self._settings

    @settings.setter
    def settings(self, settings: AdamSettings) -> None:
        self._settings = settings
        self.decays = settings.weight_decay > 0
        self.decay_by(self._factor)

    def decay_by(self, factor: float) -> None:
        """Multiplies the learning rate. A decay sets it before each step, so it is not saved."""
        wanted, self._factor = coefficients(self._settings, factor), factor
        for index, number in enumerate(wanted):
            if number != self._written[index]:
                self.numbers[index].fill_(number)
        self._written = tuple(wanted)

    def track(self, parameters: Iterable[tuple[str, Tensor]]) -> None:
        """Train the unfrozen ones of these named parameters. Known ones keep their state."""
        counts = dict(zip(self.moments, self.steps.tolist(), strict=True))
        new = Adam(parameters, self.settings)
        self.offered |= new.offered
        self.parameters = new.parameters
        self.moments = {p: self.moments.get(p, zeros) for p, zeros in new.moments.items()}
        self.steps = new.steps.new_tensor([counts.get(p, 0.0) for p in self.moments])

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, list(self.moments))
        with torch.no_grad():
            self.steps.add_(1)
            for p, change in zip(self.moments, self.changes(gradients), strict=True):
                if self.decays:
                    p.copy_(flush(p * self.numbers[1]))
                p.sub_(change)

    def changes(self, gradients: Iterable[Tensor]) -> Iterable[Tensor]:
        """Update the moments, and give the amount to subtract from each parameter."""
        rate, _, eps, beta1, rest1, log1, beta2, rest2, log2 = self.numbers.unbind()
        first, second = (-torch.expm1(self.steps * log) for log in (log1, log2))  # 1 − βᵗ
        # Stacking makes the compiler work these out once, instead of once for each weight.
        scales = torch.stack([first.reciprocal() * rate, second.rsqrt()], 1)
        for (mean, square), g, scale in zip(self.moments.values(), gradients, scales, strict=True):
            mean.copy_(flush(beta1 * mean + rest1 * g))
            square.copy_(flush(beta2 * square + rest2 * g * g))
            yield scale[0] * mean / (square.sqrt() * scale[1] + eps)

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

    def state_dict(self) -> dict[str, Any]:
        changed = changes(self.given, self.settings, ADAM_KEYS)
        return {**saved_form(self.state()), **({"changed settings": changed} if changed else {})}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = dict(state)
        self.settings = replayed(self.given, state.pop("changed settings", {}))
        if state.keys() != self.parameters.keys():  # Some were frozen or thawed during the run.
            self.track((name, self.offered[name]) for name in state)
        restored(self.state(), state, self.steps.device)


class SGD(Adam):
    """Keeps Adam's layout with moments of zero, so that methods treat both alike."""

    def changes(self, gradients: Iterable[Tensor]) -> Iterable[Tensor]:
        return (self.numbers[0] * gradient for gradient in gradients)


def decay_factor(s: LearnerSettings, updates: int) -> float:
    """Takes `learning_rate` linearly to `final_learning_rate`, where it stays."""
    assert s.final_learning_rate is not None and s.decay_updates
    return 1 + min(1, updates / s.decay_updates) * (s.final_learning_rate / s.learning_rate - 1)
