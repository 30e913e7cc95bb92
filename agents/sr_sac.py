"""SR-SAC (D'Oro et al., 2023): start the networks again from nothing, and keep the buffer."""

from dataclasses import dataclass

from .core.part import Part
from .core.recycle import reset_layers
from .core.settings import Count, Report
from .method import Method, Periodic


class SRSAC(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        period: Count = 2_560_000

    def reset(self, part: Part) -> Report | None:
        reset_layers(part, part.network.layers, self.reset_generator)
        if part.network.architecture:  # Not all of its parameters are in layers.
            reset_layers(part, [part.network.rest()], self.reset_generator)
        self.learner.restarted(part)
        return None

    def objection(self, other: Method, together: bool) -> str | None:
        reason = "the second would act only at a full reset, which leaves it nothing to do"
        return reason if together else None
