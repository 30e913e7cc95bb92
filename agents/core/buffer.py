"""The replay buffer."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


class Batch(NamedTuple):
    observation: Tensor  # (batch, observation size)
    action: Tensor  # (batch, action size), in [-1, 1]
    reward: Tensor  # (batch,)
    next_observation: Tensor  # (batch, observation size)
    terminated: Tensor  # (batch,): 1 after a true termination, 0 after a time limit


class ReplayBuffer:
    """A ring of transitions on the training device, one float32 row for each."""

    def __init__(
        self, capacity: int, observation_size: int, action_size: int, device: torch.device
    ) -> None:
        self.widths = [observation_size, action_size, 1, observation_size, 1]
        self.rows = torch.zeros(min(capacity, 2), sum(self.widths), device=device)
        self.capacity, self.added = capacity, 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def reserve(self, count: int) -> None:
        """Once it needs more than has been reserved, it takes memory for its whole capacity."""
        count = min(count, self.capacity)
        if count > len(self.rows):
            old, self.rows = self.rows, self.rows.new_empty(count, self.rows.shape[1])
            self.rows[: len(old)] = old

    def add(self, *transition: ArrayLike) -> None:
        """Store a copy of one transition, given in the order of `Batch`."""
        row = np.concatenate(transition, axis=None, dtype=np.float32)
        if self.added % self.capacity >= self.rows.shape[0]:
            self.reserve(self.capacity)
        self.rows[self.added % self.capacity] = torch.from_numpy(row)
        self.added += 1

    def __getitem__(self, indices: Tensor) -> Batch:
        observation, action, reward, following, ended = self.rows[indices].split(self.widths, -1)
        return Batch(observation, action, reward[:, 0], following, ended[:, 0])

    def state_dict(self) -> dict[str, Any]:
        # torch.save writes a view's whole storage. Through NumPy, the filled rows become a
        # storage of their own, without a copy.
        filled = torch.from_numpy(self.rows[: len(self)].cpu().numpy())
        columns = dict(zip(Batch._fields, filled.split(self.widths, -1), strict=True))
        return {"added": self.added, **columns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Into a buffer of another capacity, the newest transitions go, oldest first."""
        columns = [state[name] for name in Batch._fields]
        size, added = len(columns[0]), state["added"]
        if size != min(added, self.capacity):
            order = (torch.arange(size) + added % size)[-self.capacity :] % size
            columns, size, added = [column[order] for column in columns], len(order), len(order)
        self.reserve(size)
        for target, column in zip(self.rows[:size].split(self.widths, -1), columns, strict=True):
            target.copy_(column)
        self.added = added
