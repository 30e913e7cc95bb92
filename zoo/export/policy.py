"""A trained agent, for use."""

from typing import Any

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
        rows = state["agent"].get("buffer", {}).get("reward", [0])
        config = config.changed(buffer_size=max(1, len(rows)), compile=False, device="cpu")
        self.agent: Agent = config.build(self.spaces.observation_size, self.spaces.action_size)
        load_agent(self.agent, state)

    def act(self, observation: Any, deterministic: bool = True) -> NDArray[Any]:
        """The action for one observation, given as the environment gives it."""
        try:
            flat = self.spaces.flatten(observation)
        except EnvError as error:
            raise ZooError(str(error)) from error
        return self.spaces.scale(self.agent.act(flat, deterministic))
