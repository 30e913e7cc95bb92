"""Copies of a user's agent, to go back to if its method fails halfway."""

import contextlib
import copy
from typing import Any

import torch


class Backups:
    """A copy takes as long as ten updates, so a method that acts often goes without once it has
    worked for a while."""

    def __init__(self) -> None:
        self.moments: list[int] = []  # the updates at which a copy was made

    def take(self, agent: Any) -> dict[str, Any] | None:
        """The agent's state, without its buffer."""
        if len(self.moments) >= 20 and agent.updates - self.moments[-1] < 1000:
            return None
        self.moments.append(agent.updates)
        light = copy.copy(agent)
        vars(light).pop("buffer", None)
        with contextlib.suppress(AttributeError, KeyError):  # Its own may need the buffer.
            return dict(cloned(light.state_dict()))
        return None


def cloned(state: Any) -> Any:
    """`copy.deepcopy` takes several times as long over tensors."""
    if isinstance(state, dict):
        state = copy.copy(state)
        state.update({key: cloned(item) for key, item in state.items()})
        return state
    return state.clone() if torch.is_tensor(state) else copy.deepcopy(state)
