"""ReDo (Sokar et al., 2023): recycle the dormant units.

A unit is dormant when its mean |activation|, divided by its layer's mean of those, is at most the
threshold. As one file: `zoo export redo -o redo.py`.
"""

from dataclasses import dataclass

from .bounds import Count, NonNegative
from .learner import Part, Report
from .method import Periodic
from .recycle import dormant, recycle


class ReDo(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        threshold: NonNegative = 0.0
        reset_batch_size: Count = 256  # samples for the scores

    settings: Settings

    def notes(self) -> list[str]:
        s = self.settings
        if s.threshold > 0 or (s.activation == "relu" and not s.adalin):
            return []
        name = "AdaLin" if s.adalin else s.activation
        return [f"{name} is 0 only by rounding, so threshold 0 recycles nothing else. Try 0.1."]

    def reset(self, part: Part) -> Report:
        s = self.settings
        masks = dormant(part.network, self.probe(part, s.reset_batch_size).inputs, s.threshold)
        recycle(part, masks, self.reset_generator)
        return {"recycled": sum(int(mask.sum()) for mask in masks)}
