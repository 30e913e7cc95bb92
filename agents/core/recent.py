"""The latest inputs of a user's model, and the model as a network that can be run on them."""

import copy
import functools
import types
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from ..nets.description import Roles
from ..nets.following import Followed
from ..nets.network import Seen
from ..nets.operations import Affine, tensors_in
from ..nets.readers import unit_axis
from ..nets.traced import Traced
from ..nets.tracing import undisturbed

Call = tuple[tuple[Any, ...], dict[str, Any]]  # a method's arguments, and those with keywords


class Calls(list[Call]):
    """Inputs that cannot be joined into one batch."""


class Recorded(Seen):
    """It lacks the layers that did not run, such as the head of an earlier task."""

    def __missing__(self, layer: Any) -> Any:
        raise ValueError(f"{layer.name} ran in the first pass, but not on the latest inputs")


class Recent:
    """Copies of the latest calls, with at least `capacity` samples between them."""

    def __init__(self, capacity: int, batch_first: bool) -> None:
        self.capacity, self.batch_first = capacity, batch_first
        self.calls: deque[tuple[int, Tensor | Call]] = deque()  # each with its count of samples
        self.samples = 0

    def add(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        x = args[0] if args else None
        if type(x) is Tensor and x.ndim > 1 and self.batch_first:  # the usual case, made fast
            size, alone = x.shape[0], len(args) == 1 and not kwargs
        else:  # Where the batch may be the second axis, the smaller of the two is a safe count.
            shapes = (x.shape for x in tensors_in((*args, *kwargs.values())) if x.ndim > 1)
            size, alone = min(next(shapes, (1,))[: 2 - self.batch_first]), False
        if alone:
            self.calls.append((size, copied(x)))
        else:
            named = {key: copied(x) for key, x in kwargs.items()} if kwargs else kwargs
            self.calls.append((size, (tuple(map(copied, args)), named)))
        self.samples += size
        while self.samples - self.calls[0][0] >= self.capacity:
            self.samples -= self.calls.popleft()[0]

    def latest(self) -> Calls:
        return Calls([as_call(self.calls[-1][1])])

    def batch(self, size: int, generator: torch.Generator) -> Tensor | Calls:
        """Up to `size` samples at random or, where they form no batch, the latest whole calls."""
        inputs = [x for _, x in self.calls if isinstance(x, Tensor)]
        if len(inputs) == len(self.calls) and len({x.shape[1:] for x in inputs}) == 1:
            kept = torch.cat(inputs)[-self.capacity :]
            return kept[torch.randperm(len(kept), generator=generator)[:size].to(kept.device)]
        calls = Calls()
        for count, call in reversed(self.calls):
            if size > 0:
                calls.append(as_call(call))
            size -= count
        return calls

    def load(self, calls: Iterable[Any], device: torch.device) -> None:
        self.calls = deque(tree_map_only(Tensor, lambda x: x.to(device), list(calls)))
        self.samples = sum(count for count, _ in self.calls)


def copied(value: Any) -> Any:
    if isinstance(value, Tensor):
        return (value.detach() if value.requires_grad else value).clone()
    return tree_map_only(Tensor, copied, value)


def as_call(inputs: Tensor | Call) -> Call:
    return ((inputs,), {}) if isinstance(inputs, Tensor) else inputs


class Listener:
    """Stands in for a model's method. A copy of the model, or a pickled one, has no listener."""

    def __init__(self, method: Callable[..., Any], hear: Callable[..., Any]) -> None:
        self.method, self.hear = method, hear

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.hear(self, args, kwargs)

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """For libraries that look at the signature of `forward`."""
        return self.method

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (self.method,)


def pass_on(listener: Listener, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What a detached listener does."""
    return listener.method(*args, **kwargs)


class Replayed(Traced):
    """Takes a batch or `Calls`. It runs the model in evaluation mode, and leaves no trace."""

    def __init__(
        self, model: nn.Module, entry: str, example: Calls, roles: Roles, untrained: set[Tensor]
    ) -> None:
        self.entry = entry
        super().__init__(model, example, roles, untrained)

    def call(self, inputs: Tensor | Calls) -> Any:
        """For several calls, a list of their results."""
        # The inputs have been through the model's own hooks. A single layer needs ours.
        method = self.model if isinstance(self.model, Affine) else getattr(self.model, self.entry)
        calls = [as_call(inputs)] if isinstance(inputs, Tensor) else inputs
        calls = tree_map_only(Tensor, self.as_input, list(calls))
        results = [method(*args, **kwargs) for args, kwargs in calls]
        return results[0] if len(results) == 1 else results

    def as_input(self, x: Tensor) -> Tensor:
        """A copy, as a model may change its inputs. One that autocast has narrowed is widened."""
        narrow = x.dtype in (torch.float16, torch.bfloat16)
        if narrow and all(weight.dtype == torch.float32 for weight in self.model.parameters()):
            return x.float()
        return x.clone()

    def forward(self, *pieces: Any) -> Any:
        with undisturbed(self.model):
            return super().forward(*pieces)

    def record(self, inputs: Tensor | Calls) -> Seen:
        batches = [inputs] if isinstance(inputs, Tensor) else [Calls([call]) for call in inputs]
        passes = [Traced.record(self, batch) for batch in batches]  # type: ignore[arg-type]
        seen = Recorded()
        for layer in self.views:
            pairs = [found[layer] for found in passes if layer in found]
            if not pairs:
                continue
            axis = unit_axis(layer.affine)
            # Of a convolution's inputs, those of the latest size.
            pairs = [pair for pair in pairs if pair[0].shape[axis:] == pairs[0][0].shape[axis:]]
            x, y = ([t.reshape(-1, *t.shape[axis:]) for t in ts] for ts in zip(*pairs, strict=True))
            seen[layer] = (x[0], y[0]) if len(pairs) == 1 else (torch.cat(x), torch.cat(y))
        return seen

    def frozen_copy(self) -> Self:
        """A model may hold what cannot be copied, such as its optimiser, a logger or its latest
        activations. The copy shares all that is no module, method or tensor of its own."""
        shared = {id(self.known.example): self.known.example}
        for value in tree_leaves([vars(module) for module in self.model.modules()]):
            owner = value.__self__ if isinstance(value, types.MethodType) else value
            own = isinstance(owner, nn.Module | Listener | Followed)
            if not (value.is_leaf if isinstance(value, Tensor) else own):
                shared[id(value)] = value
        return copy.deepcopy(self, shared).requires_grad_(False)
