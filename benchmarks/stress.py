"""Kills runs of every agent with SIGKILL at random moments, and compares them with unbroken runs.

The killed runs save so often that many kills fall inside a save. Exits with 1 on any difference.
"""

import csv
import itertools
import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import torch

import zoo
from zoo.agents import AGENTS
from zoo.config.defaults import defaults

SETTINGS = {"hidden_units": 16, "batch_size": 8, "buffer_size": 200, "precision": "float32"}
SETTINGS |= {"steps": 250, "warmup_steps": 30, "replay_ratio": 2.5, "eval_every": 80}
SETTINGS |= {"eval_episodes": 1, "intervention_episodes": 1, "quiet": True}
METHODS = {"period": 151, "threshold": 0.5, "replacement_rate": 0.002}


def train_or_resume(agent: str, out: Path, settings: dict[str, Any]) -> None:
    if (out / "config.yaml").exists():
        zoo.resume(out, quiet=True)
    else:
        zoo.train(agent, "Pendulum-v1", out=out, checkpoint_minutes=2e-4, **settings)


def same(first: Path, second: Path) -> bool:
    states = [
        torch.load(run / "checkpoint.pt", weights_only=True)["agent"] for run in (first, second)
    ]
    try:
        torch.testing.assert_close(*states, rtol=0, atol=0)
    except AssertionError:
        return False
    return all(timeless(path) == timeless(second / path.name) for path in first.glob("*.csv"))


def timeless(table: Path) -> list[dict[str, str]]:
    return [row | {"seconds": ""} for row in csv.DictReader(table.read_text().splitlines())]


@click.command(help=__doc__)
@click.option("--kills", default=200, show_default=True, help="At least this many in all.")
@click.option("--seed", default=0, show_default=True)
@click.option("--compile", "compiled", is_flag=True, help="Slower: each start traces the update.")
def main(kills: int, seed: int, compiled: bool) -> None:
    context, chance = multiprocessing.get_context("forkserver"), random.Random(seed)
    context.set_forkserver_preload(["zoo.training.launch", "torch._dynamo"])
    total = in_saves = failures = 0
    for number, agent in enumerate(itertools.cycle(AGENTS)):
        if total >= kills and number >= len(AGENTS):
            break
        own = defaults(agent, supervised=False)
        settings = {**SETTINGS, **{k: v for k, v in METHODS.items() if k in own}, "seed": number}
        settings["compile"] = compiled
        with tempfile.TemporaryDirectory() as folder:
            whole = zoo.train(agent, "Pendulum-v1", out=Path(folder, "whole"), **settings)
            broken, count = Path(folder, "broken"), 0
            while True:
                child = context.Process(target=train_or_resume, args=(agent, broken, settings))
                started = time.time_ns()
                child.start()
                # One kill in four comes during start-up, and the others once it saves again.
                if chance.random() < 0.75:
                    while child.is_alive() and not saved_since(broken, started):
                        time.sleep(0.002)
                # Now and then a long life, in which work that cannot be saved halfway gets done.
                child.join(chance.uniform(0, 0.25 if count % 20 < 19 else 10))
                if child.exitcode is not None:
                    break
                child.kill()
                child.join()
                count += 1
                in_saves += saved_since(broken, started, ".checkpoint.pt.partial")
            equal = child.exitcode == 0 and same(whole, broken)
        total, failures = total + count, failures + (not equal)
        print(f"{agent:18}{count:4} kills  {'identical' if equal else 'DIFFERENT'}", flush=True)
    print(f"{total} kills, {in_saves} of them in a save; {failures} runs differ")
    sys.exit(failures > 0)


def saved_since(run: Path, moment: int, name: str = "checkpoint.pt") -> bool:
    return (run / name).exists() and (run / name).stat().st_mtime_ns > moment


if __name__ == "__main__":
    main()
