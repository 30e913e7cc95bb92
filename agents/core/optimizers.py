"""A user's `torch.optim` optimisers, in the form in which methods use the zoo's own."""

import itertools
import operator
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

NO_MOMENTS = "step_size", "ax"  # Rprop's rates and ASGD's average: zero is not their start.


def shared_start(first: str, second: str) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first.split("."), second.split("."))))


class Optimizers:
    """`parameters` are those that methods may change, by their names in the network."""

    def __init__(
        self,
        optimizers: Sequence[torch.optim.Optimizer],
        named: Iterable[tuple[str, Tensor]],
        spared: Iterable[Tensor],
    ) -> None:
        self.optimizers, self.named, self.spared = optimizers, dict(named), set(spared)

    @property
    def parameters(self) -> dict[str, Tensor]:
        return {k: x for k, x in self.named.items() if x.requires_grad and x not in self.spared}

    @property
    def moments(self) -> dict[Tensor, list[Tensor]]:
        """The state that is kept for each entry of a parameter."""
        return {
            weight: [
                value
                for key, value in state.items()
                if torch.is_tensor(value) and value.shape == weight.shape and key not in NO_MOMENTS
            ]
            for optimizer in self.optimizers
            for weight, state in optimizer.state.items()
        }

    def forget(self, parameters: Iterable[Tensor]) -> None:
        chosen = set(parameters) - self.spared
        for optimizer in self.optimizers:
            for weight in chosen & optimizer.state.keys():
                del optimizer.state[weight]
                self.start(optimizer, weight)

    def start(self, optimizer: torch.optim.Optimizer, weight: Tensor) -> None:
        """All others make a parameter's state at its first step."""
        if isinstance(optimizer, torch.optim.Adagrad):
            optimizer.state.update(torch.optim.Adagrad([weight], **optimizer.defaults).state)

    def forget_history(self) -> None:
        """L-BFGS has one history for all weights, which a change to any of them makes wrong."""
        for optimizer in self.optimizers:
            if isinstance(optimizer, torch.optim.LBFGS):
                optimizer.state.clear()
                optimizer._numel_cache = None

    def track(self, named: Iterable[tuple[str, Tensor]]) -> None:
        """Each new parameter joins the group of the most similar one, so that schedules of the
        learning rate, which count the groups, go on."""
        known, self.named = set(self.named.values()), dict(named)
        homes = {x: (o, g) for o in self.optimizers for g in o.param_groups for x in g["params"]}
        others = [(name, weight) for name, weight in self.named.items() if weight in homes]
        for name, weight in self.named.items():
            if weight.requires_grad and weight not in known:
                likeness = {
                    x: (x.ndim == weight.ndim, shared_start(name, other)) for other, x in others
                }
                optimizer, group = homes[max(likeness, key=likeness.__getitem__)]
                group["params"].append(weight)
                group.get("param_names", []).append(name.removeprefix("model."))
                self.start(optimizer, weight)
        self.forget_history()
