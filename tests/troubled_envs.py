"""An environment that prints, hangs or signals, in the ways that real simulators do."""

import atexit
import ctypes
import multiprocessing
import os
import signal
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from toy_envs import Toy


def chatter():
    os.write(1, b"unbuffered\n")
    ctypes.CDLL(None).printf(b"in the C library's buffer\n")
    subprocess.run(["echo", "from a child"], check=True)
    atexit.register(print, "at exit")


def fork_a_helper_that_gets_signals():
    def helper():
        signal.raise_signal(signal.SIGTERM)
        time.sleep(0.4)
        signal.raise_signal(signal.SIGTERM)

    child = multiprocessing.get_context("fork").Process(target=helper)
    child.start()
    child.join()
    time.sleep(3)


def wait_for_go():
    while not Path("go").exists():
        time.sleep(0.01)
    print("a line from the environment", flush=True)


TROUBLES = {
    "chatter": chatter,
    "hang": lambda: time.sleep(1000),
    "hang in C": lambda: sum(range(10**15)),  # No handler and no other thread runs meanwhile.
    "wait": wait_for_go,
    "fork": fork_a_helper_that_gets_signals,
}


class Troubled(Toy):
    """At step TROUBLE_AT of its life it leaves a file `at-PID`, and does what TROUBLE names."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def step(self, action):
        if self.age + 1 == int(os.environ.get("TROUBLE_AT", 0)):
            Path(f"at-{os.getpid()}").touch()
            TROUBLES[os.environ["TROUBLE"]]()
        return super().step(action)

    def render(self):
        return np.random.default_rng(self.age).integers(255, size=(95, 97, 3), dtype=np.uint8)


gym.register("Troubled-v0", Troubled, max_episode_steps=7)
