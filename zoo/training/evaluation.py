"""Plays episodes with the deterministic policy."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..config.config import TrainConfig
from ..config.protocol import Agent
from ..envs import registry
from ..envs.changing import ChangingEnvironment
from ..envs.environment import Environment, global_generators_kept
from ..errors import explained


def make_environment(config: TrainConfig, render: bool = False) -> Environment:
    run = config.run

    def make(name: str | None = None, kwargs: dict[str, Any] | None = None) -> Any:
        with global_generators_kept(run.seed):
            if config.factory:
                with registry.making():
                    return config.factory()
            arguments = run.env_kwargs | (kwargs or {})
            return registry.make(name or config.task, run.seed, arguments, render)

    options: dict[str, Any] = {"bounds": run.action_bounds, "repeat": run.action_repeat}
    with explained(config.task):
        if run.task_steps:
            return ChangingEnvironment(make, run, run.seed, **options)
        return Environment(make(), **options)


def play(
    agent: Agent,
    env: Environment,
    episodes: int,
    seed: int,
    max_steps: int,
    on_step: Callable[[], object] | None = None,
) -> list[float]:
    """The episodes' returns. An episode's start depends only on `seed` and on its number."""
    returns = []
    with global_generators_kept():
        for episode in range(episodes):
            start = np.random.SeedSequence(seed, spawn_key=(5, episode)).generate_state(1)[0]
            env.reset(int(start))
            for _ in itertools.count() if env.has_time_limit else range(0, max_steps, env.repeat):
                *_, terminated, truncated = env.step(agent.act(env.observation, deterministic=True))
                if on_step:
                    on_step()
                if terminated or truncated:
                    break
            returns.append(env.episode_return)
    return returns
