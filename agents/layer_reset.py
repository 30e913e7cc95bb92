"""Resets of the last layers (Nikishin et al., 2022). The earlier ones and the temperature stay."""

from dataclasses import dataclass

from .core.part import Part
from .core.recycle import reset_layers
from .core.settings import Count, setting
from .method import Periodic
from .nets.network import Layer


class LayerReset(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        period: Count = 2_560_000
        layers: Count = setting(2, "how many are reset: the output layer, and hidden ones")

    settings: Settings

    def setup(self) -> None:
        count = self.settings.layers
        for part in self.chosen:
            if count > 1 and part.network.tail(count) == part.network.tail(count - 1):
                raise ValueError("layers is more than the hidden_layers and the output layer")
            if part.network.splits_a_parameter(self.treats(part)):
                raise ValueError("layer-reset cannot split adalin_alpha=network: use layer")

    def treats(self, part: Part) -> list[Layer]:
        return part.network.tail(self.settings.layers)

    def reset(self, part: Part) -> None:
        reset_layers(part, self.treats(part), self.reset_generator)
