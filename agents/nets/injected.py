"""Plasticity Injection in a user's module. Each head gains new − copy, which starts at zero.

Where the head and its feature layer are in one nn.Sequential, `new` is a fresh draw of both, as in
the paper. Elsewhere it is a fresh hidden layer and a fresh head, which read what the head reads.
"""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .network import Layer
from .tracing import own_random_numbers
from .views import Prior, Priors, View, default_prior, redraw


class Difference(nn.Module):
    """old(x) + (new(x) − copy(x)). Without `old`, it is a head's hook, and adds to its output."""

    def __init__(self, old: nn.Module | None, new: nn.Module) -> None:
        super().__init__()
        self.old, self.new, self.copy = old, new, copy.deepcopy(new).requires_grad_(False)
        self.drops = any(isinstance(x, nn.modules.dropout._DropoutNd) for x in new.modules())

    def forward(self, x: Tensor) -> Tensor:
        if self.drops and self.training:  # All three must drop the same units.
            with own_random_numbers(x.device):
                new = self.new(x)
            with own_random_numbers(x.device):
                change = new - self.copy(x)
        else:
            change = self.new(x) - self.copy(x)
        output: Tensor = change if self.old is None else self.old(x) + change
        return output


def add_injected(head: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    total: Tensor = output + head.get_submodule("injected")(inputs[0])
    return total


class Site(NamedTuple):
    """Where one head is injected."""

    layers: list[View]  # those that are frozen, the head last
    sequence: nn.Sequential | None  # which runs them all, in the paper's form
    width: int  # of the new hidden layer, in the other form

    def inject(self, priors: Priors, generator: torch.Generator, learns: bool) -> None:
        head = self.layers[-1].affine
        if self.sequence is None:
            old: nn.Module = head
            new, known = self.fresh_branch(priors)
        else:
            modules = list(self.sequence)
            first, last = modules.index(self.layers[0].affine), modules.index(head)
            old = nn.Sequential(*modules[first : last + 1])
            old.training = head.training
            new = copy.deepcopy(old)
            pairs = zip(new.parameters(), old.parameters(), strict=True)
            known = {ours: priors[theirs] for ours, theirs in pairs if theirs in priors}
        redraw(new.modules(), known, generator)
        for weight in new.parameters():
            weight.requires_grad_(learns and weight.requires_grad and weight in known)
        for weight in old.parameters():
            weight.requires_grad_(False).grad = None
        if self.sequence is None:
            head.add_module("injected", Difference(None, new).train(head.training))
            head.register_forward_hook(add_injected)
        else:  # The modules after these keep their names.
            self.sequence[first] = Difference(old, new)
            self.sequence[first].training = head.training
            for place in range(first + 1, last + 1):
                self.sequence[place] = nn.Identity().train(head.training)

    def fresh_branch(self, priors: Priors) -> tuple[nn.Module, Priors]:
        head = self.layers[-1].affine
        where = {"device": head.weight.device, "dtype": head.weight.dtype}
        if isinstance(head, nn.Linear):
            sizes: list[tuple[Any, ...]] = [
                (head.in_features, self.width),
                (self.width, head.out_features),
            ]
        else:
            like = head.kernel_size, head.stride, head.padding, head.dilation
            sizes = [(head.in_channels, self.width, *like), (self.width, head.out_channels, 1)]
        kind = next(x for x in (nn.Linear, nn.Conv1d, nn.Conv2d) if isinstance(head, x))
        with own_random_numbers(head.weight.device):
            layers = [kind(*size, **where) for size in sizes]  # type: ignore[arg-type]
        known = {layer.weight: default_prior(layer.weight) for layer in layers}
        known |= {layer.bias: Prior(0, 0) for layer in layers if layer.bias is not None}
        return nn.Sequential(layers[0], nn.ReLU(), layers[1]), known


def sites(model: nn.Module, layers: list[View], features: list[Layer]) -> list[Site]:
    heads, found = [layer for layer in layers if layer.is_head and not layer.spared], []
    sequences = [x for x in model.modules() if type(x).forward is nn.Sequential.forward]
    for head in heads:
        earlier = [x for x in layers[: layers.index(head)] if x in features]
        site = Site([head], None, earlier[-1].units if earlier else head.weight.shape[1])
        for sequence in sequences:
            assert isinstance(sequence, nn.Sequential)
            own = [x for x in layers if x.affine in list(sequence)]
            starts = [x for x in earlier if x in own]
            if head in own and starts:
                frozen = own[own.index(starts[-1]) : own.index(head) + 1]
                site = site if any(x.spared for x in frozen) else Site(frozen, sequence, 0)
        found.append(site)
    return found
