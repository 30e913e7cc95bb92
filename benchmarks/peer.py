"""Trains a peer's SAC, and prints its updates a second after compiling. speed.py calls this."""

import importlib
import sys
import time

import gymnasium as gym

from zoo.envs import registry


def main(library: str, env: str, *numbers: int) -> None:
    units, batch, ratio, warmup, settle, steps = numbers
    model = importlib.import_module(library).SAC(
        "MlpPolicy",
        gym.wrappers.FlattenObservation(registry.make(env, 0, {})),
        batch_size=batch,
        gradient_steps=ratio,
        learning_starts=warmup,
        policy_kwargs={"net_arch": [units, units]},
        seed=0,
    )
    model.learn(warmup + settle)
    start, before = time.perf_counter(), model._n_updates
    model.learn(steps, reset_num_timesteps=False)
    print((model._n_updates - before) / (time.perf_counter() - start))


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
