"""A run that is stopped, in any way, ends as an unbroken one does."""

import functools
import os
import random
import resource
import shutil
import signal
import time

import pytest
import torch
from helpers import (
    TINY,
    TOY,
    Crash,
    assert_same_run,
    background,
    busy,
    cli,
    curves,
    every_agent,
    flags,
    process,
    rows,
    saved,
    train,
    train_with_crashes,
    wait_until,
)

import zoo
from zoo.store import checkpoint


def assert_same_curves(first, second):
    ours, theirs = curves(first), curves(second)
    assert {tag: [step for step, _ in points] for tag, points in ours.items()} == {
        tag: sorted({step for step, _ in points}) for tag, points in theirs.items()
    }
    assert all(ours[tag] == theirs[tag] for tag in ours if not tag.startswith("speed"))


@pytest.mark.parametrize("agent", every_agent("sac", "r3-init", "injection-both", "cbp"))
def test_resuming_is_exact_in_mid_step_after_interventions_and_with_a_wrapped_buffer(
    agent, device, monkeypatch
):
    settings = {
        **busy(agent),
        "buffer_size": 13,
        "replay_ratio": 2.5,
        "steps": 25,
        "device": device,
    }
    start = functools.partial(train, agent, **settings)
    whole, broken = start(), train_with_crashes(monkeypatch, start)
    assert_same_run(whole, broken)
    assert_same_curves(whole, broken)


@pytest.mark.parametrize("agent", every_agent("r3-new"))
def test_resuming_a_compiled_run_is_exact(agent, device):
    settings = {**busy(agent), "compile": True, "device": device}
    broken = zoo.resume(train(agent, steps=20, **settings), steps=40)
    assert_same_run(train(agent, **settings), broken)
    assert "compile: true" in (broken / "config.yaml").read_text()


@pytest.mark.parametrize(("name", "step"), [("SIGINT", 25), ("SIGTERM", 25), ("SIGTERM", 17)])
def test_a_signal_gives_a_checkpoint_and_the_command_that_resumes(name, step):
    """The evaluation's environment is the first to make 25 steps, so that signal cuts one short."""
    settings = {**TINY, "eval_episodes": 4}
    variables = {**os.environ, "TOY_SIGNAL": f"{name}:{step}"}
    result = process("train", "sac", TOY, *flags(**settings), "--out", "a run", env=variables)
    assert (result.returncode, result.stderr) == (128 + getattr(signal, name), "")
    assert result.stdout.endswith("zoo resume 'a run'\n")
    assert saved("a run")["step"] == min(step, 20)
    assert_same_run(zoo.resume("a run"), train(**settings))


@pytest.mark.slow
def test_a_signal_stops_several_seeds_with_a_checkpoint_each():
    settings = flags(**{**TINY, "steps": 10**7, "compile": False})
    child = background("train", "sac", TOY, *settings, "--seed", 0, "--seed", 1, "--out", "all")
    wait_until(lambda: rows("all/seed-0"), child)
    child.terminate()
    assert "zoo resume all/seed-0" in child.communicate()[0] and child.returncode == 143
    assert saved("all/seed-0")["step"] >= 20


@pytest.mark.slow
def test_sigkill_at_random_moments():
    settings = {**TINY, "steps": 400, "period": 30, "eval_every": 50}
    chance, words = random.Random(0), ["train", "r3-new", TOY, "--out", "run"]
    words += flags(**settings, checkpoint_minutes=1e-5)  # It spends most of its time saving.
    for _ in range(4):
        child = background(*words)
        assert any(line.startswith("interventions") for line in child.stdout)
        time.sleep(chance.uniform(0, 0.4))
        child.kill()
        child.wait()
        words = ["resume", "run"]
    whole = train("r3-new", **settings)
    assert_same_run(whole, zoo.resume("run"))
    assert_same_curves(whole, "run")


def test_a_run_killed_before_its_first_checkpoint_starts_again(monkeypatch):
    def die(*_):
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(checkpoint, "save", die)
        train(out="run")
    assert_same_run(zoo.resume("run"), train())


def test_a_failed_save_leaves_the_earlier_checkpoint_whole():
    run = train(steps=20)
    before = (run / "checkpoint.pt").read_bytes()

    def little_space():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)

    result = process("resume", run, "--steps", 40, preexec_fn=little_space)
    assert result.returncode == 1 and "earlier checkpoint is whole" in result.stderr
    assert "File too large" in result.stderr and "Traceback" not in result.stderr
    assert (run / "checkpoint.pt").read_bytes() == before and not list(run.glob(".*.partial"))
    assert_same_run(zoo.resume(run), train())


def test_an_episode_that_does_not_repeat_is_started_anew():
    run = train(steps=20, env_kwargs={"randomness": "fresh"})
    assert "a new one starts" in cli("resume", run, "--steps", 30)
    assert saved(run)["agent"]["buffer"]["observation"][19:21, 0].tolist() == [5, 0]


def test_resuming_without_a_compiler_says_so_and_keeps_the_setting(monkeypatch):
    run = train(steps=20, compile=True)
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "No longer bit-exact" in cli("resume", run, "--steps", 30)
    assert "compile: true" in (run / "config.yaml").read_text()


def test_a_run_is_inexact_under_another_version():
    run = train(steps=12)
    state = saved(run)
    del state["machine"]["plasticity-zoo"]
    torch.save(state, run / "checkpoint.pt")
    assert "plasticity-zoo was 0.1.0" in cli("resume", run)


def test_resuming_a_finished_run_changes_nothing():
    run = train()
    shutil.copytree(run, "copy")
    assert_same_run(zoo.resume(run), "copy")


@pytest.mark.slow
def test_a_gpu_checkpoint_on_a_cpu_machine(device):
    run = train(steps=20, device=device)
    if device == "cpu":  # Make it look like one.
        state = saved(run)
        state["agent"]["generator"] = {"cuda": torch.zeros(16, dtype=torch.uint8)}
        state["config"] = state["config"].replace("device: cpu", "device: cuda")
        torch.save(state, run / "checkpoint.pt")
        (run / "config.yaml").write_text(state["config"])
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    assert process("eval", run, env=hidden).stdout.startswith("return")
    output = process("resume", run, "--steps", 40, env=hidden).stdout
    assert "No longer bit-exact" in output and "device was cuda and is cpu" in output
    assert rows(run)[-1]["updates"] == "30"


@pytest.mark.slow
def test_the_events_of_a_paper_size_run_stay_under_20_mb():
    """The same numbers of logs, evaluations and resets as in 12.8 million updates, and more."""
    settings = {"steps": 420, "log_every": 1, "eval_every": 20, "period": 1}
    run = train("r3-init", reset_batch_size=8, **settings)
    assert len(rows(run, "interventions")) > 250
    assert sum(path.stat().st_size for path in run.glob("events*")) < 20e6 / 10
