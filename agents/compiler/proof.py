"""Compares a compiled update with the eager one, from the same state and draws."""

from collections.abc import Callable

import torch
from torch import Tensor

Tensors = list[Tensor]
Call = Callable[[], object]


def clones(tensors: Tensors) -> Tensors:
    return [tensor.clone() for tensor in tensors]


def copy_into(targets: Tensors, sources: Tensors) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def gap(first: Tensor, second: Tensor) -> float:
    """Their distance. Where both hold NaN, or the same infinity, they are equal."""
    first, second = (x.double().nan_to_num(1e50, 1e60, -1e60) for x in (first, second))
    return float((first - second).norm())


def without_flips(start: Tensor, right: Tensor, found: Tensor) -> Tensor:
    """With a small ε, Adam takes a whole step either way on a gradient that is only rounding. So
    one number in a hundred is put right, if it is off by no more than such a turn."""
    if not right.is_floating_point() or right.numel() < 100:
        return found
    error = (found - right).abs()
    usual = error.flatten().sort().values[-1 - right.numel() // 100]
    return found.where((error <= usual) | ~(error <= 2 * (right - start).abs().max()), right)


def is_rounding(start: Tensor, right: Tensor, found: Tensor, low_precision: bool) -> bool:
    """The error may be a share of the change, since a sample at the kink of a ReLU can fall on
    either side, and the last bits of the value."""
    of_change, of_value = 0.02, 1e-6
    if low_precision:
        of_change, of_value = 0.25 if right.is_cuda else 0.05, 1e-4
    change = gap(start.where(start.isfinite(), right), right)
    size = float(right.double().nan_to_num(0, 0, 0).norm())
    return (
        gap(right, without_flips(start, right, found))
        <= of_change * change + of_value * size + 1e-12
    )


def both_ways(compiled: Call, eager: Call, state: Tensors, low: bool) -> tuple[Tensors, bool]:
    """Gives the eager result, and whether the compiled one, which `state` then holds, agrees."""
    start = clones(state)
    with torch.enable_grad():
        eager()
    right = clones(state)
    copy_into(state, start)
    try:
        compiled()
    except RuntimeError:
        return right, False
    return right, all(is_rounding(*x, low) for x in zip(start, right, state, strict=True))


def proven_call(compiled: Call, eager: Call, state: Tensors, low_precision: bool) -> bool:
    """Advance `state` by one call: the compiled one if they agree, or else the eager one."""
    kept = clones(state)
    try:
        kept, agrees = both_ways(compiled, eager, state, low_precision)
        first = clones(state)
        # Adam's first step hides most of its arithmetic, so a second is tried as well.
        if agrees := agrees and both_ways(compiled, eager, state, low_precision)[1]:
            kept = first
    finally:
        copy_into(state, kept)
    return agrees
