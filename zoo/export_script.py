"""A short training loop. The file runs it as a script: `python FILE --help`."""

import argparse
from typing import Any

import numpy as np
import torch

from .agents.fast import useful_threads


def train(agent_class: Any, env_id: str, steps: int, warmup: int, ratio: float, seed: int) -> Any:
    """Train on a Gymnasium environment with bounded Box actions, and return the agent."""
    import gymnasium as gym

    env: Any = gym.wrappers.FlattenObservation(gym.make(env_id))
    space = env.action_space
    if not (isinstance(space, gym.spaces.Box) and space.is_bounded()):
        raise SystemExit(f"SAC needs bounded Box actions, and {env_id} has {space}.")

    def scaled(action: Any) -> Any:
        share = (action.reshape(space.shape) + 1) / 2
        return np.clip(space.low + share * (space.high - space.low), space.low, space.high)

    try:  # A GPU may be there and yet have no kernels in this build of PyTorch.
        device = torch.ones(1, device="cuda").add(1).device.type
    except (AssertionError, RuntimeError):
        device = "cpu"
    agent = agent_class(env.observation_space.shape[0], space.low.size, seed=seed, device=device)
    agent.reserve(steps)
    threads = useful_threads(agent.settings.batch_size, agent.settings.hidden_units)
    torch.set_num_threads(min(threads, torch.get_num_threads()))
    observation, total = env.reset(seed=seed)[0], 0.0
    for step in range(1, steps + 1):
        action = agent.random_action() if step <= warmup else agent.act(observation)
        following, reward, terminated, truncated, _ = env.step(scaled(action))
        agent.store(observation, action, reward, following, terminated)
        observation, total = following, total + reward
        if terminated or truncated:
            print(f"step {step}: return {total:.1f}", flush=True)
            observation, total = env.reset()[0], 0.0
        while agent.updates + 1 <= (step - warmup) * ratio:
            agent.update()

    total, episodes = 0.0, 10
    for _ in range(episodes):
        observation = env.reset()[0]
        for _ in range(env.spec.max_episode_steps or 10_000):
            action = agent.act(observation, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(scaled(action))
            total += reward
            if terminated or truncated:
                break
    print(f"evaluation: return {total / episodes:.1f}")
    return agent


def main(agent_class: Any) -> None:
    parser = argparse.ArgumentParser(description=f"Train {agent_class.__name__}.")
    parser.add_argument("env", nargs="?", default="Pendulum-v1", help="a Gymnasium id")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--warmup-steps", type=int, default=1_000)
    parser.add_argument("--replay-ratio", type=float, default=8)
    parser.add_argument("--seed", type=int, default=0)
    train(agent_class, *vars(parser.parse_args()).values())
