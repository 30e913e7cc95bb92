"""Small environments, each with one awkward habit."""

import contextlib
import os
import signal
import subprocess

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def first_time():
    with contextlib.suppress(FileExistsError):
        os.mkdir("struck")
        return True


class Toy(gym.Env):
    """A random walk that reuses its observation array. `fault` strikes at step `at` of its life.

    TOY_SIGNAL=NAME:N in the process's environment makes it signal itself at step N instead, and
    TOY_COMMAND is run by the first that reaches step 35 in the working directory.
    """

    def __init__(self, low=-1.0, high=1.0, ends_at=None, fault=None, at=25, randomness="own"):
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
        bounds = np.atleast_1d(np.array(low, np.float32)), np.atleast_1d(np.array(high, np.float32))
        self.action_space = spaces.Box(*bounds)
        self.state, self.age, self.received = np.zeros(3), 0, []
        self.ends_at, self.fault, self.at, self.randomness = ends_at, fault, at, randomness

    def noise(self):
        sources = {"own": self.np_random, "global": np.random, "fresh": np.random.default_rng()}
        return sources[self.randomness].normal()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = 0, self.noise(), 0
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.received.append(action)
        self.age += 1
        self.state += 1, 0.1 * self.noise() + 0.3 * action.flat[0], 0
        self.state[2] = action.flat[0]
        reward = -abs(self.state[1])
        name, _, step = os.environ.get("TOY_SIGNAL", "").partition(":")
        if name and self.age == int(step):
            signal.raise_signal(getattr(signal, name))
        if self.age == 35 and (command := os.environ.get("TOY_COMMAND")) and first_time():
            subprocess.run(command.format(pid=os.getpid()), shell=True)
        if self.age == self.at:
            match self.fault:
                case "observation":
                    self.state[1] = np.nan
                case "reward":
                    reward = np.inf
                case "loss":
                    reward = 1e30
                case "physics":
                    from dm_control.rl.control import PhysicsError

                    raise PhysicsError("Physics state is invalid.")
        return self.state, reward, self.state[0] == self.ends_at, False, {}


class Observing(gym.Env):
    """Gives samples of any observation space."""

    def __init__(self, space, actions=None):
        self.observation_space = space
        self.action_space = actions or spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), float(action.sum()), False, False, {}


gym.register("Toy-v0", Toy, max_episode_steps=7)
gym.register("Endless-v0", Toy)
gym.register("Pixels-v0", lambda: Observing(spaces.Box(0, 255, (64, 64, 3), np.uint8)))
