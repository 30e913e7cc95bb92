"""Exports, users' agent files, and branches."""

import json
import os
from pathlib import Path

import pytest
from helpers import (
    TINY,
    TOY,
    assert_same_run,
    busy,
    cli,
    differing,
    flags,
    refused,
    rows,
    saved,
    train,
    weights,
)

import zoo
from zoo.sweeps import pool

MINE = """
import collections
from dataclasses import dataclass
import numpy as np
from zoo.agents.r3 import R3Init

class Mine(R3Init):
    @dataclass(frozen=True, kw_only=True)
    class Settings(R3Init.Settings):
        beta: float = 0.25
        growth: float = 1.0

    def setup(self):
        self.factor, self.history, self.rng = 1.0, [], np.random.default_rng(0)
        self.seen = collections.defaultdict(list)

    def reset(self, part):
        self.factor += self.settings.growth * self.rng.random()
        self.history.append(part.network[0].bias.clone())
        part.network[0].bias.mul_(self.factor).add_(self.history[0])
        self.seen[self.updates % 5].append((np.float32(0.1), np.random.rand(3)))
        spread = sum(scale * array.std() for scale, array in self.seen[self.updates % 5])
        return {"factor": self.factor, "spread": spread}
"""


def test_a_subclass_has_its_own_settings_logs_and_exact_resume():
    Path("mine.py").write_text(MINE)
    settings = {**TINY, "growth": 2, "period": 4}
    cli("train", "mine.py", TOY, *flags(**settings), "--out", "whole")
    assert_same_run("whole", zoo.resume(train("mine.py", **{**settings, "steps": 20}), steps=40))
    assert float(rows("whole", "interventions")[0]["actor_factor"]) > 2
    assert "beta: 0.25" in Path("whole/config.yaml").read_text()
    assert len(json.loads(Path("whole/provenance.json").read_text())["agent_file_sha256"]) == 64
    assert "growth" in refused("train", "mine.py", TOY, "--set", "growht=1")
    assert "growth cannot be" in refused("train", "mine.py", TOY, "--set", "growth=much")


def test_a_class_from_a_notebook():
    class Mine(zoo.agents.sac.SAC):
        pass

    run = train(Mine)
    assert "agent=" in refused("eval", run)
    assert zoo.evaluate(run, agent=Mine) == zoo.evaluate(train())


def test_an_edited_or_moved_agent_file_is_named():
    Path("mine.py").write_text(MINE)
    run = train("mine.py", steps=20)
    Path("mine.py").write_text(MINE + "EDITED = True")
    assert "was edited" in refused("resume", run) and "--agent" in refused("eval", run)
    Path("mine.py").rename("moved.py")
    assert "was moved" in refused("eval", run)
    assert cli("eval", run, "--agent", "moved.py").startswith("return")
    cli("resume", run, "--agent", "moved.py", "--steps", 30)
    assert cli("eval", run).startswith("return") and rows(run)[-1]["step"] == "30"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "defines no agent"),
        ("x = 1\ny = z", "line 2: NameError"),
        ("def f(:", "SyntaxError"),
        (MINE + "class Other(R3Init): pass", "mine.py:Class"),
        (MINE.replace("    @dataclass(frozen=True, kw_only=True)\n", ""), "@dataclass"),
        (MINE.replace("beta: float", "beta"), "without a type"),
        (MINE.replace("growth: float", "steps: float"), "Rename"),
        (MINE.replace("= 1.0, [],", "= 1.0, object(),"), "unsaved"),
        ("class A:\n act = update = 1", "lacks"),
    ],
    ids=range(9),
)
def test_a_faulty_agent_file_is_refused(source, message):
    Path("mine.py").write_text(source)
    assert message in refused("train", "mine.py", TOY)


def test_one_of_several_classes_can_be_named():
    Path("mine.py").write_text(MINE + "class Other(R3Init): pass")
    assert "history" not in saved(run := train("mine.py:Other"))["agent"]["methods"][
        0
    ] and zoo.evaluate(run)


@pytest.mark.parametrize(
    "agent", ["r3-init", "r3-new", "sr-sac", "redo", "injection-both", "fire", "regrama"]
)
def test_a_branch_of_sac_equals_the_method_trained_from_the_start(agent):
    source = train("sac", steps=20, hidden_layers=3, seed=2)
    before = weights(source)
    cli("train", agent, TOY, "--from", source, "--steps", 40, *flags(**busy(agent)), "--out", "b")
    assert_same_run("b", train(agent, hidden_layers=3, seed=2, **busy(agent)))
    assert not differing(before, weights(source))
    assert json.loads(Path("b/provenance.json").read_text())["branched_from"]["step"] == 20


def test_injection_into_a_run_that_is_past_the_usual_moment_comes_at_once():
    source = train("r3-init", period=5)
    state = saved(source)
    state["agent"]["updates"] = state["pace"]["updates"] = 300_000
    state["pace"]["step"] = 40
    zoo.store.checkpoint.save(source / "checkpoint.pt", state)
    run = zoo.train("injection-actor", TOY, source=source, steps=45)
    assert rows(run, "interventions")[-1]["updates"] == "300000"
    assert any(".new." in name for name in saved(run)["agent"]["actor"]["network"])


def test_injection_comes_at_once_when_the_given_period_has_passed():
    run = zoo.train("injection-both", TOY, source=train(), steps=45, period=20)
    assert [row["updates"] for row in rows(run, "interventions")] == ["30"]


@pytest.mark.parametrize(("agent", "column"), [("cbp", "replaced"), ("r3-new", "share_moved")])
def test_a_branch_may_treat_other_networks(agent, column):
    source = train(agent, networks="actor", **busy(agent))
    run = zoo.train(agent, TOY, source=source, steps=60, networks="both")
    assert float(rows(run, "interventions")[-1][f"critic_{column}"]) > 0


@pytest.mark.slow
def test_queued_seeds_branch_from_one_checkpoint_of_a_source_that_goes_on(monkeypatch):
    source, run_locally = train(steps=20), pool.run_locally

    def late(orders):
        zoo.resume(source, steps=25)
        return run_locally(orders)

    monkeypatch.setattr(pool, "run_locally", late)
    seeds = "--seed", 1, "--seed", 2
    cli("train", "sac", TOY, "--from", source, "--steps", 30, *seeds, "--out", "b")
    assert sorted(os.listdir("b")) == ["seed-1", "seed-2"]
    for record in Path("b").glob("*/provenance.json"):
        origin = json.loads(record.read_text())["branched_from"]
        assert (origin["run"], origin["step"]) == (str(source.resolve()), 20)


def test_branches_with_other_seeds_differ_and_keep_the_sources_initial_weights():
    source = train(steps=20)
    first, second = (
        weights(zoo.train("wasserstein", TOY, source=source, steps=30, seed=s)) for s in (0, 1)
    )
    changed = differing(first, second)
    assert "actor/network/0.weight" in changed and not any("initial" in name for name in changed)


@pytest.mark.parametrize(
    ("source", "words", "message"),
    [
        ("sac", f"redo {TOY}", "--steps"),
        ("sac", "redo Pendulum-v1 --steps 50", "not on Pendulum-v1"),
        ("sac", f"redo {TOY} --steps 50 --set hidden_units=8", "hidden_units"),
        ("sac", f"adalin {TOY} --steps 50", "no AdaLin"),
        ("injection-both", f"redo {TOY} --steps 50", "does not fit"),
    ],
)
def test_a_branch_that_makes_no_sense_is_refused(source, words, message):
    assert message in refused("train", *words.split(), "--from", train(source, **busy(source)))


def test_eval_names_code_that_has_changed_since_training(capsys):
    Path("scale.py").write_text("SCALE = 1")
    Path("mine.py").write_text(f"import scale\n{MINE}")
    run = train("mine.py", steps=12)
    zoo.evaluate(run)
    assert not capsys.readouterr().err
    Path("scale.py").write_text("SCALE = 20")
    zoo.evaluate(run)
    assert "scale.py has changed" in capsys.readouterr().err
