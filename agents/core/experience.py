"""A replay buffer that hands out returns of several steps, and normalised numbers."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from .buffer import Batch, ReplayBuffer

OPEN = -1  # in the place of `terminated`: no stored transition continues this one


class Moments:
    """A running mean and variance, which start at 0 and 1 with next to no weight."""

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.variance = np.full(1, 1e-4), np.zeros(size), np.ones(size)

    def add(self, x: ArrayLike) -> None:
        self.count += 1
        error, share = np.asarray(x, np.float64) - self.mean, 1 / self.count
        self.mean += share * error
        self.variance[:] = (1 - share) * (self.variance + share * error**2)

    @property
    def deviation(self) -> NDArray[np.float64]:
        return np.sqrt(self.variance + 1e-8)

    def state(self) -> dict[str, Any]:
        return vars(self)


class Experience(ReplayBuffer):
    """In a batch, `reward` is the discounted sum over up to `steps` transitions, and
    discount · (1 − `terminated`) is the weight of the value that follows those."""

    steps = 1
    discount: Tensor
    units: Tensor  # (2, observation size): what observations are shifted by, and then divided by
    reward_unit: Tensor

    def add(self, *transition: ArrayLike) -> None:
        super().add(*transition[:-1], 1 if transition[-1] else OPEN if self.steps > 1 else 0)

    def link(self) -> None:
        """The next transition will continue the newest."""
        if self.added:
            self.rows[(self.added - 1) % self.capacity, -1].zero_()

    def __getitem__(self, indices: Tensor) -> Batch:
        first = last = super().__getitem__(indices)
        reward, weight = first.reward, torch.ones_like(first.reward)
        for _ in range(self.steps - 1):
            goes_on = last.terminated == 0
            indices = torch.where(goes_on, (indices + 1) % self.capacity, indices)
            last = super().__getitem__(indices)
            weight = torch.where(goes_on, weight * self.discount, weight)
            reward = reward + goes_on * weight * last.reward
        ended = 1 - weight * (last.terminated < 1)
        observation, following = (
            (x - self.units[0]) / self.units[1] for x in (first.observation, last.next_observation)
        )
        return Batch(observation, first.action, reward / self.reward_unit, following, ended)
