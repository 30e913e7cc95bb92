"""The methods that a learner holds, called as one."""

import itertools

import torch
from torch import Tensor

from ..method import Method
from .part import Part
from .settings import Report


class Combination(list[Method]):
    """They act in their order."""

    by_period = True  # If not, a runner says when they intervene, unless that is a single time.

    def due(self, updates: int) -> list[Method]:
        due = [m for m in self if updates in m.schedule and updates != m.last_intervention]
        return [m for m in due if self.by_period or m.once]

    def intervene(self, method: Method) -> Report:
        with torch.no_grad():
            report = method.intervene()
        method.last_intervention = method.updates
        return report

    def penalized(self, part: Part, loss: Tensor) -> Tensor:
        watched = dict(part.seen)  # A method's own passes must not take the place of these.
        for method in self:
            if part in method.chosen and (penalty := method.penalty(part)) is not None:
                loss = loss + penalty
            part.seen.update(watched)
        return loss

    @torch.no_grad()
    def after_step(self, part: Part) -> None:
        watched = dict(part.seen)
        for method in self:
            if part in method.chosen:
                method.after_step(part)
            part.seen.update(watched)

    def after_update(self) -> None:
        for method in self:
            if type(method).after_update is not Method.after_update:  # `no_grad` takes a while.
                with torch.no_grad():
                    method.after_update()

    def labelled(self, method: Method, report: Report) -> Report:
        """With several methods, each has its own columns."""
        return {f"{method.name}.{k}": v for k, v in report.items()} if len(self) > 1 else report

    def counts(self) -> Report:
        return {k: v for method in self for k, v in self.labelled(method, method.counts()).items()}

    def check(self, between_tasks: bool = False) -> None:
        """Refuse a pair that makes no sense. `between_tasks`, all interventions coincide."""
        for first, second in itertools.permutations(self, 2):
            if first.name == second.name:
                raise ValueError(f"{first.name} is named twice")
            if {first.settings.networks, second.settings.networks} == {"actor", "critic"}:
                continue
            ours, theirs = first.schedule, second.schedule
            together = bool(ours and theirs) and (
                between_tasks or all(updates in ours for updates in theirs[:2])
            )
            if reason := first.objection(second, together):
                raise ValueError(f"{first.name} and {second.name} cannot be combined: {reason}")
