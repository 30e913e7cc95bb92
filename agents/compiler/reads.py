"""Guards the objects that a call reaches, and refuses those whose state cannot be guarded.

The rules say what is safe, and not where a value might hide. Plain Python objects, containers and
tensors are; a generator, an array, a clock or a file is not. PyTorch's code counts as constant.
"""

import functools
import sys
import types
from collections import Counter
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from .guards import IMMUTABLE, MUTABLE, Guards

# What these libraries do depends on their arguments alone.
PURE_LIBRARIES = (
    *("abc.", "builtins.", "collections.", "contextlib.", "dataclasses.", "enum.", "functools."),
    *("itertools.", "math.", "types.", "typing.", "_functools.", "_operator.", "torch._C."),
    *("torch._functorch.", "torch._jit_internal.", "torch._tensor.", "torch.amp.", "torch.nn."),
    *("torch.autograd.", "torch.distributions.", "torch.functional.", "torch.optim."),
    *("torch.utils._contextlib.", "torch.utils.hooks."),
)
ATTRIBUTE_BUILTINS = "getattr", "hasattr", "setattr", "delattr"
IMPURE_BUILTINS = {
    *("breakpoint", "compile", "dir", "eval", "exec", "globals", "hash", "id", "input", "locals"),
    *("open", "print", "vars", "__import__", *ATTRIBUTE_BUILTINS),
}
# These read a tensor's memory with no operation that a trace would record.
TENSOR_EXITS = {
    *("apply_", "data_ptr", "map_", "numpy", "storage", "tensor_split", "tolist"),
    *("untyped_storage", "_version"),
}
PLAIN_BASES = object, tuple, frozenset, types.SimpleNamespace, *MUTABLE
UNKNOWN = object()


class Untraceable(BaseException):
    """Why a graph cannot stand for some code, which cannot swallow it with `except Exception`."""


def is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return package == "torch" or package in sys.stdlib_module_names


def is_pure(module: str) -> bool:
    return module == "torch" or f"{module}.".startswith(PURE_LIBRARIES)


def is_fixed(holder: object) -> bool:
    return isinstance(holder, type) and is_library(holder.__module__)


def has_dict(value: object) -> bool:
    return bool(type(value).__dictoffset__) and not isinstance(value, type)


def has_hidden_state(kind: type) -> bool:
    """Whether a class is written in C, so that its attributes need not be all of its state."""
    if kind in PLAIN_BASES or kind.__module__ == "collections":
        return False
    like_a_python_class = 0b11 << 9  # on the heap, and open to subclasses
    made_in_c = isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)
    return made_in_c or kind.__flags__ & like_a_python_class != like_a_python_class


def is_safe(value: Any) -> bool:
    match value:
        case type():
            return all(
                is_pure(kind.__module__)
                if is_library(kind.__module__)
                else issubclass(kind, IMMUTABLE) or not has_hidden_state(kind)
                for kind in value.__mro__
            )
        case types.FunctionType():
            module = value.__globals__.get("__name__", "")
            return is_pure(module) or not is_library(module)
        case types.BuiltinFunctionType() | types.MethodDescriptorType():
            module = getattr(value, "__module__", None) or "types"  # A method has none.
            impure = module == "builtins" and value.__name__ in IMPURE_BUILTINS
            return is_pure(module) and not impure and value.__name__ not in TENSOR_EXITS
        case Tensor():
            return type(value) in (Tensor, nn.Parameter)
        case types.ModuleType() | types.MethodType() | functools.partial() | slice():
            return True
        case property() | staticmethod() | classmethod():
            return True
    return not any(map(has_hidden_state, type(value).__mro__))


class Reads:
    """`known` holds all objects from before the call that the call can have reached.

    In `a.b.c` the owner of each attribute is evident. In `f(x).c` it is not, so `c` is guarded on
    every `loose` object: one that was in a container, or that the code has passed on.
    """

    def __init__(self) -> None:
        self.guards = Guards()
        self.known: dict[int, tuple[Any, str]] = {}  # each with a name for messages
        self.loose: dict[int, Any] = {}
        self.searched: Counter[tuple[str, str]] = Counter()  # how many of those, for each attribute

    def reach(self, value: Any, name: str) -> Any:
        if not isinstance(value, IMMUTABLE) and id(value) not in self.known:
            if not is_safe(value):
                random = "random" in name or name.endswith("generator")
                why = "random numbers belong in `draw`" if random else "a graph cannot follow that"
                raise Untraceable(f"it uses {name}, and {why}")
            self.known[id(value)] = value, name
            for inner in self.contents(value, name):
                self.pass_on(self.reach(inner, name))
        return value

    def pass_on(self, value: Any) -> None:
        if id(value) in self.known:
            self.loose[id(value)] = value

    def contents(self, value: Any, name: str) -> Iterator[Any]:
        """Guard what code in C can read of `value`, and give the objects that it can hand out."""
        match value:
            case types.ModuleType() | type() | types.MethodDescriptorType():
                pass
            case types.BuiltinFunctionType():
                yield None if value.__module__ else value.__self__
            case types.MethodType():
                yield from (value.__func__, value.__self__)
            case types.FunctionType():
                yield from (value.__defaults__, value.__kwdefaults__ or None)
                cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                for key, cell in cells:
                    if key != "__class__" and cell != types.CellType():
                        self.guards.add_entry(key, cell, "cell_contents")
                        self.reach(cell.cell_contents, key)
            case property():
                yield from (value.fget, value.fset)
            case staticmethod() | classmethod():
                yield value.__func__
            case functools.partial():
                yield from (value.func, value.args, value.keywords)
            case slice():
                yield from (value.start, value.stop, value.step)
            case Tensor():
                self.guards.add_tensor(name, value)
                if value.is_leaf and value.requires_grad:
                    for key in ("grad", "_backward_hooks", "_post_accumulate_grad_hooks"):
                        self.guards.add_entry(f"{name}.{key}", value, key)
                        yield getattr(value, key)
            case _:
                yield type(value)
                if not is_library(type(value).__module__):
                    self.guards.add_entry(f"the class of {name}", value, "__class__")
                if isinstance(value, MUTABLE):
                    self.guards.add_contents(name, value)
                if isinstance(value, (*MUTABLE, tuple, frozenset)):
                    yield from value
                if isinstance(value, dict):
                    yield from (*value.values(), getattr(value, "default_factory", None))

    def attribute(self, owner: Any, key: str, use: str = "read") -> Any:
        """Guard `owner.key`, which the code is about to `read`, `call` or `write`. Gives its
        value, or UNKNOWN where that is computed."""
        of_tensor = owner is UNKNOWN or owner is Tensor or isinstance(owner, Tensor)
        if of_tensor and key in TENSOR_EXITS:
            raise Untraceable(f"it takes values out of a tensor, with .{key}")
        if id(owner) in self.known:
            return self.guard(owner, key)
        if owner is UNKNOWN:
            candidates = list(self.loose.values())[self.searched[key, use] :]
            self.searched[key, use] += len(candidates)
            for candidate in candidates:
                values = [
                    s[key] for x, s in namespaces(candidate, key) if key in s and not is_fixed(x)
                ]
                if use == "call":
                    values = [v for v in values if callable(v) or hasattr(v, "__get__")]
                if values or use == "write" or (key == "__dict__" and has_dict(candidate)):
                    self.pass_on(self.guard(candidate, key))
        elif id(type(owner)) in self.known and key != "__dict__":  # It was made during the call.
            self.pass_on(self.guard(type(owner), key))
        return UNKNOWN

    def guard(self, owner: Any, key: str) -> Any:
        name = f"{self.known[id(owner)][1]}.{key}"
        if key == "__dict__":
            return self.reach(vars(owner), name)
        if isinstance(owner, types.ModuleType) and is_library(owner.__name__):
            return self.reach(getattr(owner, key, None), name)
        found, spaces = [], namespaces(owner, key)
        holders = [holder for holder, space in spaces if key in space]
        if key.startswith("_") and holders and all(map(is_fixed, holders)):
            return UNKNOWN  # a library's private method
        for holder, space in spaces:
            inherited = isinstance(holder, type)
            if is_fixed(holder):
                continue
            self.guards.add_entry(name, holder, key, space)
            value = space.get(key)
            if isinstance(value, types.MemberDescriptorType) and not isinstance(owner, type):
                self.guards.add_entry(name, owner, key)  # a slot
                found.append(self.reach(getattr(owner, key), name))
            elif inherited and hasattr(value, "__get__"):
                if is_safe(value) or not is_library(type(value).__module__) or callable(value):
                    self.pass_on(self.reach(value, name))
                found.append(UNKNOWN)
            elif key in space:
                found.append(self.reach(value, name))
        if len(found) == 1 and type(owner).__getattribute__.__class__ is not types.FunctionType:
            return found[0]
        for value in found:
            self.pass_on(value)
        return UNKNOWN


def namespaces(owner: Any, key: str) -> list[tuple[Any, Any]]:
    """The dictionaries that decide `owner.key`, each with the object that it belongs to."""
    if isinstance(owner, type):
        return [(kind, vars(kind)) for kind in owner.__mro__]
    classes = namespaces(type(owner), key)
    inherited = any(key in space for _, space in classes)
    own = [vars(owner)] if has_dict(owner) else []
    if isinstance(owner, Tensor) and inherited:
        return []
    if isinstance(owner, nn.Module) and not inherited:
        own += [owner._parameters, owner._buffers, owner._modules]
    holding = [(owner, space) for space in own if key in space]
    return holding if holding and not inherited else [*((owner, s) for s in own), *classes]
