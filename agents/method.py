"""The two bases of a plasticity method. It serves SAC, a classifier or a user's model alike."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from .core.part import Part, Probe
from .core.seeds import seeded
from .core.settings import Count, Report, setting
from .core.stateful import Stateful
from .nets.network import Layer


class Host(Protocol):
    """What a method knows of the learner that holds it."""

    seed: int
    device: torch.device
    updates: int
    settings: Any

    @property
    def parts(self) -> list[Part]: ...
    def probe(self, part: Part, size: int, generator: torch.Generator) -> Probe: ...
    def change_settings(self, **changed: Any) -> None: ...
    def delay(self, part: Part) -> int: ...
    def restarted(self, part: Part) -> None: ...
    def td_errors(self, size: int, generator: torch.Generator) -> Callable[[], Tensor] | None: ...


class Method(Stateful):
    """Has its own settings, generator and state, and overrides some of the hooks."""

    @dataclass(frozen=True, kw_only=True)
    class Settings:
        networks: Literal["actor", "critic", "both"] = setting("both", "to treat", "rl", "fixed")

        def __post_init__(self) -> None:
            """Raise a ValueError for values that do not fit together."""

    settings: Settings
    unsaved = ("name", "learner")
    once = False  # It intervenes a single time.
    looks_ahead = False  # Between supervised tasks, `probe` gives the new task and not the old.
    watches = False  # In `penalty` and `after_step`, `part.seen` has the update's activations.

    def __init__(self, settings: Any = None, name: str = "") -> None:
        self.name: str = name or vars(type(self)).get("name", type(self).__name__)
        self.configure(settings or self.Settings(), torch.device("cpu"))

    def join(self, learner: Host) -> None:
        self.learner, self.last_intervention = learner, 0  # the learner's `updates` at that time
        self.configure(self.settings, learner.device)
        # A stream of its own: agents share their history until a method acts.
        self.reset_generator = seeded(learner.seed, 1)
        self.setup()
        if any(part.network.architecture for part in self.chosen):
            self.check_treats()

    def check_treats(self) -> None:
        for part in self.chosen if type(self).treats is not Method.treats else ():
            if not self.treats(part):
                why = "; ".join(part.network.notes())
                raise ValueError(f"{self.name} finds no layer of the {part.name} to treat: {why}")

    @property
    def chosen(self) -> list[Part]:
        other = {"actor": "critic", "critic": "actor"}.get(self.settings.networks)
        return [part for part in self.learner.parts if part.name != other]

    @property
    def parts(self) -> list[Part]:
        return self.learner.parts

    @property
    def updates(self) -> int:
        return self.learner.updates

    def probe(self, part: Part, size: int, generator: torch.Generator | None = None) -> Probe:
        """A batch of recent data."""
        return self.learner.probe(part, size, generator or self.reset_generator)

    def change_settings(self, **changed: Any) -> None:
        """Its own, or those of its learner, such as the learning rate."""
        own = {key: value for key, value in changed.items() if key in vars(self.settings)}
        super().change_settings(**own)
        learners = vars(self.learner.settings)
        if theirs := {k: v for k, v in changed.items() if k in learners or k not in own}:
            self.learner.change_settings(**theirs)

    # The hooks

    def setup(self) -> None:
        """Create the method's own state, as attributes."""

    def penalty(self, part: Part) -> Tensor | None:
        """A term for a chosen network's loss. This is compiled."""
        return None

    def after_step(self, part: Part) -> None:
        """Follows each optimiser step of a chosen network. This is compiled, without gradients."""

    def after_update(self) -> None:
        """Follows each update. Gradients are off."""

    @property
    def schedule(self) -> range:
        """The numbers of completed updates at which `intervene` is called."""
        return range(0)

    def intervene(self) -> Report:
        """Change the networks between two updates, and return figures for the log."""
        return {}

    def counts(self) -> Report:
        """Figures for the log, from a method that works during the updates."""
        return {}

    def notes(self) -> list[str]:
        """What a user should know before training starts."""
        return []

    def treats(self, part: Part) -> list[Layer]:
        """The layers that it works on."""
        return part.network.layers

    def objection(self, other: "Method", together: bool) -> str | None:
        """Why `other` makes no sense on the same network. With `together`, each intervention of
        `other` falls on one of this method's."""
        return None

    def reshape(self, part: Part, names: list[str]) -> None:
        """Before a checkpoint is loaded: give a network parameters of these names."""


class Periodic(Method):
    """Calls `reset` on each chosen network just before update k × period + 1."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(Method.Settings):
        period: Count = setting(256_000, "updates between two interventions", "rl")

        def __post_init__(self) -> None:
            if self.period < 1:
                raise ValueError("period must be at least 1")

    settings: Settings

    @property
    def schedule(self) -> range:
        return range(self.settings.period, sys.maxsize, self.settings.period)

    def intervene(self) -> Report:
        reports = {part.name: self.reset(part) or {} for part in self.chosen}
        return {f"{name}_{k}": v for name, report in reports.items() for k, v in report.items()}

    def reset(self, part: Part) -> Report | None:
        """Change one network in place. Gradients are off. What it returns is logged."""
        raise NotImplementedError
