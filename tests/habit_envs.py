"""Environments whose instances have a life beyond one episode, and ones that break."""

import os
import sys
import weakref
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Drift(gym.Env):
    """An ordinary one, with episodes of 5 steps. `noise` is "own" or "global"."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, noise="own"):
        self.noise, self.resets, self.steps = noise, 0, 0

    def draw(self):
        return (self.np_random if self.noise == "own" else np.random).normal(size=2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        self.place = self.draw()
        return self.place, {}

    def step(self, action):
        self.steps += 1
        self.place = 0.8 * self.place + 0.1 * self.draw() + action[0]
        return self.place, self.reward(), False, False, {}

    def reward(self):
        return -abs(self.place[0])


class Seasons(Drift):
    """The goal moves every `length` episodes, and comes back after two seasons."""

    def __init__(self, length=3):
        super().__init__()
        self.length = length

    def reward(self):
        return -abs(self.place[0] - (self.resets - 1) // self.length % 2)


class DropsSeed(Drift):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Entropy(Drift):
    """Follows a seed for one episode only."""

    def reset(self, *, seed=None, options=None):
        self.source = np.random.default_rng(seed)
        return super().reset(seed=seed)

    def draw(self):
        return self.source.normal(size=2)


class OneWorld(Drift):
    world = np.zeros(2)

    @property
    def place(self):
        return self.world.copy()

    @place.setter
    def place(self, value):
        self.world[:] = value


class Licensed(Drift):
    holders: ClassVar = weakref.WeakSet()

    def __init__(self):
        super().__init__()
        if self.holders:
            raise ConnectionError("the only licence is in use")
        self.holders.add(self)

    def close(self):
        self.holders.discard(self)


class Breaks(Seasons):
    """BREAK=KIND:N in the process's environment strikes an instance's Nth step, or reset."""

    def __init__(self, length=10**6, noise="own"):
        super().__init__(length)
        self.noise = noise

    def strikes(self, kind, count):
        return os.environ.get("BREAK") == f"{kind}:{count}"

    def reset(self, **options):
        result = super().reset(**options)
        if self.strikes("reset", self.resets):
            raise TimeoutError("no answer")
        return result

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.strikes("raise", self.steps):
            raise TimeoutError("no answer")
        if self.strikes("exit", self.steps):
            sys.exit(0)
        observation = observation + 1e20 * self.strikes("observation", self.steps)
        return observation, reward - 1e25 * self.strikes("reward", self.steps), *rest


for kind in Drift, Seasons, DropsSeed, Entropy, OneWorld, Licensed, Breaks:
    gym.register(f"{kind.__name__}-v0", kind, max_episode_steps=5)
