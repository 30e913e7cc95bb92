"""ReDo (Sokar et al., 2023): recycle the dormant units.

A unit is dormant when its mean |activation|, divided by its layer's mean of those, is at most the
threshold.
"""

from dataclasses import dataclass

from .core.part import Part
from .core.recycle import dormant, recycle
from .core.settings import Count, NonNegative, Report, setting
from .method import Periodic
from .nets.network import Layer


class ReDo(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        threshold: NonNegative = setting(0.0, "the highest score of a dormant unit")
        reset_batch_size: Count = setting(256, "samples for the scores")

    settings: Settings

    def reset(self, part: Part) -> Report:
        s = self.settings
        masks = dormant(part.network, self.probe(part, s.reset_batch_size).inputs, s.threshold)
        return {"recycled": recycle(part, masks, self.reset_generator)}

    def treats(self, part: Part) -> list[Layer]:
        return part.network.groups

    def notes(self) -> list[str]:
        names = {layer.activation_name for part in self.chosen for layer in self.treats(part)}
        return [
            f"{name} is 0 only by rounding, so threshold 0 recycles nothing else. Try 0.1."
            for name in sorted(names - {"relu", "relu6"})
            if self.settings.threshold == 0
        ]
