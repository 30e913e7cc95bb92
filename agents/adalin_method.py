"""AdaLin as a method: it gives the networks the activation of adalin.py."""

from dataclasses import dataclass, field
from typing import Literal

from .core.part import Part
from .method import Method
from .nets.network import Layer


class AdaLinMethod(Method):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Method.Settings):
        adalin: bool = True  # the learner's own setting, with another default
        networks: Literal["both"] = field(default="both", init=False)

        def __post_init__(self) -> None:
            if not self.adalin:
                raise ValueError("the agent adalin cannot have adalin: false; that agent is sac")

    def setup(self) -> None:
        if not all(map(self.treats, self.chosen)):
            raise ValueError("adalin needs networks that were made with the setting adalin=True")

    def treats(self, part: Part) -> list[Layer]:
        return [layer for layer in part.network.layers if layer.alpha is not None]
