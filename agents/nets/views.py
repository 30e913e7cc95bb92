"""A user's own layers, as methods see them."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..adalin import AdaLin
from .convolution import patches
from .network import Layer
from .operations import Affine
from .readers import Columns, unit_axis

QUANTILES = 1024


class Prior(NamedTuple):
    """The distribution of a parameter's first values: `values`, or else uniform in a range."""

    low: float
    high: float
    values: Tensor | None = None

    def draw(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        if self.low == self.high:
            return torch.full(shape, self.low)
        if self.values is None:
            return self.low + (self.high - self.low) * torch.rand(shape, generator=generator)
        return self.values[torch.randint(len(self.values), shape, generator=generator)]


Priors = dict[Tensor, Prior]


def default_prior(weight: Tensor) -> Prior:
    """PyTorch's own for a layer: uniform within ±1 / √inputs."""
    bound = 1 / math.sqrt(math.prod(weight.shape[1:]))
    return Prior(-bound, bound)


def prior_of(weight: Tensor) -> Prior:
    """The default, where that fits the values. Otherwise their quantiles."""
    values = weight.detach().flatten().float().cpu()
    low, high = float(values.min()), float(values.max())
    bound = default_prior(weight).high
    misfit = abs(3 * float(values.square().mean()) / bound**2 - 1)
    fits = max(-low, high) <= bound * (1 + 1e-6) and misfit < min(0.5, 4 / math.sqrt(len(values)))
    if weight.ndim > 1 and low < 0 < high and fits:
        return default_prior(weight)
    count = min(len(values), QUANTILES)
    middles = (2 * torch.arange(count) + 1) * len(values) // (2 * count)
    return Prior(low, high, values.sort().values[middles])


@torch.no_grad()
def redraw(modules: Iterable[nn.Module], priors: Priors, generator: torch.Generator) -> None:
    """Draw anew, in place, these modules' own parameters, where they have a prior."""
    for module in modules:
        weights = list(module.parameters(recurse=False))
        for weight in filter(priors.__contains__, weights):
            weight.copy_(priors[weight].draw(weight.shape, generator))
        if all(weight in priors for weight in weights):
            if isinstance(module, nn.modules.batchnorm._NormBase):
                module.reset_running_stats()
            elif isinstance(module, nn.Embedding) and module.padding_idx is not None:
                module.weight[module.padding_idx] = 0


class Rest(Layer):
    """All of a model that is in none of its layers, such as embeddings, for a full reset."""

    def __init__(self, model: nn.Module, layers: list[Layer], priors: Priors) -> None:
        super().__init__()
        inside = {module for layer in layers for module in layer.modules()}
        self.outside = [module for module in model.modules() if module not in inside]
        self.model, self.priors = model, priors  # The layers have been drawn anew as well.

    def redraw(self, generator: torch.Generator) -> None:
        redraw(self.outside, self.priors, generator)


class View(Layer):
    """Holds the user's modules, and computes nothing itself."""

    def __init__(self, name: str, affine: Affine) -> None:
        super().__init__()
        self.name, self.affine = name, affine
        self.norm: nn.Module | None = None
        self.normalized = False  # whether any norm follows; `norm` has parameters for each unit
        self.adalin: AdaLin | None = None
        self.stack, self.units, self.hidden, self.activation_name = (
            (),
            len(affine.weight),
            False,
            "",
        )
        self.member: int | None = None  # which of a learner's twin networks it is in
        self.scope = ""  # the innermost module that runs both it and its activation
        self.is_head = False
        self.mixed = False  # whether its norm takes statistics over several units
        self.hidden_after = 0  # hidden layers on the longest path from it to an output
        self.feature_rank = math.inf  # It is among `features(n)` if this is less than n.
        self.read_by: dict[Affine, Columns] = {}
        self.spared = ""  # why no method changes it
        self.whole = ""  # why its units cannot be replaced one by one
        self.priors: Priors = {}  # its network's

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.affine.weight

    @property
    def bias(self) -> Tensor | None:  # type: ignore[override]
        return self.affine.bias

    @property
    def alpha(self) -> Tensor | None:
        return self.adalin.alpha if self.adalin else None

    @property
    def linear_parameters(self) -> list[Tensor]:
        return [x for x in (self.weight, self.bias) if x in self.priors]

    @property
    def norm_parameters(self) -> list[tuple[Tensor, float]]:
        own = dict(self.norm.named_parameters()) if self.norm else {}
        return [(own[k], x) for k, x in (("weight", 1), ("bias", 0)) if own.get(k) in self.priors]

    def by_unit(self, outputs: Tensor) -> Tensor:
        return outputs.movedim(unit_axis(self.affine), -1).reshape(-1, self.units)

    def patches(self, inputs: Tensor) -> Tensor:
        return patches(self.affine, inputs)

    def redraw(self, generator: torch.Generator) -> None:
        redraw(self.modules(), self.priors, generator)

    def fresh_units(self, count: int, generator: torch.Generator) -> list[tuple[Tensor, Tensor]]:
        own: dict[str, Any] = dict(self.norm.state_dict(keep_vars=True)) if self.norm else {}
        alpha = self.alpha if self.alpha is not None and len(self.alpha) == self.units else None
        drawn = [x for x in (self.weight, own.get("weight"), alpha) if x in self.priors]
        fresh = [(x, self.priors[x].draw((count, *x.shape[1:]), generator)) for x in drawn]
        zeros = [x for x in (self.bias, own.get("bias")) if x in self.priors]
        if "running_var" in own:
            zeros.append(own["running_mean"])
            fresh.append((own["running_var"], torch.ones(1)))
        return fresh + [(x, torch.zeros(1)) for x in zeros]
