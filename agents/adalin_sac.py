"""SAC with AdaLin activations."""

from dataclasses import dataclass

from .sac import SAC


class AdaLinSAC(SAC):
    @dataclass(frozen=True, kw_only=True)
    class Settings(SAC.Settings):
        adalin: bool = True

        def __post_init__(self) -> None:
            super().__post_init__()
            if not self.adalin:
                raise ValueError("the agent adalin cannot have adalin: false; that agent is sac")
