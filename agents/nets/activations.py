"""The activation functions, by the names of the setting `activation`."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

BASES: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "leaky_relu": F.leaky_relu,
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "silu": F.silu,
    "elu": F.elu,
}
