"""Python values as a call found them, to tell later whether the call would still do the same."""

import dataclasses
import gc
import itertools
import operator
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

IMMUTABLE = (
    *(type(None), type(...), int, float, complex, str, bytes, range, np.number, np.bool_, np.ufunc),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
)
MUTABLE = dict, list, set, deque
ABSENT = object()
TensorGuards = torch._C._dynamo.guards.TensorGuards
dict_version = torch._C._dynamo.guards.dict_version


class Entry(NamedTuple):
    """An entry of a namespace or, without a `space`, an attribute that has none, like a slot."""

    name: str
    owner: Any
    space: Any
    key: str
    value: Any

    def now(self) -> Any:
        if self.space is None:
            return getattr(self.owner, self.key, ABSENT)
        return self.space.get(self.key, ABSENT)

    def home(self) -> Any:
        """The dictionary that must be written to for this to change, if there is one."""
        of_class = isinstance(self.space, types.MappingProxyType)
        return gc.get_referents(self.space)[0] if of_class else self.space

    def test(self, own: str) -> str:
        """`now() is not value` as code, in which `own` and a number name a field of this tuple."""
        if self.space is None:
            return f"{own}1.{self.key} is not {own}4"
        if self.value is ABSENT:
            return f"{self.key!r} in {own}2"
        return f"{own}2[{self.key!r}] is not {own}4"

    def restore(self) -> None:
        if isinstance(self.space, dict) and self.value is ABSENT:
            del self.space[self.key]
        elif isinstance(self.space, dict):
            self.space[self.key] = self.value
        elif self.value is ABSENT:
            delattr(self.owner, self.key)
        else:
            setattr(self.owner, self.key, self.value)


class Contents(NamedTuple):
    name: str
    container: Any
    value: tuple[Any, ...]

    def now(self) -> tuple[Any, ...]:
        return flat(self.container)

    def home(self) -> Any:
        reorders = isinstance(self.container, OrderedDict) and len(self.value) > 2
        return self.container if isinstance(self.container, dict) and not reorders else None

    def test(self, own: str) -> str:
        return f"not identical(flat({own}1), {own}2)"

    def restore(self) -> None:
        self.container.clear()
        if isinstance(self.container, dict):
            half = len(self.value) // 2
            self.container.update(zip(self.value[:half], self.value[half:], strict=True))
        else:
            add = (
                self.container.update if isinstance(self.container, set) else self.container.extend
            )
            add(self.value)


def flat(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def identical(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def overlap(tensors: Iterable[Tensor]) -> bool:
    places = [storage(tensor) for tensor in tensors if tensor.numel()]
    return len(set(places)) < len(places)


class Guards:
    """Collect with `add_*`, call `seal` once, and then ask `changed` and `moved`."""

    def __init__(self) -> None:
        self.guards: dict[object, Entry | Contents] = {}
        self.tensors: dict[Tensor, tuple[str, Tensor, bool]] = {}  # name, data, requires_grad

    def add_entry(self, name: str, owner: Any, key: str, space: Any = None) -> None:
        place = id(space if isinstance(space, dict) else owner), key
        if place not in self.guards:
            entry = Entry(name, owner, space, key, None)
            self.guards[place] = entry._replace(value=entry.now())

    def add_contents(self, name: str, container: Any) -> None:
        self.guards[id(container)] = Contents(name, container, flat(container))

    def add_tensor(self, name: str, tensor: Tensor) -> None:
        self.tensors[tensor] = name, tensor.data, tensor.requires_grad

    def seal(self) -> None:
        self.live = list(self.tensors)
        self.addresses = list(map(Tensor.data_ptr, self.live))
        # Shapes, strides, types and devices, and modes such as autocast.
        self.layouts = TensorGuards(*self.live, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        homes = {
            id(home): home for guard in self.guards.values() if (home := guard.home()) is not None
        }
        self.watch(list(homes.values()))

    def watch(self, quiet: list[dict[Any, Any]]) -> None:
        """Most dictionaries are never written to, which their versions show. The guards of all
        else become one expression with no loop."""
        self.quiet, self.versions = quiet, list(map(dict_version, quiet))
        settled = set(map(id, quiet))
        self.tested = [g for g in self.guards.values() if id(g.home()) not in settled]
        names: dict[str, Any] = {"flat": flat, "identical": identical}
        for index, guard in enumerate(self.tested):
            names |= {f"g{index}_{i}": part for i, part in enumerate(guard)}
        tests = (guard.test(f"g{index}_") for index, guard in enumerate(self.tested))
        self.differences: Callable[[], list[object]] = eval(f"lambda: [{', '.join(tests)}]", names)

    def changed(self) -> str | None:
        """The name of something that is no longer as it was. A tensor's contents do not count."""
        if (versions := list(map(dict_version, self.quiet))) != self.versions:
            unwritten = map(operator.eq, versions, self.versions)
            self.watch(list(itertools.compress(self.quiet, unwritten)))
        try:
            suspects: Iterable[Entry | Contents] = itertools.compress(
                self.tested, self.differences()
            )
        except (AttributeError, KeyError):  # Something was deleted.
            suspects = self.tested
        for guard in suspects:
            if not self.same(guard.value, guard.now()):
                return guard.name
        if not self.layouts.check(*self.live):
            return "a tensor's shape, type or requires_grad, or autocast"
        return None

    def cover(self, owner: object, key: str) -> bool:
        return (id(vars(owner)), key) in self.guards

    def moved(self) -> bool:
        """Whether a tensor was given other memory, as by `weight.data = ...`."""
        return list(map(Tensor.data_ptr, self.live)) != self.addresses

    def follow_moves(self) -> dict[int, Tensor] | None:
        """Each tensor's data by its former address, unless some share, or shared, their memory."""
        if overlap(self.live) or overlap(data for _, data, _ in self.tensors.values()):
            return None
        places = {old: tensor.data for old, tensor in zip(self.addresses, self.live, strict=True)}
        self.addresses = list(map(Tensor.data_ptr, self.live))
        return places

    def same(self, old: Any, new: Any) -> bool:
        """A value that cannot change may be replaced by one that is equal in all that was read."""
        if old is new or type(old) is not type(new):
            return old is new
        if isinstance(old, IMMUTABLE):
            return bool(old == new)
        if isinstance(old, tuple):
            return len(old) == len(new) and all(map(self.same, old, new))
        frozen = dataclasses.is_dataclass(old) and type(old).__dataclass_params__.frozen  # type: ignore[union-attr]
        if not frozen or not hasattr(old, "__dict__") or id(vars(old)) in self.guards:
            return False
        before, after = vars(old), vars(new)
        return all(
            self.same(value, after.get(key, ABSENT))
            for key, value in before.items()
            if (id(before), key) in self.guards
        )

    def restore(self) -> str | None:
        """Put back all that has changed, and name the first of it."""
        changed = []
        for guard in self.guards.values():
            if not self.same(guard.value, guard.now()):
                changed.append(guard.name)
                guard.restore()
        for tensor, (name, data, requires_grad) in self.tensors.items():
            if tensor.requires_grad != requires_grad or not tensor.is_set_to(data):
                changed.append(name)
                tensor.data = data
                tensor.requires_grad_(requires_grad)
        return next(iter(changed), None)
