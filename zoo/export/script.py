"""A training loop. The file runs it as a script: `python FILE --help`."""

import argparse
import ast
import contextlib
import dataclasses
import functools
import importlib
import os
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin

import numpy as np
import torch

from ..agents.core.settings import Count, Natural, Positive, setting
from ..agents.fast import useful_threads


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
        with warnings.catch_warnings(record=True):  # dm_control would warn at every step.
            env: Any = gym.make(f"shimmy:dm_control/{name}-v0", task_kwargs={"random": seed})
    else:
        env = gym.make(name)
    space = env.action_space
    if not (isinstance(space, gym.spaces.Box) and space.is_bounded()):
        raise SystemExit(f"SAC needs bounded Box actions, and {name} has {space}.")
    one = np.ones_like(space.low)
    return gym.wrappers.FlattenObservation(gym.wrappers.RescaleAction(env, -one, one))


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
    observation, ended, rewards = env.reset()[0], [False], cast(list[float], [])
    while not any(ended) and len(rewards) < (env.spec.max_episode_steps or 10_000):
        observation, reward, *ended, _ = env.step(agent.act(observation, deterministic=True))
        rewards.append(reward)
    return sum(rewards)


def fits(value: Any, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return fits(value, parts[0]) and all(eval(f"{value} {bound}") for bound in parts[1:])
    if origin in (Union, UnionType, Literal):
        return any(value == x if origin is Literal else fits(value, x) for x in parts)
    return type(value) is (origin or hint) or (type(value), hint) == (int, float)


def parsed(hint: Any, value: Any) -> Any:
    if hint is not str:
        with contextlib.suppress(ValueError, SyntaxError):  # Capitalised: true, false and none
            value = ast.literal_eval(value.capitalize() if value.isalpha() else value)
    if not fits(value, hint):
        raise argparse.ArgumentTypeError(f"{value} does not fit {hint}".replace("typing.", ""))
    return value


def method_fields(kind: Any) -> dict[str, Any]:
    """By keys such as `redo.period`. A setting that SAC has too is SAC's."""
    return {
        f"{method.name.replace('-', '_')}.{x.name}": x
        for method in kind.Methods
        for x in dataclasses.fields(method.Settings)
        if x.init and not hasattr(kind.Settings, x.name)
    }


def given_methods(kind: Any, flags: dict[str, Any]) -> Iterator[Any]:
    for method in kind.Methods:
        prefix = f"{method.name.replace('-', '_')}."
        own = {k.removeprefix(prefix): v for k, v in flags.items() if k.startswith(prefix)}
        yield method(method.Settings(**own))


def main(kind: Any) -> None:
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("env", nargs="?", default="Pendulum-v1", help="a Gymnasium id or DMC task")
    fields = [(x.name, x) for s in (Run, kind.Settings) for x in dataclasses.fields(s) if x.init]
    fields += method_fields(kind).items()
    for key, x in fields:
        default = x.default_factory() if callable(x.default_factory) else x.default
        read, about = functools.partial(parsed, x.type), x.metadata.get("meaning", key)
        flag = f"--{key.replace('_', '-')}"
        parser.add_argument(flag, type=read, default=default, help=about.replace("%", "%%"))
    flags = vars(parser.parse_args())
    s: Any
    run, s = (x(**{key: flags[key] for key in vars(x())}) for x in (Run, kind.Settings))
    env = make_env(flags["env"], run.seed)
    sizes = env.observation_space.shape[0], env.action_space.shape[0]
    agent = kind(*sizes, s, seed=run.seed, device=run.device, methods=given_methods(kind, flags))
    threads = useful_threads(s.batch_size, s.hidden_units)
    torch.set_num_threads(min(threads, torch.get_num_threads()))
    os.makedirs("runs", exist_ok=True)
    folder, writer = tempfile.mkdtemp(prefix=f"{env.spec.name}_{run.seed}_", dir="runs"), None
    with contextlib.suppress(ImportError):
        writer = importlib.import_module("torch.utils.tensorboard").SummaryWriter(folder)
    train(agent, env, run, writer)
    torch.save(agent.actor.network.state_dict(), path := f"{folder}/policy.pt")
    print(f"evaluation: return {np.mean([evaluate(agent, env) for _ in range(10)]):.1f} ({path})")
