"""`zoo bench`, on the real suite's sequences at a tiny size."""

import dataclasses
import hashlib
import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, cli, files, process, refused
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from zoo.config.assembly import train_config
from zoo.config.defaults import without_later_defaults
from zoo.config.settings import INCIDENTAL_KEYS
from zoo.leaderboard import board, suite
from zoo.leaderboard.suite import LEADERBOARD, Suite

SUITE = Suite.read()
TINY = {"task_steps": 200, "steps": 600, "warmup_steps": 190, "task_warmup_steps": 190}
TINY |= {"replay_ratio": 1, "eval_episodes": 1, "hidden_units": 8, "compile": False}
FAILS = """from zoo.agents.method import Method
class Fails(Method):
    def after_update(self):
        if self.learner.seed == 1 and not self.learner.methods.by_period:
            raise ArithmeticError("on the second seed")
"""


@pytest.fixture
def tiny(monkeypatch):
    names = "drifting-pendulum", "permuted-pendulum"
    small = dataclasses.replace(SUITE, sequences={name: SUITE.sequences[name] for name in names})
    monkeypatch.setattr(Suite, "read", lambda: small)
    pd.read_csv(LEADERBOARD).query("sequence in @names").to_csv("board.csv", index=False)
    monkeypatch.setattr("zoo.leaderboard.bench.LEADERBOARD", Path("board.csv"))
    for module in ("suite", "cost"):
        monkeypatch.setattr(
            f"zoo.leaderboard.{module}.train_config", lambda *x: train_config(*x, TINY)
        )


def test_it_scores_each_run_by_its_last_tasks_and_trains_nothing_twice(tiny):
    words = "bench", "r3-init+l2-init", "--quick", "--set", "beta=3", "--out", "out"
    shown = cli(*words)
    assert "r3-init+l2-init, r3-init.beta=3 (yours)" in shown and " sac " in shown
    scores = pd.read_csv("out/scores.csv")
    assert len(scores) == 4 and (scores["cost"] > 0).all()
    for row in scores.itertuples():
        [run] = Path("out").glob(f"*{row.sequence}*/seed-{row.seed}")
        last, ends = pd.read_csv(run / "tasks.csv")["return"][2], SUITE.sequences[row.sequence]
        assert row.score * (ends["fresh"] - ends["random"]) + ends["random"] == pytest.approx(last)
    assert Path("out/leaderboard.png").stat().st_size > 10_000
    before = {path: data for path, data in files().items() if "seed-" in str(path)}
    assert "4 are finished" in cli(*words)
    assert before.items() <= files().items()


@pytest.mark.slow
def test_a_failed_seed_leaves_its_sequence_and_the_mean_without_a_score(tiny):
    Path("fails.py").write_text(FAILS)
    with pytest.raises(AssertionError, match="on the second seed"):
        cli("bench", "fails.py", "--quick", "--out", "out")
    assert set(pd.read_csv("out/scores.csv")["sequence"]) == {"drifting-pendulum"}
    [line] = [x for x in Path("out/leaderboard.md").read_text().splitlines() if "yours" in x]
    assert [cell.strip() == "–" for cell in line.split("|")[2:5]] == [True, False, True]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["redoo"], "redo"),
        (["redo", "--set", "steps=10"], "part of the suite"),
        (["redo", "--set", "env_kwargs.g=1"], "part of the suite"),
        (["redo", "--set", "treshold=1"], "threshold"),
        (["redo", "--set", "threshold=-1"], "threshold"),
        (["redo", "ReDo"], "Two agents"),
    ],
)
def test_bad_input_is_refused_before_any_work(words, cause):
    assert cause in refused("bench", *words)


@given(seed=st.integers(0, 99), seeds=st.integers(2, 9))
def test_the_intervals_are_students_over_seeds(seed, seeds):
    scores = np.random.default_rng(seed).normal(size=(seeds, len(SUITE.sequences)))
    rows = pd.DataFrame(
        {"agent": "a", "sequence": name, "seed": index, "cost": 2.0}
        | {"late_return": (1 - score) * ends["random"] + score * ends["fresh"]}
        for index, own in enumerate(scores)
        for score, (name, ends) in zip(own, SUITE.sequences.items(), strict=True)
    )
    [(_, found)] = board.summary(SUITE, rows.sample(frac=1, random_state=0)).iterrows()
    for name, values in zip(["mean", *SUITE.sequences], [scores.mean(1), *scores.T], strict=True):
        mean, margin = found["score", name], found["margin", name]
        expected = stats.ttest_1samp(values, 0).confidence_interval()
        assert (mean - margin, mean + margin) == pytest.approx(tuple(expected))


def test_the_late_return_is_that_of_the_last_third_rounded_up():
    pd.DataFrame({"return": [0, 0, 0, 0, 3, 4, 7]}).to_csv("tasks.csv")
    assert suite.outcome(Path()) == pytest.approx({"late_return": 14 / 3, "mean_return": 2})


def test_the_packaged_leaderboard_has_every_seed_and_is_drawn_with_no_training():
    rows = pd.read_csv(LEADERBOARD)
    for _, own in rows.groupby("agent"):
        pairs = sorted(zip(own["sequence"], own["seed"], strict=True))
        assert pairs == sorted((name, seed) for name in SUITE.sequences for seed in SUITE.seeds)
    assert rows.notna().all(axis=None)
    result = process("bench")
    assert result.stderr == "" and all(agent in result.stdout for agent in rows["agent"])
    assert {path.stem for path in Path(f"runs/bench-{SUITE.version}").iterdir()} == {"leaderboard"}


def test_a_change_of_the_suite_needs_a_new_version():
    settings = (without_later_defaults(train_config("sac", x).flat()) for x in SUITE.sequences)
    kept = [sorted((k, v) for k, v in x.items() if k not in INCIDENTAL_KEYS) for x in settings]
    assert (SUITE.version, hashlib.sha256(repr(kept).encode()).hexdigest()[:8]) == (1, "eb217c96")


@pytest.mark.slow
def test_an_entry_goes_on_from_its_noted_runs_and_joins_the_leaderboard_once_whole(
    tiny, monkeypatch
):
    monkeypatch.syspath_prepend(ROOT / "results")
    keeper = importlib.import_module("leaderboard")
    short = dataclasses.replace(Suite.read(), seeds=[0, 1])
    monkeypatch.setattr(Suite, "read", lambda: short)
    for name, path in {
        "HERE": "results",
        "ENTERED": "part.csv",
        "LEADERBOARD": "board.csv",
    }.items():
        monkeypatch.setattr(keeper, name, Path(path))
    Path("docs").mkdir()
    noted = "redo,drifting-pendulum,0,-1,-2\nredo,permuted-pendulum,1,-3,-4\n"
    Path("part.csv").write_text(f"agent,sequence,seed,late_return,mean_return\n{noted}")
    keeper.main(["enter", "redo", "--no-train"], standalone_mode=False)
    assert "redo" not in Path("board.csv").read_text() and noted in Path("part.csv").read_text()
    keeper.main(["enter", "redo"], standalone_mode=False)
    assert len(list(Path("runs").rglob("tasks.csv"))) == 2 and pd.read_csv("part.csv").empty
    entry = pd.read_csv("board.csv").query("agent == 'redo'")
    assert (entry["late_return"] > -5).tolist() == [True, False, False, True]
    assert entry["cost"].min() > 0 and Path("docs/leaderboard.png").exists()


def test_the_page_has_the_figures_of_the_stored_tables():
    script = ROOT / "results" / "leaderboard.py"
    printed = subprocess.check_output([sys.executable, script, "tables"], text=True).splitlines()
    assert printed and not set(printed) - set((ROOT / "docs/bench.md").read_text().splitlines())
