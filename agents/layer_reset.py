"""Resets of the last layers (Nikishin et al., 2022). The earlier ones and the temperature stay.

As one file: `zoo export layer-reset -o layer_reset.py`.
"""

from dataclasses import dataclass

from .bounds import Count
from .learner import Part
from .method import Periodic
from .sr_sac import reset_layers


class LayerReset(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        period: Count = 2_560_000
        layers: Count = 2  # counted from the output layer, which is one of them

        def __post_init__(self) -> None:
            super().__post_init__()
            if self.layers > self.hidden_layers + 1:
                raise ValueError("layers is more than the hidden_layers and the output layer")
            if self.adalin_alpha == "network":
                raise ValueError("layer-reset cannot split adalin_alpha=network: use layer")

    settings: Settings

    def reset(self, part: Part) -> None:
        reset_layers(part, self.settings.layers, self.reset_generator)
