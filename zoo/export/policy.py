"""A trained agent, for use."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..config.config import TrainConfig
from ..config.protocol import Agent
from ..envs import EnvError
from ..envs.sequences import TaskSpaces
from ..envs.spaces import Spaces
from ..errors import ZooError
from ..store.checkpoint import load_agent


class Policy:
    """Acts in the environment's own units, on the CPU. `agent` is the agent itself."""

    def __init__(self, config: TrainConfig, state: dict[str, Any]) -> None:
        self.spaces, self.step = Spaces(**state["spaces"]), state["step"]
        if task := state.get("task"):  # It acts as it has learned to in that task.
            self.spaces = TaskSpaces(self.spaces, config.run, config.run.seed, task)
        self.axes: int | None = state.get("observation_axes")
        rows = state["agent"].get("buffer", {}).get("reward", [0])
        config = config.changed(buffer_size=max(1, len(rows)), compile=False, device="cpu")
        if "precision" in config.schema.learner:  # One observation is always in float32.
            config = config.changed(precision="float32")
        self.agent: Agent = config.build(self.spaces.observation_size, self.spaces.action_size)
        load_agent(self.agent, state)

    def act(self, observation: Any, deterministic: bool = True) -> NDArray[Any]:
        """The action for an observation as the environment gives it, or actions for a batch."""
        flat = self.flattened(observation)
        actions = self.unscaled_actions(flat, deterministic)
        if flat.ndim == 1:
            return self.spaces.scale(actions)
        return np.stack([*map(self.spaces.scale, actions)])

    @torch.no_grad()
    def values(self, observation: Any, action: Any = None) -> NDArray[np.float32]:
        """Each critic's Q, as (critics) or (batch, critics). By default at the policy's action."""
        agent: Any = self.agent
        flat, size = self.flattened(observation), self.spaces.action_size
        rows = np.atleast_2d(flat)
        if action is None:
            actions = self.unscaled_actions(rows, True)
        elif np.size(action) == len(rows) * size:
            actions = self.spaces.unscale(np.reshape(action, (-1, size)))
        else:
            raise ZooError(f"Give an action of {size} numbers for each observation.")
        shift, unit = observation_units(agent)
        pieces = (torch.from_numpy(rows) - shift) / unit, torch.from_numpy(actions)
        outputs = agent.critic.network(*pieces)
        q = agent.values.q(outputs) if hasattr(agent, "values") else outputs[..., 0]
        found: NDArray[np.float32] = (q.T * getattr(agent, "reward_unit", 1)).numpy()
        return found.reshape(*flat.shape[:-1], -1)

    def unscaled_actions(self, flat: NDArray[np.float32], deterministic: bool) -> NDArray[Any]:
        """A user's own `act` has only ever seen one observation at a time."""
        if flat.ndim == 1 or type(self.agent).__module__.startswith("zoo.agents."):
            return self.agent.act(flat, deterministic)
        return np.stack([self.agent.act(row, deterministic) for row in flat])

    def flattened(self, observation: Any) -> NDArray[np.float32]:
        try:
            if (batch := self.as_batch(observation)) is None:
                return self.spaces.flatten(observation)
            return np.stack([*map(self.spaces.flatten, batch)])
        except (EnvError, LookupError, TypeError, ValueError) as error:
            own = isinstance(error, EnvError)
            cause = error if own else f"That is no observation, and no batch of them: {error}."
            raise ZooError(str(cause)) from error

    def as_batch(self, given: Any) -> list[Any] | None:
        """The observations in a list, in an array, or in a vector environment's dictionary."""
        path, size, *_ = self.spaces.leaves[0]
        if path and isinstance(given, list) and isinstance(given[0], Mapping | tuple):
            return given
        first = given
        for key in path:
            first = first[key]
        first = np.asarray(first)
        several = np.size(first) > size or (self.axes is not None and np.ndim(first) > self.axes)
        if not several or np.size(first) != len(first) * size:
            return None
        return [picked(given, index) if path else given[index] for index in range(len(first))]


def picked(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: picked(part, index) for key, part in batch.items()}
    return tuple(picked(x, index) for x in batch) if isinstance(batch, tuple) else batch[index]


def observation_units(agent: Any) -> torch.Tensor:
    """What the agent subtracts from an observation, and then divides it by."""
    buffers: dict[str, torch.Tensor] = dict(agent.actor.network.named_buffers())
    return buffers.get("observation_units", torch.arange(2.0))
