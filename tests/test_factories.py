"""Reports tell apart the factories and the classes that are passed from Python."""

import argparse
import functools
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from helpers import TINY

import zoo
from zoo.agents.sac import SAC
from zoo.envs import registry
from zoo.reports.groups import pooled
from zoo.reports.runs import read_run

BRIEF = {**TINY, "steps": 2, "eval_episodes": 1, "eval_max_steps": 2, "quiet": True}
GRAVITY = 0.0


def pendulum(g=10.0, **unused):
    return gym.make("Pendulum-v1", g=g, max_episode_steps=2)


def labels(runs):
    return {group.label(): len(group.runs) for group in pooled([*map(read_run, runs)], [])}


class Maker:
    def __init__(self, g, seed):
        self.g, self.seed = g, seed

    def __call__(self):
        return pendulum(self.g)


class Pushed(gym.ActionWrapper):
    def __init__(self, env, force):
        super().__init__(env)
        self.started = time.time()  # and `force` goes to a simulator, not into an attribute

    def action(self, action):
        return action


def from_a_global(g, seed):
    global GRAVITY
    GRAVITY = g
    return lambda: pendulum(GRAVITY)


def seeded_and_named(g, seed):
    args = argparse.Namespace(g=g, seed=seed, name=f"run-{seed}")

    def make():
        env = pendulum(**vars(args))
        env.action_space.seed(args.seed)
        env.reset(seed=args.seed)
        return env

    return make


def changed_afterwards(g, seed):
    env = pendulum()
    env.unwrapped.g = g
    env.reset(seed=seed)
    return env


def heavy_hopper(g, seed):
    env = gym.make("Hopper-v5", max_episode_steps=2)
    env.unwrapped.model.opt.gravity[2] = -g
    return env


def control_task(g, seed):
    registry.control_tasks()  # registers them
    return gym.make("dm_control/cartpole-balance-v0", task_kwargs={"time_limit": g / 100})


def heavy_control_task(g, seed):
    registry.control_tasks()
    env = gym.make("dm_control/reacher-easy-v0", max_episode_steps=2)
    env.unwrapped.physics.model.body_mass[:] *= g
    env.reset(seed=seed)  # This moves the target, which is part of the model.
    return env


def registered(g, seed):
    gym.registry.pop("Mine-v0", None)
    entry = gym.spec("Pendulum-v1").entry_point
    gym.register("Mine-v0", entry, max_episode_steps=2, kwargs={"g": g})
    return "Mine-v0"


def subclassed(g, seed):
    class Heavy(PendulumEnv):
        def step(self, action):
            return super().step(action / g)

    return Heavy


def scaled(g, seed):
    args = argparse.Namespace(g=g, seed=seed)
    return gym.wrappers.TransformReward(pendulum(), lambda reward: reward * args.g)


FACTORIES = {
    "closure": lambda g, seed: lambda: pendulum(g),
    "default": lambda g, seed: lambda g=g, seed=seed: pendulum(g),
    "global": from_a_global,
    "partial": lambda g, seed: functools.partial(pendulum, g=g, seed=seed),
    "object": Maker,
    "namespace": seeded_and_named,
    "constructor": lambda g, seed: lambda: PendulumEnv(g=g),
    "wrapper": lambda g, seed: lambda: Pushed(pendulum(), np.full(100, g)),
    "time limit": lambda g, seed: lambda: gym.wrappers.TimeLimit(PendulumEnv(), int(g)),
    "function": lambda g, seed: lambda: scaled(g, seed),
    "attribute": lambda g, seed: lambda: changed_afterwards(g, seed),
    "simulator": lambda g, seed: lambda: heavy_hopper(g, seed),
    "class": subclassed,
    "physics": lambda g, seed: lambda: heavy_control_task(g, seed),
    "registered": registered,
    "control": lambda g, seed: lambda: control_task(g, seed),
}


@pytest.mark.parametrize("factory", FACTORIES.values(), ids=FACTORIES)
@pytest.mark.slow
def test_factories_pool_where_their_environments_are_equal(factory):
    points = enumerate([2.0, 2.0, 5.0])
    runs = [zoo.train("sac", factory(g, seed), seed=seed, **BRIEF) for seed, g in points]
    assert sorted(labels(runs).values()) == [1, 2]


def test_a_label_and_a_resume_name_the_argument(capsys):
    runs = [zoo.train("sac", functools.partial(pendulum, g), **BRIEF) for g in (2.0, 5.0)]
    assert labels(runs) == {"sac, env.g=2": 1, "sac, env.g=5": 1}
    zoo.resume(runs[0], env=lambda: pendulum(2), steps=3)
    assert "bit-exact" not in capsys.readouterr().out
    zoo.resume(runs[0], env=lambda: pendulum(7.5), steps=4)
    assert "the environment's g was 2 and is 7.5" in capsys.readouterr().out


def scaling(scale):
    class Mine(SAC):
        calls = 0

        def store(self, observation, action, reward, *rest):
            Mine.calls += 1
            super().store(observation, action, reward * scale, *rest)

    return Mine


def test_classes_of_one_name_pool_where_their_code_and_values_are_equal(capsys):
    class Mine(SAC):
        pass

    once = scaling(1)
    kinds = enumerate([once, once, scaling(1), scaling(2), Mine])
    runs = [zoo.train(kind, pendulum, seed=seed, **BRIEF) for seed, kind in kinds]
    assert sorted(labels(runs).values()) == [1, 1, 3]
    zoo.resume(runs[2], agent=scaling(2), env=pendulum, steps=3)
    assert "class has changed; the run had changed Mine.calls" in capsys.readouterr().out


SCRIPT = f"""
import sys, dataclasses, gymnasium as gym, zoo
from zoo.agents.sac import SAC
class Mine(SAC):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Settings(SAC.Settings):
        size: int = 1
    def setup(self):
        self.known = str(scale) in {{"a", "b", "c"}}
def make():
    env = gym.make("Pendulum-v1", max_episode_steps=2)
    return gym.wrappers.TransformReward(env, lambda reward: reward * scale)
seed = int(sys.argv[1])
for scale in 1, 2:
    zoo.train(Mine, make, seed=seed, **{BRIEF})
"""


@pytest.mark.slow
@pytest.mark.parametrize("saved", [True, False])
def test_equal_code_pools_across_processes(saved):
    for seed, text in enumerate([SCRIPT, "# again\n" + SCRIPT.replace(" * ", "*")]):
        Path("script.py").write_text(text)
        words = ["script.py"] if saved else ["-c", text]
        subprocess.run([sys.executable, *words, str(seed)], check=True)
    assert list(labels(Path("runs").iterdir()).values()) == [2, 2]
