"""Ties a result to the user's code that made it."""

from typing import Any

from . import catalog
from .config import Config


class Identity:
    """Made with a run's job, before its agent and its environments are."""

    def __init__(self, config: Config) -> None:
        self.agent_hash = catalog.file_hash(config.agent)

    def state(self) -> dict[str, Any]:
        """The entries of a checkpoint."""
        return {"agent_file_sha256": self.agent_hash}
