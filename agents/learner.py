"""What every learner has: networks with their optimisers, generators, and the methods' hooks."""

import dataclasses
import itertools
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .adam import Adam, AdamSettings, flush
from .bounds import Count, NonNegative
from .fast import CompiledMethod, best_precision, cause
from .networks import Network, NetworkSettings
from .reads import Untraceable
from .schedules import LiveSettings, decay_factor
from .state import ModuleValues, changes, replayed, restored, saved_form

Report = dict[str, float]
# Compiling again takes about as long as this many updates, even with the library in the cache.
UPDATES_BETWEEN_TRACES = 1_000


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
    def average_target(self, retention: Tensor | float) -> None:
        assert self.target is not None
        for slow, fast in zip(self.target.parameters(), self.network.parameters(), strict=True):
            slow.copy_(flush(slow + (1 - retention) * (fast - slow)))

    def copy_to_target(self, index: int) -> None:
        """Set one layer of the target, if there is one, to that of the network."""
        if self.target is not None:
            self.target.layers[index].load_state_dict(self.network.layers[index].state_dict())

    def state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "name"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = next(self.network.parameters()).device
        for name, saved in state.items():
            setattr(self, name, restored(getattr(self, name, None), saved, device))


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
        final_learning_rate: NonNegative | None = None  # the end of a linear decay
        decay_updates: Count | None = None  # its length; for None, the runner takes the whole run
        compile: Literal["auto"] | bool = "auto"

        def __post_init__(self) -> None:
            super().__post_init__()
            if self.decay_updates and self.final_learning_rate is None:
                raise ValueError("decay_updates does nothing without final_learning_rate")

    settings: Settings
    # A loop that calls `prepare` after any code of the user's has run may set this. An update then
    # skips the check of the compiled code's values, unless the count of updates is one of them.
    undisturbed = False
    unsaved: tuple[str, ...] = (
        *("settings", "tensor_settings", "device", "seed", "observer", "on_fallback", "compiled"),
        *("undisturbed", "retraced_at", "_live", "_given", "_part_names", "_module_values"),
    )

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
        s: Any = settings or self.Settings()
        if s.final_learning_rate is not None and not s.decay_updates:
            raise ValueError("final_learning_rate needs decay_updates, the length of the decay")
        if s.precision == "auto":
            best = best_precision(self.device, s.batch_size, s.hidden_units)
            s = dataclasses.replace(s, precision=best)
        self.settings, self._live = s, LiveSettings(s, self.device)
        self.tensor_settings = self._live.tensors
        # Interventions draw from their own stream, so methods share a history until they act.
        self.generator = seeded(seed, 0, device=self.device)
        self.reset_generator = seeded(seed, 1)
        self.updates = 0
        self.last_intervention = 0  # the value of `updates` at that time
        # A runner replaces this to measure around each intervention.
        self.observer: Callable[[Callable[[], Report]], object] | None = None
        # And this, to hear why compiling stops, and whether a change in the code's values did it.
        self.on_fallback: Callable[[str, bool], object] | None = None
        self.compiled: CompiledMethod | None = None
        self.retraced_at: int | None = None  # the value of `updates` when its code last changed
        self.build(observation_size, action_size, seeded(seed, 2))
        self._find_parts()
        self.setup()
        self._find_parts()
        # A checkpoint holds what differs from these: the learner's settings, then the optimisers'.
        self._given = [self.settings, *(x.given for x in itertools.chain(*self._optimizers()))]
        self._module_values = ModuleValues(self._modules())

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
        return [getattr(self, name) for name in self._part_names]

    def _find_parts(self) -> None:
        # Not by class: in `zoo continual`, an exported method works on the zoo's parts.
        self._part_names = tuple(k for k, v in vars(self).items() if hasattr(v, "average_target"))

    def update(self) -> None:
        """One update, after the intervention that is due, if one is."""
        if self.updates in self.schedule and self.updates != self.last_intervention:
            if self.observer:
                self.observer(self.intervene_now)
            else:
                self.intervene_now()
        if not self.compiled:  # Before the draws, so that its proof is on others than it has seen.
            self.prepare()
        self.draw()
        if not self.undisturbed or (self.compiled and self.compiled.guards.cover(self, "updates")):
            self.prepare()
        if self.settings.final_learning_rate is not None:
            factor = decay_factor(self.settings, self.updates)
            for optimizer in itertools.chain(*self._optimizers()):
                optimizer.decay_by(factor)
        if not self.compiled:
            with torch.enable_grad():
                self.step()
        elif not self.compiled.run(self.step):
            self.stop_compiling(f"on this {self.device.type}, the compiled one gave another result")
        self.updates += 1

    def intervene_now(self) -> Report:
        with torch.no_grad():
            report = self.intervene()
        self.last_intervention = self.updates
        self._find_parts()
        if self.once:
            self.compiled = None
        self._check_compiled()
        return report

    # Settings that change during a run

    def change_settings(self, **changes: Any) -> None:
        """From the next update on. The learning rate and Adam's settings go to every optimiser."""
        self.settings = dataclasses.replace(self.settings, **changes)
        self._apply_settings()

    def _apply_settings(self) -> None:
        self._live.apply(self.settings, *self._optimizers())

    def _optimizers(self) -> tuple[list[Adam], list[Adam]]:
        """Those of the networks, and the others."""
        others = [value for value in vars(self).values() if isinstance(value, Adam)]
        return [part.optimizer for part in self.parts], others

    # Compiling

    def prepare(self) -> None:
        """Compile now, if the settings ask for it, instead of at the next update."""
        if self.settings is not self._live.applied:
            self._apply_settings()
        self._check_compiled()
        if self.settings.compile and not self.compiled:
            try:
                self.compiled = CompiledMethod(self, "step", self.device)
            except Untraceable as reason:
                self.stop_compiling(str(reason))
            except Exception as error:  # noqa: BLE001 - a fault of the update will recur uncompiled
                self.stop_compiling(cause(error))

    def _check_compiled(self) -> None:
        """Drop a compiled update whose code would now do something else."""
        if self.compiled and (name := self.compiled.changed()):
            self.compiled = None
            if self.updates in (0, self.retraced_at):
                return
            if self._changed_lately:
                self.stop_compiling(f"it reads {name}, which keeps changing and is not in a tensor")
            else:
                self.retraced_at = self.updates

    @property
    def _changed_lately(self) -> bool:
        return (
            self.retraced_at is not None
            and self.updates - self.retraced_at < UPDATES_BETWEEN_TRACES
        )

    def stop_compiling(self, reason: str) -> None:
        message = f"The update runs uncompiled, and slower: {reason}."
        code_changed, self.compiled, self.retraced_at = self._changed_lately, None, None
        self.change_settings(compile=False)
        if self.on_fallback:
            self.on_fallback(message, code_changed)
        else:
            warnings.warn(message, stacklevel=2)

    # Checkpoints

    def _modules(self) -> dict[str, nn.Module]:
        held = {k: v for k, v in vars(self).items() if k not in self.unsaved}
        for part in self.parts:
            held |= {f"{part.name}.{key}": value for key, value in vars(part).items()}
        return {name: value for name, value in held.items() if isinstance(value, nn.Module)}

    def state_dict(self) -> dict[str, Any]:
        self._check_compiled()  # After a resume, a change since the last update would not show.
        given, *to_optimizers = self._given
        for optimizer, own in zip(
            itertools.chain(*self._optimizers()), to_optimizers, strict=False
        ):
            optimizer.given = own  # A method may have put a new one in its place.
        state = {k: saved_form(v) for k, v in vars(self).items() if k not in self.unsaved}
        keys = [key for key in vars(given) if key != "compile"]
        optional = {
            "changed settings": changes(given, self.settings, keys),
            "changed modules": self._module_values.changes(self._modules()),
        }
        state |= {key: value for key, value in optional.items() if value}
        return {**state, "generator": {self.device.type: state["generator"]}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over the given attributes. Those that `state` leaves out stay as they are."""
        state = dict(state)
        stream = state.pop("generator", {}).get(self.device.type)
        settings = replayed(self._given[0], state.pop("changed settings", {}))
        self.change_settings(**vars(settings) | {"compile": self.settings.compile})
        self._module_values.load(self._modules(), state.pop("changed modules", {}), self.device)
        for name, saved in state.items():
            setattr(self, name, restored(getattr(self, name, None), saved, self.device))
        if stream is None:  # from another kind of device, whose generator differs
            stream = seeded(self.seed, 0, self.updates, device=self.device).get_state()
        self.generator.set_state(stream.clone())
        self.compiled = None


def every(period: int) -> range:
    return range(period, sys.maxsize, period)
