"""Tiny agents and runs, and ways to compare them."""

import copy
import csv
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import zoo
from zoo.agents import AGENTS
from zoo.cli import main
from zoo.config import catalog
from zoo.config.config import Schema, TrainConfig
from zoo.training.job import Job

ROOT = Path(__file__).parent.parent
ZOO = [sys.executable, "-m", "zoo"]
TOY = "toy_envs:Toy-v0"  # 3 observations, 1 action, episodes of 7 steps
SMALL = {"hidden_units": 16, "batch_size": 8, "buffer_size": 200, "precision": "float32"}
TINY = {
    **SMALL,
    "steps": 40,
    "warmup_steps": 10,
    "replay_ratio": 1,
    "eval_every": 20,
    "eval_episodes": 2,
    "intervention_episodes": 1,
    "log_every": 5,
    "device": "cpu",
}
# Settings under which each method acts within a few updates.
BUSY = {"period": 12, "threshold": 0.5, "replacement_rate": 0.02, "maturity": 3, "kappa": 0.5}
OF_ANY_INTERVENTION = {"methods/0/reset_generator", "methods/0/last_intervention"}


def busy(agent):
    """In a combination, every method that has one of them."""
    schema = Schema(TrainConfig, catalog.find(agent))
    return {name: BUSY[key] for name in schema.defaults if (key := name.split(".")[-1]) in BUSY}


def quick_only(names, *quick):
    """The names as test parameters. Only the `quick` ones run in `make test`."""
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in names]


def every_agent(*quick):
    return quick_only(AGENTS, *quick)


def quick_but_the_newer(names):
    """In `make test`, test_newer_methods.py stands in for these six."""
    newer = "fire", "nap", "regrama", "spectral", "parseval", "weight-clip"
    return quick_only(names, *{*names} - {*newer})


def feed(agent, count=100):
    rng = np.random.default_rng(1)
    for _ in range(count):
        first, second = rng.normal(size=(2, 3))
        agent.store(
            first, rng.uniform(-1, 1, agent.action_size), rng.normal(), second, rng.random() < 0.2
        )
    return agent


def make(name="sac", updates=0, seed=0, device="cpu", actions=2, **settings):
    """A small agent with transitions in its buffer, after some updates."""
    recipe, given = catalog.find(name), {"seed": seed, "device": device, "compile": False}
    small = {k: v for k, v in SMALL.items() if Schema(TrainConfig, recipe).has(k)}
    config = TrainConfig.of(recipe, TOY, small, given, settings)
    return advance(feed(config.build(3, actions)), updates)


def advance(agent, updates):
    for _ in range(updates):
        agent.update()
    return agent


def tensors(tree, prefix=""):
    """A copy of nested state, as one flat dictionary."""
    if hasattr(tree, "state_dict"):
        tree = tree.state_dict()
    if isinstance(tree, dict | list | tuple):
        items = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return {k: v for key, item in items for k, v in tensors(item, f"{prefix}{key}/").items()}
    return {prefix[:-1]: copy.deepcopy(tree)}


def differing(first, second):
    """The names whose values are not the same, bit for bit."""

    def same(a, b):
        return torch.equal(a, b) if torch.is_tensor(a) and torch.is_tensor(b) else a == b

    return {
        k
        for k in {*first, *second}
        if k not in first or k not in second or not same(first[k], second[k])
    }


def flags(**settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def train(agent="sac", env=TOY, **settings):
    return zoo.train(agent, env, **{**TINY, **settings})


def cli(*words):
    """The output of a command that succeeds."""
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def files():
    return {p: p.is_file() and p.read_bytes() for p in Path().rglob("*") if p.name != ".lock"}


def refused(*words):
    """The message of a command that fails cleanly, and writes nothing."""
    before = files()
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code != 0, result.output
    assert files() == before
    return result.stderr


def process(*words, **options):
    return subprocess.run([*ZOO, *map(str, words)], capture_output=True, text=True, **options)


def background(*words, **options):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*ZOO, *map(str, words)], **output, **options)


def wait_until(condition, child):
    while not condition():
        assert child.poll() is None, child.communicate()[0]
        time.sleep(0.01)


def rows(run, table="returns", without="seconds"):
    """By default without the one column that no two runs share."""
    path = Path(run, f"{table}.csv")
    found = csv.DictReader(path.read_text().splitlines()) if path.exists() else []
    return [{key: value for key, value in row.items() if key != without} for row in found]


def saved(run):
    return torch.load(Path(run, "checkpoint.pt"), "cpu", weights_only=True)


def weights(run):
    return tensors(saved(run)["agent"])


def curves(run, without="eval/seconds"):
    events = EventAccumulator(str(run), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return {
        tag: [(e.step, e.value) for e in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
        if tag != without
    }


def assert_same_run(first, second):
    assert not differing(weights(first), weights(second))
    tables = [
        {p.name: rows(run, p.stem) for p in Path(run).glob("*.csv")} for run in (first, second)
    ]
    assert tables[0] == tables[1] != {}


class Crash(BaseException):
    pass


def train_with_crashes(monkeypatch, start):
    """Save at every 7th chance, and die without a word 4 chances later, again and again."""
    pause, calls = Job.pause, iter(range(1, 10**6))

    def unlucky(job):
        pause(job)
        call = next(calls) % 11
        if call == 7:
            job.save()
        elif call == 0:
            raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(Job, "pause", unlucky)
        with pytest.raises(Crash):
            start(out="broken")
        for _ in range(100):
            try:
                return zoo.resume("broken")
            except Crash:
                pass


def images(seed=0, classes=8):
    """Writes a small, learnable data set: a pattern for each class, under noise."""
    rng = np.random.default_rng(seed)
    patterns, arrays = 200 * (rng.random((classes, 16, 16)) < 0.3), {}
    for split, count in (("train", 15), ("test", 5)):
        y = rng.permutation(np.arange(classes * count) % classes)
        arrays[f"y_{split}"] = y
        arrays[f"x_{split}"] = (patterns[y] + rng.integers(50, size=(len(y), 16, 16))).astype(
            "uint8"
        )
    np.savez("images.npz", **arrays)
    return "images.npz"
