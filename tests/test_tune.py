"""`zoo tune`, and sweeps that grow or branch."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import TOY, assert_same_run, cli, files, refused, rows, train
from optuna.distributions import IntDistribution
from test_sweep import folders, write

import zoo
from zoo.config import yamlfile
from zoo.sweeps import pool, tuning
from zoo.sweeps.worker import take_turns
from zoo.training.signals import Signals

# Its figure `closeness` is highest at size 3 and count 2, whatever the seed.
KNOWN = """import math
from dataclasses import dataclass
from zoo.agents.method import Method

class Known(Method):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Method.Settings):
        size: float = 1000.0
        count: int = 9

    def counts(self):
        if self.settings.count == 5:
            raise ArithmeticError("five")
        s = self.settings
        return {"closeness": -abs(math.log10(s.size / 3)) - abs(s.count - 2)}
"""


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    def run(orders):
        results = (
            x
            for order in orders
            for x in take_turns([pool.placement.placed(order, "cpu", 1)], Signals())
        )
        return {path: error for path, error in results if error}

    monkeypatch.setattr(pool, "run_locally", run)


def test_a_search_finds_the_better_settings_prunes_and_trains_nothing_twice():
    Path("known.py").write_text(KNOWN)
    ranges = {"size": {"low": 1, "high": 100, "log": True}, "count": {"low": 1, "high": 5}}
    short = {"steps": 2, "eval_episodes": 1, "report": {"measure": "closeness"}}
    file = write(agent="known.py", seed=[0, 1], **ranges, **short)
    zoo.tune(file, trials=4, out="out")
    done = [run for run in folders("out/runs") if rows(run)]  # A failed one is tried again.
    before = {path: data for path, data in files().items() if path.parent in done}
    shown = cli("tune", file, "--trials", 14, "--out", "out")
    assert before and before.items() <= files().items()
    trials = pd.read_csv("out/trials.csv")
    assert (
        len(trials) == 14 and trials["count"].dtype.kind == "i" and trials["size"].dtype.kind == "f"
    )
    assert ((trials["state"] == "fail") == (trials["count"] == 5)).all()
    assert set(trials[trials["state"] == "pruned"]["seeds"]) == {1}
    top, best = trials.loc[trials["score"].idxmax()], yamlfile.read(Path("out/best.yaml"))
    assert (best["size"], best["count"]) == pytest.approx((top["size"], top["count"]))
    assert f"On seeds 2 to 4 it scores {top['score']:.4g}, and the defaults -9.523" in shown
    assert Path("out/effects.pdf").exists() and Path("out/report/returns.png").exists()
    run = zoo.train("known.py", TOY, config="out/best.yaml")
    assert float(rows(run)[-1]["closeness"]) == pytest.approx(top["score"])


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({}, "no range"),
        ({"beta": {"low": 2, "high": 1}}, "range of beta"),
        ({"beta": {"low": 0, "high": 1, "log": True}}, "range of beta"),
        ({"beta": {"low": 1, "hihg": 2}}, "range of beta"),
        ({"beta": {"low": -1, "high": 1}}, "beta cannot be -1"),
        ({"bata": {"low": 0, "high": 1}}, "Did you mean beta"),
        ({"activation": {"choices": ["relu", "rule"]}}, "activation cannot be"),
        ({"beta": {"low": 0, "high": 1}, "period": [5, 6]}, "has a grid"),
        ({"beta": {"low": 0, "high": 1}, "report": {"bnad": "sd"}}, "Did you mean band"),
    ],
)
def test_a_bad_search_is_refused_before_any_work(grid, cause):
    assert cause in refused("tune", write(agent="r3-init", **grid), "--trials", 2)


@pytest.mark.parametrize(
    "look", [{"baseline": "sac"}, {"labels": {"sac, discount=0.6": "A"}}, {"order": ["sak"]}]
)
def test_a_sweep_refuses_a_label_that_its_report_will_not_have_before_it_trains(look):
    file = write(discount=[0.5, 0.9], report=look)
    assert "sac, discount=0.5; sac, discount=0.9" in refused("sweep", file, "--out", "out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("grid", "label"),
    [
        (
            {"steps": [20, 30], "final_learning_rate": [None, 1e-5]},
            "sac, steps=20, final_learning_rate=1e-05",
        ),
        ({"variants": [{"agent": "sac"}, {"agent": "redo", "precision": "float32"}]}, "redo"),
    ],
)
def test_a_sweep_and_its_report_agree_on_labels_with_automatic_values(grid, label):
    zoo.sweep(write(**grid, threads=1, report={"baseline": label}), out="out")
    assert label in {*zoo.curves("out")["report_label"]}


def test_a_sweeps_report_takes_the_labels_of_its_file():
    look = {"labels": {"sac, discount=0.5": "Short"}, "baseline": "Short"}
    out = zoo.sweep(write(discount=[0.5, 0.9], threads=1, report=look))
    assert "Short" in (out / "report" / "table.tex").read_text()


def test_the_first_trials_try_every_fifth_of_each_range():
    given = {"a": {"low": 1, "high": 1e5, "log": True}, "b": {"choices": [*"vwxyz"]}}
    ranges = {key: tuning.distribution(key, own) for key, own in given.items()}
    points = tuning.first_points(ranges | {"c": IntDistribution(0, 100, step=10)})
    assert sorted(len(str(int(point["a"]))) for point in points) == [1, 2, 3, 4, 5]
    assert sorted(point["b"] for point in points) == [*"vwxyz"]
    assert all(point["c"] in range(0, 101, 10) and type(point["c"]) is int for point in points)


def test_a_sweep_refuses_a_range():
    assert "zoo tune" in refused("sweep", write(discount={"low": 0, "high": 1}))


@pytest.mark.slow
def test_more_steps_extend_a_sweeps_runs_whose_folders_show_their_values():
    file = write(discount=[0.5, 0.9])
    first = folders(zoo.sweep(file, steps=20))
    assert [path.parent.name.split(",")[1][:12] for path in first] == [
        "discount=0.5",
        "discount=0.9",
    ]
    for steps in (40, 40, 60):
        assert folders(out := zoo.sweep(file, steps=steps)) == first
    assert_same_run(first[1], train(steps=60, discount=0.9))
    finals = {x: float(rows(run)[-1]["return"]) for x, run in zip((0.5, 0.9), first, strict=True)}
    winner = f"sac, discount={max(finals, key=finals.get)}"
    assert f"The highest IQM is that of {winner}" in (out / "report/report.md").read_text()
    assert "2 are finished" in cli(
        "sweep", file, "--set", "steps=60", "--set", "discount=[0.5, 0.9, 1]", "--dry-run"
    )
    for steps, counts in ("[80, 60]", "4 runs with 240 updates; 2 are"), (20, "20 updates; 0 are"):
        assert counts in cli("sweep", file, "--set", f"steps={steps}", "--dry-run")


@pytest.mark.slow
def test_runs_whose_learning_rate_decays_are_not_extended():
    file = write(final_learning_rate=0)
    zoo.sweep(file, steps=20)
    assert len(folders(zoo.sweep(file, steps=40))) == 2


def test_a_sweep_branches_from_runs():
    sources = [str(train(steps=20, seed=seed, out=f"source{seed}")) for seed in (0, 1)]
    grid = {"agent": "redo", "env": TOY, "from": sources, "steps": 40, "period": 15}
    Path("branches.yaml").write_text(yamlfile.dump(grid | {"threshold": 0.5}))
    runs = folders(zoo.sweep("branches.yaml"))
    assert len(runs) == 2 and runs[0].parent == runs[1].parent
    assert_same_run(runs[1], train("redo", seed=1, period=15, threshold=0.5))
    assert "2 are finished" in cli("sweep", "branches.yaml", "--dry-run")
