"""What SAC and the classifier share: networks with their optimisers, methods, and the update."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ..compiler.compiler import Compiler
from ..fast import best_precision
from ..method import Method
from ..nets.architecture import built
from ..nets.dense import mlp
from ..nets.network import Network
from .adam import ADAM_KEYS, Adam, decay_factor
from .combination import Combination
from .part import Part, Probe
from .seeds import seeded
from .settings import LearnerSettings, Report
from .state import ModuleValues, held
from .stateful import Stateful


class Learner(Stateful):
    """Runs the updates, and calls its methods' hooks at the right moments."""

    Settings: type[LearnerSettings] = LearnerSettings
    Methods: tuple[type[Method], ...] = ()  # It holds these, and any that it is given.
    settings: LearnerSettings
    phase = 0  # Each kind of update is compiled by itself. `prepare` must follow a change.
    unsaved: tuple[str, ...] = ("seed", "observer", "compiler", "architecture", "_parts", "_start")

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        settings: Any = None,
        *,
        seed: int = 0,
        device: torch.device | str = "cpu",
        methods: Iterable[Method] = (),
        architecture: type[nn.Module] | None = None,
    ) -> None:
        s, device = settings or self.Settings(), torch.device(device)
        if s.final_learning_rate is not None and not s.decay_updates:
            raise ValueError("final_learning_rate needs decay_updates, the length of the decay")
        if s.precision == "auto":
            best = best_precision(device, s.batch_size, s.hidden_units)
            s = dataclasses.replace(s, precision=best)
        self.configure(s, device)
        self.seed, self.updates, self.compiler = seed, 0, Compiler(self)
        self.architecture = architecture
        self.generator, self.reset_generator = seeded(seed, 0, device=device), seeded(seed, 1)
        # A runner sets this to measure around each intervention.
        self.observer: Callable[[Callable[[], Report], Method], object] | None = None
        methods = list(methods)
        kinds = [kind for kind in self.Methods if kind not in map(type, methods)]
        own = [kind(s if isinstance(s, kind.Settings) else None) for kind in kinds]
        places = {kind: place - len(self.Methods) for place, kind in enumerate(self.Methods)}
        self.methods = Combination(sorted(own + methods, key=lambda x: places.get(type(x), 0)))
        self.methods.check()
        self.build(observation_size, action_size, seeded(seed, 2))
        self.find_parts()
        self.setup()
        self.find_parts()
        for method in self.methods:
            method.join(self)
        # A checkpoint holds what differs from these.
        self._start = ModuleValues(self.modules()), [x.given for x in self.optimizers()]

    def update(self) -> None:
        """One update, after the interventions that are due."""
        for method in self.due():
            if self.observer:
                self.observer(functools.partial(self.intervene_now, method), method)
            else:
                self.intervene_now(method)
        if self.settings.final_learning_rate is not None:
            for optimizer in self.optimizers():
                optimizer.decay_by(decay_factor(self.settings, self.updates))
        if self.architecture:
            for part in self.parts:
                part.network.draw(self.generator)
        self.compiler.draw_and_step()
        self.updates += 1
        self.methods.after_update()

    def step(self) -> None:
        """All that is compiled."""
        with contextlib.ExitStack() as stack:
            for part in self.parts:
                if self.architecture:
                    stack.enter_context(part.network.learning())
                if any(method.watches and part in method.chosen for method in self.methods):
                    stack.enter_context(part.watched())
            self.learn()

    def descend(self, part: Part, loss: Tensor) -> None:
        """One optimiser step, with the methods' penalties."""
        part.optimizer.step(self.methods.penalized(part, loss))
        self.methods.after_step(part)

    # The algorithm supplies these.

    def build(self, observation_size: int, action_size: int, generator: torch.Generator) -> None:
        """Create the parts, as attributes, with weights from `generator`."""
        raise NotImplementedError

    def setup(self) -> None:
        """For a subclass's own state."""

    def draw(self) -> None:
        """Draw, in place, all random numbers of the next update."""
        raise NotImplementedError

    def learn(self) -> None:
        """One update, as a function of the learner's tensors."""
        raise NotImplementedError

    def probe(self, part: Part, size: int, generator: torch.Generator | None = None) -> Probe:
        """A batch of recent data."""
        raise NotImplementedError

    def delay(self, part: Part) -> int:
        """Updates for each step of a network's optimiser."""
        return 1

    def restarted(self, part: Part) -> None:
        """Answer to a whole network having been drawn anew."""

    def td_errors(self, size: int, generator: torch.Generator) -> Callable[[], Tensor] | None:
        """A function that gives each critic's errors on one batch, where there are critics."""
        return None

    # Networks

    def network(self, inputs: int, outputs: int, generator: torch.Generator, **how: Any) -> Network:
        if self.architecture:
            stack = how.get("stack", ())
            network = built(self.architecture, (inputs,), outputs, self.settings, generator, stack)
            return network.to(self.device)
        return mlp(inputs, outputs, self.settings, generator, **how).to(self.device)

    @property
    def parts(self) -> list[Part]:
        return [getattr(self, name) for name in self._parts]

    def find_parts(self) -> None:
        self._parts = tuple(name for name, value in vars(self).items() if isinstance(value, Part))

    def optimizers(self) -> list[Adam]:
        """Those of the networks, and then the others."""
        others = [value for value in vars(self).values() if isinstance(value, Adam)]
        return [*(part.optimizer for part in self.parts), *others]

    # Methods

    @property
    def schedules(self) -> dict[Method, range]:
        return {method: method.schedule for method in self.methods if method.schedule}

    def due(self) -> list[Method]:
        return self.methods.due(self.updates)

    def intervene_now(self, method: Method | None = None) -> Report:
        """Have one method intervene, or all that ever do."""
        report: Report = {}
        for chosen in [method] if method else [m for m in self.methods if m.schedule]:
            report |= self.methods.intervene(chosen)
            self.compiler.check(stale=chosen.once)
        return report

    def counts(self) -> Report:
        return self.methods.counts()

    def notes(self) -> list[str]:
        """What a user should know before training starts."""
        found = [note for method in self.methods for note in method.notes()]
        if self.architecture:
            found += dict.fromkeys(note for part in self.parts for note in part.network.notes())
        return found

    # Settings that change during a run

    def change_settings(self, **changed: Any) -> None:
        """From the next update on. Each goes to the learner and the methods that have it."""
        known = {key for method in self.methods for key in vars(method.settings)}
        for method in self.methods:
            theirs = {k: v for k, v in changed.items() if k in vars(method.settings)}
            method.settings = dataclasses.replace(method.settings, **theirs)
        own = {k: v for k, v in changed.items() if k in vars(self.settings) or k not in known}
        super().change_settings(**own)

    def pass_on(self, changed: dict[str, Any]) -> None:
        """Only what has changed, so that an optimiser keeps a value of its own."""
        for index, optimizer in enumerate(self.optimizers()):
            keys = changed.keys() & ADAM_KEYS
            keys -= {"weight_decay"} if index >= len(self.parts) else set()
            if keys:
                new = {key: changed[key] for key in keys}
                optimizer.settings = dataclasses.replace(optimizer.settings, **new)

    def prepare(self) -> None:
        """Compile now, if the settings ask for it, instead of at the next update."""
        self.compiler.prepare()

    # Checkpoints

    def modules(self) -> dict[str, nn.Module]:
        found = held(self)
        for part in self.parts:
            found |= {f"{part.name}.{key}": value for key, value in vars(part).items()}
        for number, method in enumerate(self.methods):
            found |= {f"methods.{number}.{key}": value for key, value in held(method).items()}
        return {name: value for name, value in found.items() if isinstance(value, nn.Module)}

    def state_dict(self) -> dict[str, Any]:
        self.compiler.check()  # After a resume, a change since the last update would not show.
        for optimizer, given in zip(self.optimizers(), self._start[1], strict=False):
            optimizer.given = given  # A method may have put a new one in its place.
        state = super().state_dict()
        if changed := self._start[0].changes(self.modules()):
            state["changed modules"] = changed
        return {**state, "generator": {self.device.type: state["generator"]}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = dict(state)
        for method in self.methods:
            for part in self.parts:
                method.reshape(part, list(state.get(part.name, {}).get("network", ())))
        self._start[0].load(self.modules(), state.pop("changed modules", {}), self.device)
        stream = state.pop("generator", {}).get(self.device.type)
        of_methods = state.pop("methods", [])
        super().load_state_dict(state)
        for method, own in zip(self.methods, of_methods, strict=False):
            method.load_state_dict(own)
        if stream is None:  # from another kind of device, whose generator differs
            stream = seeded(self.seed, 0, self.updates, device=self.device).get_state()
        self.generator.set_state(stream.clone())
        self.compiler.check(stale=True)
