"""Weights & Biases, in its offline mode."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TINY, TOY, assert_same_run, curves, train

import zoo


@pytest.fixture
def wandb(monkeypatch):
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(Path(name).absolute()))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb

    yield wandb
    wandb.teardown()


def test_a_resumed_run_goes_on_with_its_own_curve(wandb, monkeypatch):
    sent, log = [], wandb.Run.log
    monkeypatch.setattr(wandb.Run, "log", lambda run, x: sent.append((run.id, x)) or log(run, x))
    run = zoo.resume(train(wandb="team/project"), steps=60)
    assert len({name for name, _ in sent}) == 1
    points = [(row["step"], row["eval/return"]) for _, row in sent if "eval/return" in row]
    assert points == curves(run)["eval/return"] and len(points) == 3
    assert b"eval/return" in b"".join(path.read_bytes() for path in run.glob("wandb/*/*.wandb"))
    assert_same_run(run, train(steps=60))


@pytest.mark.parametrize("broken", ["init", "Run.log", "Run.finish"])
def test_a_failure_of_the_service_never_stops_a_run(broken, wandb, monkeypatch, capsys):
    def fail(*given, **more):
        raise ConnectionError("no answer")

    with monkeypatch.context() as patch:
        patch.setattr(f"wandb.{broken}", fail)
        run = train(wandb="project")
    assert capsys.readouterr().out.count("no answer") == 1
    assert_same_run(run, train())


@pytest.mark.slow
def test_it_is_not_even_imported_unless_asked_for():
    code = (
        f"import sys, zoo; zoo.train('sac', '{TOY}', **{TINY}); assert 'wandb' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
