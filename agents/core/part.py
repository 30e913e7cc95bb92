"""One network of a learner, with all that belongs to it."""

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from ..nets.network import Layer, Network
from .adam import Adam, flush
from .state import restored


class Probe(NamedTuple):
    """A batch of one network's inputs, and a function that gives its current loss on them."""

    inputs: Tensor
    loss: Callable[[], Tensor]


class Part:
    """A network with its optimiser, its initial weights and, for critics, its target."""

    def __init__(self, name: str, network: Network, optimizer: Adam, target: bool = False) -> None:
        self.name, self.network, self.optimizer = name, network, optimizer
        self.initial = network.frozen_copy()
        self.target = network.frozen_copy() if target else None
        self.seen: MutableMapping[Any, Any] = ChainMap()  # in an update, if a method `watches`

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        # The compiler's guards need `seen` to stay one object, and to end as it began.
        recorded = cast(ChainMap[Any, Any], self.seen).maps
        with self.network.recording() as seen:
            recorded.insert(0, seen)
            try:
                yield
            finally:
                del recorded[0]

    @torch.no_grad()
    def average_target(self, retention: Tensor | float) -> None:
        assert self.target is not None
        pairs = (itertools.chain(x.parameters(), x.buffers()) for x in (self.target, self.network))
        for slow, fast in zip(*pairs, strict=True):
            if slow.is_floating_point():
                slow.copy_(flush(slow + (1 - retention) * (fast - slow)))

    def copy_to_target(self, layers: Iterable[Layer]) -> None:
        if self.target is not None:
            for layer in layers:
                self.network.twin(layer, self.target).load_state_dict(layer.state_dict())

    def state(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("name", "seen")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = next(self.network.parameters()).device
        for name, saved in state.items():
            setattr(self, name, restored(getattr(self, name, None), saved, device))
