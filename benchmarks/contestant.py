"""One training process of a race: the zoo through one of its interfaces, or a peer.

Each trains on `Clocked-v0`, which times it from the inside. That environment stands still until a
number of seconds comes on stdin, steps for that long, and prints its steps a second.
"""

import functools
import importlib
import json
import os
import re
import runpy
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium as gym

from zoo.envs import registry

ENV = "contestant:Clocked-v0"
SIMULATED = 1_000  # A longer warm-up repeats these steps, which is faster.
MARK = "clocked"


class Clocked(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self) -> None:
        plan = json.loads(os.environ["PLAN"])
        super().__init__(gym.wrappers.FlattenObservation(registry.make(plan["env"], 0, {})))
        self.warmup, self.steps = plan["settings"]["warmup_steps"], 0
        self.recorded: list[Any] = []
        self.start, self.first, self.seconds = 0.0, 0, 0.0

    def step(self, action: Any) -> Any:
        self.steps += 1
        if SIMULATED < self.steps <= self.warmup:
            return *self.recorded[self.steps % SIMULATED], False, False, {}
        if self.steps > self.warmup + 1:
            took = time.perf_counter() - self.start
            if took >= self.seconds:
                print(MARK, (self.steps - self.first) / took, flush=True)
                self.seconds = float(sys.stdin.readline())
                self.start, self.first = time.perf_counter(), self.steps
        result = self.env.step(action)
        self.recorded += [result[:2]] * (self.steps <= SIMULATED)
        return result


def through_the_command(agent: str, settings: dict[str, Any]) -> None:
    pairs = [f"--set={key}={value}" for key, value in settings.items()]
    os.execv(sys.executable, [sys.executable, "-m", "zoo", "train", agent, ENV, *pairs])


def through_python(agent: str, settings: dict[str, Any]) -> None:
    import zoo

    zoo.train(agent, ENV, **settings)


def through_an_export(agent: str, settings: dict[str, Any]) -> None:
    """Runs the file as a script, with those of the settings that it has flags for."""
    text = Path("exported.py").read_text()
    known = {key: value for key, value in settings.items() if re.search(rf" {key}: ", text)}
    sys.argv[1:] = ENV, *(f"--{key.replace('_', '-')}={value}" for key, value in known.items())
    runpy.run_path("exported.py", run_name="__main__")


def peer(library: str, agent: str, settings: dict[str, Any]) -> None:
    if library == "sbx" and importlib.import_module("torch").cuda.is_available():
        importlib.import_module("jax").devices("gpu")  # This fails without jax[cuda12].
    importlib.import_module(library).SAC(
        "MlpPolicy",
        gym.make(ENV),
        batch_size=settings["batch_size"],
        gradient_steps=settings["replay_ratio"],
        learning_starts=settings["warmup_steps"],
        policy_kwargs={"net_arch": [settings["hidden_units"]] * 2},
        seed=0,
    ).learn(settings["steps"])


WAYS = {
    "command": through_the_command,
    "Python": through_python,
    "export": through_an_export,
    "SBX": functools.partial(peer, "sbx"),
    "SB3": functools.partial(peer, "stable_baselines3"),
}

if __name__ == "__main__":
    given = json.loads(os.environ["PLAN"])
    WAYS[sys.argv[1]](given["agent"], given["settings"])
else:
    gym.register("Clocked-v0", Clocked, disable_env_checker=True)
