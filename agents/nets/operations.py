"""What PyTorch's functions do to a layer's units, by the names that `name_of` gives them."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

ACTIVATIONS = frozenset(
    {"relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish"}
    | {"tanh", "sigmoid", "softplus", "hardtanh", "hardswish", "hardsigmoid"}
)
NORMS = frozenset({"batch_norm", "instance_norm", "group_norm", "layer_norm", "rms_norm"})
# These leave each number in its place.
COPIES = frozenset(
    {"dropout", "dropout1d", "dropout2d", "alpha_dropout", "clone", "contiguous", "detach", "to"}
    | {"float", "double", "half", "bfloat16", "type_as"}
)
POOLS = {  # with the number of last axes that each works on
    f"{adaptive}{kind}_pool{axes}d{indices}": axes
    for adaptive in ("", "adaptive_")
    for kind in ("max", "avg", "lp")
    for axes in (1, 2)
    for indices in ("", "_with_indices")
}
REDUCTIONS = frozenset({"mean", "sum", "amax", "max"})
# These only move numbers about.
MOVES = frozenset(
    {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "expand", "permute"}
    | {"transpose", "movedim", "t", "T", "mT", "cat", "concat", "concatenate", "stack", "getitem"}
    | {"chunk", "split", "unbind", "narrow", "select"}
)
BEFORE_ACTIVATION = NORMS | COPIES | frozenset(POOLS) | {"add"}

Affine = nn.Linear | nn.Conv1d | nn.Conv2d
SYNONYMS = {"iadd": "add", "radd": "add", "imul": "mul", "rmul": "mul", "truediv": "div"}


def name_of(function: Any) -> str:
    """The same for a function, a tensor's method, an operator and their in-place forms."""
    name: str = function.__name__.strip("_")
    return SYNONYMS.get(name, name)


def tensors_in(value: Any, depth: int = 4) -> Iterator[Tensor]:
    """Also those in containers, and in objects such as dataclasses and distributions."""
    if isinstance(value, Tensor):
        yield value
    elif depth and not isinstance(value, nn.Module | type):
        if not isinstance(value, list | tuple):
            value = (
                value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
            ).values()
        for item in value:
            yield from tensors_in(item, depth - 1)
