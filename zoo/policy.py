"""A trained agent, for use."""

import dataclasses
from typing import Any

from numpy.typing import NDArray

from .catalog import Agent, load_agent
from .config import Config
from .envs import EnvError
from .envs.spaces import Spaces
from .errors import ZooError


class Policy:
    """Acts in the environment's own units, on the CPU. `agent` is the agent itself."""

    def __init__(self, config: Config, state: dict[str, Any]) -> None:
        self.spaces, self.step = Spaces(**state["spaces"]), state["step"]
        rows = state["agent"].get("buffer", {}).get("reward", [0])
        settings = dataclasses.replace(config.learner, buffer_size=max(1, len(rows)), compile=False)
        self.agent: Agent = config.agent_class(
            self.spaces.observation_size, self.spaces.action_size, settings, seed=config.run.seed
        )
        load_agent(self.agent, state["agent"])

    def act(self, observation: Any, deterministic: bool = True) -> NDArray[Any]:
        """The action for one observation, given as the environment gives it."""
        try:
            flat = self.spaces.flatten(observation)
        except EnvError as error:
            raise ZooError(str(error)) from error
        return self.spaces.scale(self.agent.act(flat, deterministic))
