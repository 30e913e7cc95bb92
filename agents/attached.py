"""Methods on a user's own model and training loop: what `zoo.attach` returns."""

import contextlib
import copy
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from ..errors import ZooError
from .core import measures
from .core.adam import Adam
from .core.combination import Combination
from .core.optimizers import Optimizers
from .core.part import Part, Probe
from .core.recent import Listener, Recent, Replayed, pass_on
from .core.seeds import seeded
from .core.settings import NetworkSettings, Report
from .core.summary import overrides, summary
from .method import Method
from .nets.description import Roles
from .nets.following import following
from .nets.tracing import undisturbed
from .nets.views import Prior

FEWEST_SAMPLES = 256  # that are remembered, for the measures


class Attached:
    """It describes the model in its first training pass, and only then starts the methods."""

    def __init__(
        self,
        model: nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        methods: Combination,
        *,
        forward: str,
        loss: Callable[[], Tensor] | None,
        roles: Roles,
        adalin: NetworkSettings | None,
        seed: int,
        quiet: bool,
    ) -> None:
        self.model, self.optimizers, self.methods, self.entry = model, optimizers, methods, forward
        self.loss, self.roles, self.adalin, self.seed, self.quiet = loss, roles, adalin, seed, quiet
        self.updates, self.device = 0, next(model.parameters()).device
        self.parts: list[Part] = []  # one, from the first pass on
        sizes = [getattr(method.settings, "reset_batch_size", 0) for method in methods]
        batch_first = all(getattr(module, "batch_first", True) for module in model.modules())
        self.recent = Recent(max(sizes) or FEWEST_SAMPLES, batch_first)
        self.watches = any(method.watches for method in methods)
        self.penalizes = any(overrides(method, "penalty") for method in methods)
        self.each_step = any(overrides(x, "after_step", "after_update") for x in methods)
        self.busy = False  # whether the passes are our own
        self.trains = False  # whether a pass has been in training mode
        self.automatic = self.stepped = self.penalty_used = self.detached = False
        self.listener = Listener(getattr(model, forward), self.hear)
        setattr(model, forward, self.listener)
        self.hooks: list[Any] = []  # on the optimisers

    # For the user

    def penalty(self) -> Tensor:
        """The term to add to the loss. It is zero if no method has one."""
        if self.automatic:
            raise ZooError("With automatic=True the optimiser adds the penalty. Leave out yours.")
        total = self.methods.penalized(self.part, torch.zeros((), device=self.device))
        if not self.penalty_used and total.requires_grad:
            total.register_hook(lambda _: setattr(self, "penalty_used", True))
        return total

    def step(self) -> Report:
        """Call this after each step of the optimiser. Gives the figures of what was due."""
        if self.automatic:
            raise ZooError("With automatic=True the optimiser calls step(). Leave out your call.")
        self.stepped = True
        return self.advance()

    def intervene(self) -> Report:
        """Have every method that ever intervenes do so now. Gives their figures."""
        if not (chosen := [method for method in self.methods if method.schedule]):
            names = "+".join(method.name for method in self.methods)
            raise ZooError(f"{names} has no intervention: it works during the steps.")
        return self.carry_out(chosen)

    def counts(self) -> Report:
        """Figures from the methods that work during the steps, such as cbp's replacements."""
        return self.methods.counts() if self.parts else {}

    def measures(self) -> dict[str, dict[str, float | None]]:
        """Dormancy, ranks and norms of each hidden layer, by its name, on the latest inputs."""
        names = [layer.name for layer in self.network.views if layer.hidden]
        with self.working():
            rows = measures.plasticity(self, self.seed, with_loss=self.loss is not None)
        figures = ({key: row[key] for key in measures.NAMES} for row in rows)
        return dict(zip(names, figures, strict=True))

    def summary(self) -> str:
        """What each method treats, what it leaves and why, and when it acts."""
        return "\n".join(line for x in self.methods for line in summary(x, self.part, self.network))

    def state_dict(self) -> dict[str, Any]:
        """A copy of all but the state of the model and of the optimiser."""
        priors, named = self.network.known.priors, self.network.named_parameters()
        state = {
            "updates": self.updates,
            "methods": {method.name: method.state_dict() for method in self.methods},
            "initial": self.part.initial.state_dict(),
            "priors": {name: tuple(priors[x]) for name, x in self.first_names if x in priors},
            "parameters": [name for name, _ in named],
            "inputs": list(self.recent.calls),
            "seed": self.seed,
        }
        return copy.deepcopy(state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call it before those of the model and the optimiser, to which it may add parameters."""
        ours = [method.name for method in self.methods]
        if list(state["methods"]) != ours:
            raise ZooError(
                f"This is the state of {'+'.join(state['methods'])}, not of {'+'.join(ours)}."
            )
        self.recent.load(state["inputs"], next(self.model.parameters()).device)
        self.updates, self.seed = state["updates"], state["seed"]
        if not self.parts:
            self.start()
        self.part.initial.load_state_dict(state["initial"])
        for name, weight in self.first_names:
            if name in state["priors"]:
                low, high, values = state["priors"][name]
                self.network.known.priors[weight] = Prior(
                    low, high, None if values is None else values.cpu()
                )
        for method in self.methods:
            with self.working(), torch.no_grad():
                method.reshape(self.part, state["parameters"])
            method.load_state_dict(state["methods"][method.name])
        self.trained = self.network.trained()

    def detach(self) -> None:
        """Stop listening. What AdaLin or an injection has added to the model stays."""
        for hook in self.hooks:
            hook.remove()
        self.listener.hear = pass_on
        if vars(self.model).get(self.entry) is self.listener:
            delattr(self.model, self.entry)
            if getattr(self.model, self.entry, None) != self.listener.method:
                setattr(self.model, self.entry, self.listener.method)
        self.parts, self.detached = [], True

    # For the methods

    settings = types.SimpleNamespace()

    def change_settings(self, **changed: Any) -> None:
        raise ZooError(f"An attached method cannot change {', '.join(changed)}: the loop is yours.")

    def probe(self, part: Part, size: int, generator: torch.Generator) -> Probe:
        return Probe(cast(Tensor, self.recent.batch(size, generator)), self.current_loss)

    def current_loss(self) -> Tensor:
        if self.loss is None:
            raise ZooError("A method asks for the loss. Give zoo.attach a function, as loss=.")
        with undisturbed(self.model):
            return self.loss()

    def delay(self, part: Part) -> int:
        return 1

    def restarted(self, part: Part) -> None:
        pass

    def td_errors(self, size: int, generator: torch.Generator) -> Callable[[], Tensor] | None:
        return None

    # The workings

    @property
    def part(self) -> Part:
        if self.detached:
            raise ZooError("These methods have been detached. Attach again.")
        if not self.parts:
            raise ZooError(
                f"The methods have seen no call of {type(self.model).__name__}.{self.entry} with "
                "gradients on. Run the model first. If training calls another of its methods, "
                'name that, as in zoo.attach(..., forward="evaluate_actions").'
            )
        return self.parts[0]

    @property
    def network(self) -> Replayed:
        return cast(Replayed, self.part.network)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        before, self.busy = self.busy, True
        try:
            yield
        except ValueError as error:
            raise ZooError(f"{error}.") from error
        finally:
            self.busy = before

    def hear(self, listener: Listener, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch.compiler.is_compiling():
            torch.compiler.disable(self.remember)(args, kwargs, compiled=True)
        elif self.remember(args, kwargs):
            with contextlib.ExitStack() as stack:
                if self.watches:
                    self.part.seen = stack.enter_context(self.network.recording())
                stack.enter_context(following())
                return listener.method(*args, **kwargs)
        return listener.method(*args, **kwargs)

    def remember(self, args: Any, kwargs: Any, compiled: bool = False) -> bool:
        """Gives whether this pass must be followed: for cbp, or for an AdaLin just put in."""
        if compiled and (self.watches or self.adalin or any(x.once for x in self.methods)):
            raise ZooError("cbp, adalin and injection need a model without torch.compile.")
        training = self.model.training  # A model that is never in that mode may still be learning.
        if self.busy or not torch.is_grad_enabled() or (self.trains and not training):
            return False
        self.trains = training
        self.recent.add(args, kwargs)
        if first := not self.parts:
            self.start()
        return first or self.watches

    def start(self) -> None:
        model, self.device = self.model, next(self.model.parameters()).device
        held = {x for o in self.optimizers for group in o.param_groups for x in group["params"]}
        untrained = set[Tensor](model.parameters()) - held
        spared = {x for name, x in model.named_parameters() if self.roles.spares(name)}
        with self.working(), torch.autocast(self.device.type, enabled=False):
            network = Replayed(model, self.entry, self.recent.latest(), self.roles, untrained)
            for weight in spared:
                network.known.priors.pop(weight, None)
            optimizer = Optimizers(self.optimizers, network.named_parameters(), spared | untrained)
            if not optimizer.parameters:
                raise ValueError("treat and leave give the methods no parameter to work on")
            if self.adalin:
                network.swap_activations(self.adalin, seeded(self.seed, 2))
                optimizer.track(network.named_parameters())
            self.first_names = list(network.named_parameters())  # An injection changes some.
            self.trained = network.trained()
            self.parts = [Part("model", network, cast(Adam, optimizer))]
            try:
                for method in self.methods:
                    method.join(self)
            except ValueError:
                self.parts = []
                raise
        if not self.quiet:
            print(self.summary(), file=sys.stderr)

    def check_unchanged(self) -> None:
        """With an outdated description, a method would change the wrong weights."""
        if changed := self.network.trained() ^ self.trained:
            names = (name for name, x in self.model.named_parameters() if x in changed)
            raise ZooError(
                f"{next(names, 'A parameter')} has been frozen, unfrozen, added or removed since "
                "the methods started. Detach, and attach again."
            )

    def advance(self) -> Report:
        part = self.part
        self.updates += 1
        if self.each_step:
            self.check_unchanged()
            with self.working():
                self.methods.after_step(part)
                self.methods.after_update()
        due = self.methods.due(self.updates)
        return self.carry_out(due) if due else {}

    def carry_out(self, methods: list[Method]) -> Report:
        report: Report = {}
        optimizer = cast(Optimizers, self.part.optimizer)
        self.check_unchanged()
        with self.working(), torch.autocast(self.device.type, enabled=False):
            for method in methods:
                figures = self.methods.intervene(method)
                figures = {key.removeprefix("model_"): value for key, value in figures.items()}
                report |= self.methods.labelled(method, figures)
        optimizer.forget_history()
        self.trained = self.network.trained()  # A method may add or freeze layers itself.
        return report
