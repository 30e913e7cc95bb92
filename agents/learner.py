"""What every learner has: networks with their optimisers, generators, and the methods' hooks."""

import dataclasses
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .adam import Adam, AdamSettings, flush
from .bounds import Count
from .fast import CompiledMethod, best_precision
from .networks import Network, NetworkSettings
from .state import restored, saved_form

Report = dict[str, float]


def seeded(*key: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator whose stream is independent of that of any other key."""
    seed = np.random.SeedSequence(key[0], spawn_key=key[1:]).generate_state(1, np.uint64)[0]
    return torch.Generator(device).manual_seed(int(seed))


class Part:
    """A network with its optimiser, its initial weights and, for critics, its target."""

    def __init__(self, name: str, network: Network, optimizer: Adam, target: bool = False) -> None:
        self.name, self.network, self.optimizer = name, network, optimizer
        self.initial = network.frozen_copy()
        self.target = network.frozen_copy() if target else None

    @torch.no_grad()
    def average_target(self, retention: float) -> None:
        assert self.target is not None
        for slow, fast in zip(self.target.parameters(), self.network.parameters(), strict=True):
            slow.copy_(flush(slow + (1 - retention) * (fast - slow)))

    def copy_to_target(self, index: int) -> None:
        """Set one layer of the target, if there is one, to that of the network."""
        if self.target is not None:
            self.target.layers[index].load_state_dict(self.network.layers[index].state_dict())

    def state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "name"}


class Probe(NamedTuple):
    """A batch of one network's inputs, and a function that gives its current loss on them."""

    inputs: Tensor
    loss: Callable[[], Tensor]


class Learner:
    """Runs the updates, compiled or not, and calls a method's hooks at the right moments.

    Every attribute goes into the checkpoint, but for those named in `unsaved`.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(AdamSettings, NetworkSettings):
        batch_size: Count = 256
        compile: Literal["auto"] | bool = "auto"

    settings: Settings
    unsaved: tuple[str, ...] = ("settings", "device", "seed", "observer", "compiled")

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        settings: Any = None,
        *,
        seed: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        self.device, self.seed = torch.device(device), seed
        self.settings = s = settings or self.Settings()
        if s.precision == "auto":
            best = best_precision(self.device, s.batch_size, s.hidden_units)
            self.change_settings(precision=best)
        # Interventions draw from their own stream, so methods share a history until they act.
        self.generator = seeded(seed, 0, device=self.device)
        self.reset_generator = seeded(seed, 1)
        self.updates = 0
        self.last_intervention = 0  # the value of `updates` at that time
        # A runner replaces this to measure around each intervention.
        self.observer: Callable[[Callable[[], Report]], object] | None = None
        self.compiled: CompiledMethod | None = None
        self.build(observation_size, action_size, seeded(seed, 2))
        self.setup()

    # The algorithm supplies these four.

    def build(self, observation_size: int, action_size: int, generator: torch.Generator) -> None:
        """Create the parts, as attributes, with weights from `generator`."""
        raise NotImplementedError

    def draw(self) -> None:
        """Draw, in place, all random numbers of the next update."""
        raise NotImplementedError

    def learn(self) -> None:
        """One update, as a function of the learner's tensors."""
        raise NotImplementedError

    def probe(self, part: Part, size: int, generator: torch.Generator | None = None) -> Probe:
        """A batch of recent data, drawn by default with the interventions' generator."""
        raise NotImplementedError

    # A method overrides some of these.

    once = False  # It intervenes a single time.
    looks_ahead = False  # Between supervised tasks, `probe` gives the new task and not the old.

    def setup(self) -> None:
        """Create the method's own state."""

    def notes(self) -> list[str]:
        """What a user should know about these settings before training starts."""
        return []

    @property
    def schedule(self) -> range:
        """The numbers of completed updates at which `intervene` is called."""
        return range(0)

    def intervene(self) -> Report:
        """Change the networks between two updates, and return figures for the log."""
        return {}

    def descend(self, part: Part, loss: Tensor) -> None:
        """One optimiser step. This is compiled."""
        part.optimizer.step(loss)

    def step(self) -> None:
        """All that is compiled."""
        self.learn()

    def counts(self) -> Report:
        """Figures for the log, from a method that works during the updates."""
        return {}

    # The rest is the same for all.

    @property
    def parts(self) -> list[Part]:
        return [value for value in vars(self).values() if hasattr(value, "average_target")]

    def update(self) -> None:
        """One update, after the intervention that is due, if one is."""
        if self.updates in self.schedule and self.updates != self.last_intervention:
            if self.observer:
                self.observer(self.intervene_now)
            else:
                self.intervene_now()
        self.prepare()
        self.draw()
        if self.compiled and (name := self.compiled.replaced()):
            self.stop_compiling(f"it reads self.{name}, which was not changed in place")
        if self.compiled:
            self.compiled.run()
        else:
            with torch.enable_grad():
                self.step()
        self.updates += 1

    def intervene_now(self) -> Report:
        before = self.tensors()
        with torch.no_grad():
            report = self.intervene()
        self.last_intervention = self.updates
        if self.tensors() != before or (self.compiled and self.compiled.replaced()):
            self.compiled = None
        return report

    def tensors(self) -> set[Tensor]:
        """The tensors that a compiled update holds on to."""
        held: set[Tensor] = set()
        for part in self.parts:
            held.update(part.network.parameters(), *part.optimizer.moments.values())
            held.update(part.target.parameters() if part.target else ())
        return held

    def prepare(self) -> None:
        """Compile now, if the settings ask for it, instead of at the next update."""
        if self.settings.compile and not self.compiled:
            try:
                self.compiled = CompiledMethod(self, "step", self.device)
            except Exception as error:  # noqa: BLE001 - a fault of the update will recur uncompiled
                self.stop_compiling(str(error).strip().partition("\n")[0] or repr(error))

    def stop_compiling(self, reason: str) -> None:
        self.compiled = None
        self.change_settings(compile=False)
        warnings.warn(f"The update runs uncompiled, and slower: {reason}.", stacklevel=2)

    def change_settings(self, **changes: Any) -> None:
        self.settings = dataclasses.replace(self.settings, **changes)

    def state_dict(self) -> dict[str, Any]:
        state = {k: saved_form(v) for k, v in vars(self).items() if k not in self.unsaved}
        return {**state, "generator": {self.device.type: state["generator"]}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over the given attributes. Those that `state` leaves out stay as they are."""
        state = dict(state)
        stream = state.pop("generator", {}).get(self.device.type)
        for name, saved in state.items():
            setattr(self, name, restored(getattr(self, name, None), saved, self.device))
        if stream is None:  # from another kind of device, whose generator differs
            stream = seeded(self.seed, 0, self.updates, device=self.device).get_state()
        self.generator.set_state(stream.clone())
        self.compiled = None


def every(period: int) -> range:
    return range(period, sys.maxsize, period)
