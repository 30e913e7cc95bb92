"""What the runner needs of an agent."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]


class Agent(Protocol):
    """What the runner calls. A subclass of `SAC`, or an exported file, has all of it.

    The class has a frozen dataclass `Settings`, and is called as
    `Class(observation_size, action_size, settings, seed=seed, device=device)`.
    """

    settings: Any
    updates: int
    observer: Callable[..., object] | None

    def random_action(self) -> Vector: ...
    def act(self, observation: Vector, deterministic: bool = False) -> Vector: ...
    def store(
        self,
        observation: Vector,
        action: Vector,
        reward: float,
        next_observation: Vector,
        terminated: bool,
    ) -> None: ...
    def prepare(self) -> None: ...
    def update(self) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    # For the logs
    @property
    def parts(self) -> list[Any]: ...
    def probe(self, part: Any, size: int, generator: Any = None) -> Any: ...
    def metrics(self) -> dict[str, float]: ...
    def counts(self) -> dict[str, float]: ...


def schedules(agent: Any) -> dict[str, range]:
    """When each method intervenes, by its label. An agent may be its own method, with none."""
    if hasattr(agent, "schedules"):
        return {method.name: schedule for method, schedule in agent.schedules.items()}
    return {"": agent.schedule} if getattr(agent, "schedule", None) else {}
