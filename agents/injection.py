"""Plasticity Injection (Nikishin et al., 2023): a fresh head that starts by changing nothing.

    head(h) = old(h) + (new(h) − copy(h))

The head is the last hidden layer with the output layer. Only `new` and the encoder learn on.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from torch import Tensor, nn

from .core.part import Part
from .core.settings import Count, setting
from .method import Method, Periodic
from .nets.network import Layer, Network


class InjectedHead(nn.Module):
    """`old` and `copy` have frozen parameters, but gradients pass through them to the input."""

    def __init__(self, old: Network, draw: Network, learns: bool) -> None:
        super().__init__()
        self.old, self.new, self.copy = old, draw.frozen_copy(), draw.frozen_copy()
        for new, former in zip(self.new.parameters(), old.parameters(), strict=True):
            new.requires_grad_(learns and former.requires_grad)
        old.requires_grad_(False)

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.old(features) + (self.new(features) - self.copy(features))
        return output


def head_of(network: Network) -> Network:
    modules: list[nn.Module] = list(network)
    [last] = network.features()
    start = next(index for index, x in enumerate(modules) if last in x.modules())
    return Network(*modules[start:])


def inject(part: Part, draw: Network) -> None:
    """Give the network and its target the same new head. The encoder keeps its Adam state."""
    for network in filter(None, [part.network, part.target]):
        old = head_of(network)
        del network[-len(old) :]
        network.append(InjectedHead(old, draw, learns=network is part.network))
        network.train(network.training)  # The new head must be in the others' mode.
    part.optimizer.track(part.network.named_parameters())


class InjectionBoth(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        hidden_layers: Count = 3  # the learner's own setting, with another default
        injection_task: Literal["auto"] | Annotated[int, ">= 2"] = setting(
            "auto", "it comes before this task; by default the second half's first", "supervised"
        )

    settings: Settings
    once = True

    def setup(self) -> None:
        if any(part.network.splits_a_parameter(self.treats(part)) for part in self.chosen):
            raise ValueError("injection cannot freeze part of adalin_alpha=network: use layer")

    @property
    def schedule(self) -> range:
        return super().schedule[:1]

    def treats(self, part: Part) -> list[Layer]:
        if part.network.architecture:
            return part.network.injection_treats()
        return part.network.tail(2)

    def reset(self, part: Part) -> None:
        if part.network.architecture:
            part.network.inject(self.reset_generator, part.target)
            part.optimizer.track(part.network.named_parameters())
        elif not isinstance(part.network[-1], InjectedHead):
            inject(part, head_of(part.network).fresh(self.reset_generator))

    def reshape(self, part: Part, names: list[str]) -> None:
        if any(".new." in name for name in names):
            self.reset(part)

    def objection(self, other: Method, together: bool) -> str | None:
        if "adalin" in vars(other.settings):
            return None
        return "an injection freezes the layers that the other works on. Give them other `networks`"


class InjectionActor(InjectionBoth):
    @dataclass(frozen=True, kw_only=True)
    class Settings(InjectionBoth.Settings):
        networks: Literal["actor"] = "actor"


class InjectionCritic(InjectionBoth):
    @dataclass(frozen=True, kw_only=True)
    class Settings(InjectionBoth.Settings):
        networks: Literal["critic"] = "critic"
