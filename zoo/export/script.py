"""A training loop. The file runs it as a script: `python FILE --help`."""

import argparse
import ast
import contextlib
import dataclasses
import functools
import importlib.util
import os
import tempfile
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np
import torch

from ..agents.core.machine import useful_threads
from ..agents.core.settings import Count, Natural, Positive, setting


@dataclass(frozen=True, kw_only=True)
class Run:
    steps: Count = setting(10_000, "environment steps")
    warmup_steps: Natural = setting(1_000, "steps of random actions, with no updates")
    replay_ratio: Positive = setting(8, "updates for each step")
    seed: Natural = setting(0, "of the agent and the environment")
    device: str = setting("cuda" if torch.cuda.is_available() else "cpu", "for PyTorch")


def make_env(name: str, seed: int) -> Any:
    import gymnasium as gym

    if name.islower() and not name.rpartition("-v")[2].isdigit():  # such as walker-run
        os.environ.setdefault("MUJOCO_GL", "disable")
        env = gym.make(f"shimmy:dm_control/{name}-v0", task_kwargs={"random": seed})
    else:
        env = gym.make(name)
    space = env.action_space
    if not (isinstance(space, gym.spaces.Box) and space.is_bounded()):
        raise SystemExit(f"SAC needs bounded Box actions, and {name} has {space}.")
    env = gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))  # type: ignore[arg-type]
    return gym.wrappers.FlattenObservation(env)


def train(agent: Any, env: Any, run: Run, writer: Any) -> None:
    observation, total = env.reset(seed=run.seed)[0], 0.0
    for step in range(1, run.steps + 1):
        action = agent.random_action() if step <= run.warmup_steps else agent.act(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.store(observation, action, reward, following, terminated)
        observation, total = following, total + reward
        while agent.updates + 1 <= (step - run.warmup_steps) * run.replay_ratio:
            agent.update()
        if terminated or truncated:
            print(f"step {step}: return {total:.1f}", flush=True)
            for name, value in {"return": total, **agent.metrics()}.items() if writer else ():
                writer.add_scalar(name, value, step)
            observation, total = env.reset()[0], 0.0


def evaluate(agent: Any, env: Any) -> float:
    observation, total = env.reset()[0], 0.0
    for _ in range(env.spec.max_episode_steps or 10_000):
        observation, reward, *ended, _ = env.step(agent.act(observation, deterministic=True))
        total += reward
        if any(ended):
            break
    return total


def fits(value: Any, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return fits(value, parts[0]) and all(eval(f"{value} {bound}") for bound in parts[1:])
    if parts:
        return value in parts if origin is Literal else any(fits(value, x) for x in parts)
    return type(value) is hint or (type(value), hint) == (int, float)


def parsed(hint: Any, text: str) -> Any:
    value = text
    with contextlib.suppress(ValueError, SyntaxError):
        value = ast.literal_eval(text.capitalize())  # a number, true, false or none
    if not fits(value, hint):
        raise argparse.ArgumentTypeError(f"{text} does not fit {hint}")
    return value


def main(kind: Any) -> None:
    pass
