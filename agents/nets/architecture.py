"""Makes a learner's networks from a user's `nn.Module`."""

import contextlib
import copy
import inspect
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..core.settings import NetworkSettings
from .description import Roles
from .network import Network
from .traced import Traced
from .tracing import own_random_numbers, undisturbed

# The settings with which the zoo builds its own networks.
SETTINGS = (
    *("hidden_units", "hidden_layers", "activation", "layer_norm", "precision"),
    *("conv_channels", "kernel_size", "dropout"),
)
EXAMPLES = 3  # samples in the traced pass


class Twins(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self])


class Built(Traced):
    """In evaluation mode, but for the time of an update."""

    def __init__(self, model: nn.Module, shape: tuple[int, ...], flat: bool, roles: Roles) -> None:
        self.shape, self.flat, self.seed = shape, flat, 0
        super().__init__(model.eval(), torch.zeros(EXAMPLES, *shape), roles)
        self.random, self.watched = self.draws(training=True), False

    def describe(self) -> None:
        self.known.example = self.known.example.to(next(self.parameters()).device)
        super().describe()
        self.numbers_per_sample = max(1, self.known.description.numbers // EXAMPLES)
        for layer in self.views if isinstance(self.model, Twins) else ():
            layer.member = int(layer.name.partition(".")[0])

    def call(self, inputs: Tensor) -> Any:
        single = inputs.ndim == len(self.shape)
        x = inputs[None] if single else inputs
        result = self.model(x.flatten(1) if self.flat else x.contiguous())
        return result.squeeze(-2) if single else result

    def draws(self, training: bool) -> bool:
        """Whether the model uses random numbers in this mode."""
        with undisturbed(self.model, training), torch.no_grad():
            before = torch.get_rng_state()
            self(self.known.example)
            return not torch.equal(before, torch.get_rng_state())

    def draw(self, generator: torch.Generator) -> None:
        if self.random:
            self.seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.random:
                stack.enter_context(random_numbers(self.seed, next(self.parameters()).device))
            stack.callback(self.model.eval)
            self.model.train()
            yield

    def listed(self, names: Iterable[str]) -> str:
        if isinstance(self.model, Twins):  # by their names in the user's module
            names = dict.fromkeys(name.partition(".")[2] for name in names)
        return super().listed(names)


@contextlib.contextmanager
def random_numbers(seed: int, device: torch.device) -> Iterator[None]:
    """A user's module draws from the global generators. For now, they follow from `seed`."""
    with own_random_numbers(device):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield


def unused_settings(kind: type[nn.Module]) -> set[str]:
    """The network settings that have no effect on this architecture."""
    return set(SETTINGS) - inspect.signature(kind).parameters.keys()


def instance(kind: type[nn.Module], shape: tuple[int, ...], outputs: int, s: Any) -> nn.Module:
    signature = inspect.signature(kind)
    args: tuple[int, ...] = (math.prod(shape), outputs)
    kwargs = {key: value for key, value in vars(s).items() if key in signature.parameters}
    if "shape" in signature.parameters:
        args, kwargs = (), {**kwargs, "shape": shape, "outputs": outputs}
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ValueError(
            f"{kind.__name__} must take (inputs, outputs) or (shape, outputs). Its other "
            f"parameters need a default, or the name of a setting: {error}"
        ) from None
    model = kind(*args, **kwargs)
    if not (trained := [name for name, x in model.named_parameters() if x.requires_grad]):
        raise ValueError(f"{kind.__name__} has no parameters to train")
    x = torch.zeros(EXAMPLES, *(shape if "shape" in kwargs else [math.prod(shape)]))
    with torch.enable_grad():  # On a copy, so that its running statistics stay.
        trial = copy.deepcopy(model).train()
        result = trial(x)
    if not isinstance(result, Tensor) or result.shape != (EXAMPLES, outputs):
        found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise ValueError(
            f"for inputs of shape {tuple(x.shape)}, {kind.__name__} must give a tensor of shape "
            f"{(EXAMPLES, outputs)}, and not {found}"
        )
    weights = list(map(trial.get_parameter, trained))
    gradients = torch.autograd.grad(result, weights, torch.ones_like(result), allow_unused=True)
    if idle := [name for name, x in zip(trained, gradients, strict=True) if x is None]:
        raise ValueError(f"{kind.__name__} does not use its {idle[0]}. Remove or freeze that")
    return model


def built(
    kind: type[nn.Module],
    shape: tuple[int, ...],
    outputs: int,
    settings: NetworkSettings,
    generator: torch.Generator,
    stack: tuple[int, ...] = (),
) -> Network:
    """A network from (batch, *shape) to (*stack, batch, outputs), on the CPU."""
    shape, seed = tuple(shape), int(torch.randint(2**62, (), generator=generator))
    with random_numbers(seed, torch.device("cpu")):
        members = [instance(kind, shape, outputs, settings) for _ in range(math.prod(stack))]
    stated = dict(getattr(members[0], "roles", {}))
    if unknown := stated.keys() - vars(Roles()).keys():
        raise ValueError(f"roles has no key {unknown.pop()!r}: use {', '.join(vars(Roles()))}")
    Roles(**stated).check(name for name, _ in members[0].named_parameters())
    if stack:
        stated = {
            role: [f"{i}.{name}" for i in range(len(members)) for name in names]
            for role, names in stated.items()
        }
    flat = "shape" not in inspect.signature(kind).parameters
    network = Built(Twins(members) if stack else members[0], shape, flat, Roles(**stated))
    if network.draws(training=False):
        raise ValueError(
            f"{kind.__name__} draws random numbers in evaluation mode, so a run could not be "
            "repeated. Draw them only `if self.training`, as nn.Dropout does"
        )
    if settings.adalin:
        network.swap_activations(settings, generator)
    return network
