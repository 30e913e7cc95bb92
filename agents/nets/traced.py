"""Any `nn.Module` as a network that describes itself."""

import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..adalin import AdaLin
from ..core.settings import NetworkSettings
from .activations import BASES
from .description import Description, Roles, describe
from .following import Followed, active, following, use_adalin
from .injected import sites
from .network import Layer, Network, Reader, Seen
from .readers import unit_axis
from .tracing import trace, undisturbed
from .views import Prior, Priors, Rest, View, prior_of, redraw


@dataclasses.dataclass
class Knowledge:
    """In an object of its own, so that neither PyTorch nor a checkpoint takes it for state."""

    example: Any  # an input
    roles: Roles
    untrained: set[Tensor]  # parameters that no optimiser has
    priors: Priors = dataclasses.field(default_factory=dict)
    description: Description = dataclasses.field(default_factory=Description)
    injected: bool = False


class Traced(Network):
    """Holds a module, and the description that a pass of `example` through it gives."""

    architecture = True
    entry = "forward"  # the model's method that takes the inputs
    watched = False  # whether a recording is open

    def __init__(
        self, model: nn.Module, example: Any, roles: Roles, untrained: Iterable[Tensor] = ()
    ) -> None:
        super().__init__()
        self.model = model
        roles.check(name for name, _ in model.named_parameters(remove_duplicate=False))
        self.known = Knowledge(example, roles, set(untrained))
        self.known.priors |= {x: prior_of(x) for x in self.trained() if x.numel()}
        self.describe()

    def trained(self) -> set[Tensor]:
        return {x for x in self.parameters() if x.requires_grad and x not in self.known.untrained}

    def describe(self) -> None:
        """As in evaluation. A second pass shows whether training has other readers."""
        known, found = self.known, []
        for training in (False, True):
            with undisturbed(self.model, training):
                nodes = trace(self.model, lambda: self.call(known.example))
            found.append(describe(self.model, nodes, self.trained(), known.roles))
        known.description, in_training = found[0], {x.name: x.read_by for x in found[1].layers}
        for layer in self.views:
            layer.priors = known.priors
            if not layer.whole and layer.read_by != in_training.get(layer.name):
                layer.whole = "its units are read otherwise in training than in evaluation"

    def call(self, inputs: Any) -> Any:
        return self.model(inputs)

    def forward(self, *pieces: Any) -> Any:
        with following() if self.watched else contextlib.nullcontext():
            return self.call(torch.cat(pieces, -1) if len(pieces) > 1 else pieces[0])

    # The description

    @property
    def views(self) -> list[View]:
        return self.known.description.layers

    def treatable(self, wanted: Callable[[View], bool]) -> list[Layer]:
        return [layer for layer in self.views if wanted(layer) and not layer.spared]

    @property
    def layers(self) -> list[Layer]:
        return [*self.views]

    @property
    def stack(self) -> tuple[int, ...]:
        return ()

    @property
    def changeable(self) -> list[Layer]:
        return self.treatable(lambda layer: True)

    @property
    def heads(self) -> list[Layer]:
        return self.treatable(lambda layer: layer.is_head)

    @property
    def groups(self) -> list[Layer]:
        return self.treatable(lambda layer: not layer.whole)

    def readers(self, layer: Layer) -> list[Reader]:
        assert isinstance(layer, View)
        return [Reader(reader.weight, columns.of) for reader, columns in layer.read_by.items()]

    def features(self, count: int = 1) -> list[Layer]:
        """The hidden layers that have fewer than `count` hidden layers after them."""
        return self.treatable(lambda layer: layer.feature_rank < count)

    def tail(self, count: int) -> list[Layer]:
        """The heads, and the layers that have fewer than `count` − 1 hidden layers after them."""
        return self.treatable(lambda layer: layer.is_head or layer.hidden_after < count - 1)

    def notes(self) -> list[str]:
        roles = {
            "feature layers": self.features(),
            "heads": self.heads,
            "units can be recycled in": self.groups,
        }
        names = {role: [x.name for x in self.views if x in xs] for role, xs in roles.items()}
        found = [f"{role}: {self.listed(own) or 'none'}" for role, own in names.items()]
        return found + [f"but not in {line}" for line in self.reasons(self.groups)]

    def unnormalized(self) -> str:
        """The names of the hidden layers that have no norm before their activation."""
        hidden = (layer for layer in self.views if layer.hidden and not layer.spared)
        return self.listed(layer.name for layer in hidden if not layer.normalized)

    def reasons(self, treated: list[Layer], why: str = "") -> list[str]:
        """All with parameters but the `treated` layers, on one line for each reason."""
        left = defaultdict(list)
        for layer in self.views:
            if layer not in treated:
                left[layer.spared or why or layer.whole].append(layer.name)
        for name, reason in self.known.description.others.items():
            left[reason].append(name)
        return [f"{self.listed(names)} ({reason})" for reason, names in left.items()]

    def listed(self, names: Iterable[str]) -> str:
        return ", ".join(name or "the model" for name in names)

    # What methods do with it

    def redraw(self, generator: torch.Generator) -> Self:
        for layer in (*self.layers, self.rest()):
            layer.redraw(generator)
        return self

    def rest(self) -> Rest:
        return Rest(self.model, self.layers, self.known.priors)

    def twin(self, layer: Layer, other: Network) -> Layer:
        assert isinstance(other, Traced)
        return other.rest() if isinstance(layer, Rest) else super().twin(layer, other)

    def injection_treats(self) -> list[Layer]:
        return [x for site in sites(self.model, self.views, self.features()) for x in site.layers]

    def inject(self, generator: torch.Generator, target: Any) -> None:
        """Plasticity Injection, once. The target gets the same new layers."""
        if self.known.injected:
            return
        start = generator.get_state()
        for network in (self,) if target is None else (self, target):
            generator.set_state(start)
            for site in sites(network.model, network.views, network.features()):
                site.inject(network.known.priors, generator, learns=network is self)
            network.known.injected = True
        self.describe()

    @contextlib.contextmanager
    def recording(self) -> Iterator[Seen]:
        seen: Seen = {}

        def ran(layer: View, module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            seen[layer] = inputs[0], output
            if not layer.hidden:
                return output.clone()  # The model may go on in place.
            if not layer.adalin and (mode := active()):
                mode.waiting[output] = lambda x, activation, in_place: keep(layer, activation())
            return output

        def keep(layer: View, activations: Tensor) -> Tensor:
            seen[layer] = seen[layer][0], activations
            return activations

        def adalin_ran(layer: View, module: nn.Module, inputs: Any, output: Tensor) -> None:
            if layer in seen:
                keep(layer, output)

        before, self.watched = self.watched, True
        with contextlib.ExitStack() as hooks:
            hooks.callback(lambda: self.stop_watching(before))
            for layer in self.views:
                for module, hook in ((layer.affine, ran), (layer.adalin, adalin_ran)):
                    if module is not None:
                        handle = module.register_forward_hook(functools.partial(hook, layer))
                        hooks.enter_context(handle)
            yield seen

    def stop_watching(self, watched: bool) -> None:
        self.watched = watched

    def swap_activations(self, s: NetworkSettings, generator: torch.Generator) -> None:
        """Give AdaLin to the hidden layers, each with its own activation as the base."""
        shared: dict[int | None, nn.Parameter] = {}
        for layer in self.views:
            if layer.spared or layer.activation_name not in BASES:
                continue
            own = dataclasses.replace(s, activation=layer.activation_name)  # type: ignore[arg-type]
            adalin = AdaLin.of(own, layer.units, unit_axis(layer.affine)).to(layer.weight)
            if s.adalin_alpha == "network":
                adalin.alpha = shared.setdefault(layer.member, adalin.alpha)
            self.known.priors[adalin.alpha] = Prior(0, 1)
            redraw([adalin], self.known.priors, generator)
            layer.affine.add_module("adalin", adalin.train(layer.affine.training))
            layer.affine.register_forward_hook(use_adalin)
            layer.adalin, layer.activation_name = adalin, "AdaLin"
            scope = self.model.get_submodule(layer.scope)
            for method in ("forward", self.entry) if scope is self.model else ("forward",):
                if not isinstance(getattr(scope, method), Followed):
                    setattr(scope, method, Followed(getattr(scope, method)))
        if all(layer.adalin is None for layer in self.views):
            raise ValueError(f"adalin finds no hidden layer with one of {', '.join(BASES)}")
        for module in self.modules():
            if isinstance(module, nn.TransformerEncoder):  # AdaLin takes no nested tensors.
                module.use_nested_tensor = False
