"""The layers that classifiers have beside the dense ones."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..core.settings import NetworkSettings
from .dense import Dense


def max_pool(x: Tensor) -> Tensor:
    """F.max_pool2d(x, 2), in a form whose gradient compiles to vector code."""
    if not x.requires_grad:
        return F.max_pool2d(x, 2)
    batch, channels, height, width = x.shape
    cells = x.movedim(1, -1)[:, : height // 2 * 2, : width // 2 * 2]
    cells = cells.reshape(batch, height // 2, 2, width // 2, 2, channels)
    for axis in (4, 2):
        first, second = cells.unbind(axis)
        cells = torch.where(first >= second, first, second)
    return cells.movedim(-1, 1)


def patches(layer: nn.Linear | nn.Conv1d | nn.Conv2d, inputs: Tensor) -> Tensor:
    """The vectors that each unit of one of PyTorch's layers multiplies, in the last axis."""
    if isinstance(layer, nn.Linear):
        return inputs
    if layer.groups != 1:
        raise ValueError("R3 needs a convolution with groups=1, whose units all read the same")
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    x = F.pad(inputs, layer._reversed_padding_repeated_twice, mode)
    sides = zip(layer.kernel_size, layer.dilation, layer.stride, strict=True)
    for axis, (size, dilation, stride) in enumerate(sides, 2):
        x = x.unfold(axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
    axes = len(layer.kernel_size)
    return x.movedim(1, 1 + axes).flatten(1 + axes)


class Convolution(Dense):
    """A convolution, 2 × 2 max pooling, then the activation. Its units are its channels."""

    unit_axis = 1

    def __init__(self, inputs: int, units: int, kernel: int, settings: NetworkSettings) -> None:
        super().__init__(inputs, units, settings)
        self.weight = nn.Parameter(torch.zeros(units, inputs, kernel, kernel))

    def affine(self, x: Tensor) -> Tensor:
        weight: Tensor = self.weight
        if x.shape[1] == 1:  # One channel has no channels-last layout, and a far slower gradient.
            x, weight = (F.pad(t, (0, 0, 0, 0, 0, 1)) for t in (x, weight))
        x, weight = (t.contiguous(memory_format=torch.channels_last) for t in (x, weight))
        return max_pool(F.conv2d(x, weight)) + self.spread(self.bias)

    def normalize(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[1:])

    def spread(self, per_unit: Tensor) -> Tensor:
        return per_unit[:, None, None]

    def patches(self, inputs: Tensor) -> Tensor:
        return F.unfold(inputs, self.weight.shape[-1]).mT

    def by_unit(self, outputs: Tensor) -> Tensor:
        return super().by_unit(outputs.movedim(1, -1).flatten(0, 2))


class Dropout(nn.Module):
    """Multiplies by `mask` while one is set. Masks are drawn outside the compiled update."""

    def __init__(self) -> None:
        super().__init__()
        self.mask: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        return x if self.mask is None else x * self.mask

    def __deepcopy__(self, memo: object) -> Self:
        """Injection's three heads must drop the same units, or `new − copy` is not zero."""
        return self
