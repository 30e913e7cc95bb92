"""Plays episodes with the deterministic policy."""

import itertools
from collections.abc import Callable

import numpy as np

from ..config.config import TrainConfig
from ..config.protocol import Agent
from ..envs import registry
from ..envs.environment import Environment, global_generators_kept
from ..errors import explained


def make_environment(config: TrainConfig, render: bool = False) -> Environment:
    run = config.run
    with explained(config.task), global_generators_kept(run.seed):
        if config.factory:
            with registry.making():
                env = config.factory()
        else:
            env = registry.make(config.task, run.seed, run.env_kwargs, render)
        return Environment(env, run.action_bounds)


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
            for _ in itertools.count() if env.has_time_limit else range(max_steps):
                *_, terminated, truncated = env.step(agent.act(env.observation, deterministic=True))
                if on_step:
                    on_step()
                if terminated or truncated:
                    break
            returns.append(env.episode_return)
    return returns
