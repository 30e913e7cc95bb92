"""The summed speed of runs side by side, and the time of a large report."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from race import command, seconds_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import zoo
from zoo.config import hardware, yamlfile
from zoo.config.listing import packaged_names


def summed_rate(runs: int, steps: int) -> float:
    """Updates a second, over the time in which all runs of a sweep are updating."""
    grid = {"agent": "sac", "env": "hopper-stand", "seed": list(range(runs)), "threads": 1}
    grid |= {"steps": 500 + steps, "warmup_steps": 500, "log_every": 1, "eval_episodes": 1}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "grid.yaml").write_text(yamlfile.dump({**grid, "compile": True}))
        command("sweep", Path(folder, "grid.yaml"), "--out", folder)
        events = [
            EventAccumulator(str(run), {"scalars": 0}) for run in Path(folder).glob("*/seed-*")
        ]
        logs = [run.Reload().Scalars("train/critic_loss")[:-1] for run in events]
    start, end = max(log[0].wall_time for log in logs), min(log[-1].wall_time for log in logs)
    if end <= start:
        raise RuntimeError("One run ended before another began. Give them more steps.")
    curves = [([e.wall_time for e in log], [e.step for e in log]) for log in logs]
    made = sum(np.ptp(np.interp([start, end], *curve)) for curve in curves)
    return float(128 * made / (end - start))


def sweep(only: list[str], rounds: int, seconds: float) -> Iterator[str]:
    """hopper-stand at replay ratio 128: one run, against one on each core or ten on a GPU."""
    device = hardware.find_device("auto")
    runs, steps = (
        (hardware.free_cores(), 10 + 2 * hardware.free_cores()) if device == "cpu" else (10, 400)
    )
    one, many = summed_rate(1, steps), summed_rate(runs, steps)
    yield f"One run on one thread: {one:,.0f} updates/s. A sweep of {runs}: {many:,.0f} in sum."


def report_seconds(envs: int = 5) -> float:
    """500 runs of five agents, each with the tables of a paper-size run, filled with noise."""
    rng = np.random.default_rng(0)
    tiny = {"hidden_units": 8, "batch_size": 8, "steps": 20, "warmup_steps": 0, "eval_every": 1}
    tiny |= {"replay_ratio": 12, "eval_episodes": 1, "env_kwargs": {"max_episode_steps": 2}}
    with tempfile.TemporaryDirectory() as folder:
        for agent in ("sac", "sr-sac", "redo", "r3-init", "r3-new"):
            period = {"period": 1, "reset_batch_size": 8} if "r3" in agent else {"period": 48}
            model = Path(folder, agent)
            zoo.train(
                agent,
                "Pendulum-v1",
                out=model,
                quiet=True,
                **tiny,
                **{} if agent == "sac" else period,
            )
            values, returns = (
                yamlfile.read(model / "config.yaml"),
                pd.read_csv(model / "returns.csv"),
            )
            for number in range(100):
                run = Path(folder, "runs", f"{agent}-{number}")
                shutil.copytree(model, run, ignore=shutil.ignore_patterns("*.pt", "events*"))
                values |= {"env": packaged_names()[number % envs], "seed": number}
                (run / "config.yaml").write_text(yamlfile.dump(values))
                returns["return"] = rng.random(len(returns)).cumsum()
                returns.to_csv(run / "returns.csv", index=False)
        return seconds_of(lambda: command("report", Path(folder, "runs"), "--out", f"{folder}/out"))
