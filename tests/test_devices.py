"""Attached methods, architectures, exports and the commands, on each kind of device."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    TINY,
    TOY,
    advance,
    assert_same_run,
    busy,
    cli,
    flags,
    images,
    make,
    process,
    rows,
    saved,
    train,
)
from test_architectures import Noisy, Residual
from test_attach import METHODS, Convolutional, Encoder, Loop, mlp

import zoo
from zoo.agents import AGENTS

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:The update runs uncompiled")]


@pytest.mark.parametrize("model", [mlp, Convolutional, Encoder])
def test_attached_methods_act_and_resume(model, device):
    for name in METHODS:
        loop, resumed = (Loop(name, model, first_seed=seed, device=device) for seed in (0, 1))
        loop.run(4)
        torch.save([x.state_dict() for x in (loop.methods, loop.model, loop.optimizer)], "state.pt")
        owners = resumed.methods, resumed.model, resumed.optimizer
        for owner, state in zip(owners, torch.load("state.pt", device), strict=True):
            owner.load_state_dict(state)
        assert loop.methods.measures()
        end = loop.run(7, 4)
        assert end.device.type == device
        torch.testing.assert_close(resumed.run(7, 4), end, atol=1e-4, rtol=0, msg=name)
        assert not torch.equal(Loop(None, model, device=device).run(7), end)


@pytest.mark.cuda
def test_attached_methods_do_the_same_on_a_gpu_as_on_a_cpu():
    for name in METHODS:
        here, there = (Loop(name, optimizer=torch.optim.SGD, device=x) for x in ("cpu", "cuda"))
        torch.testing.assert_close(there.run(7).cpu(), here.run(7), atol=1e-4, rtol=0, msg=name)


@pytest.mark.cuda
def test_interventions_do_the_same_on_a_gpu_as_on_a_cpu():
    for name in AGENTS:
        here = make(name, 5, **busy(name))
        there = make(name, device="cuda", **busy(name))
        there.load_state_dict(here.state_dict())
        assert there.intervene_now() == pytest.approx(here.intervene_now(), rel=1e-2), name
        for ours, theirs in zip(here.parts, there.parts, strict=True):
            states = ours.network.state_dict(), theirs.network.state_dict()
            torch.testing.assert_close(*states, atol=1e-4, rtol=0, check_device=False, msg=name)


@pytest.mark.parametrize(("architecture", "compiled"), [(Residual, True), (Noisy, False)])
def test_an_architecture_with_a_combination_resumes_exactly(architecture, compiled, device):
    agent = f"{__file__.replace('devices', 'architectures')}:{architecture.__name__}+r3-init+cbp"
    settings = {**TINY, **busy(agent), "compile": compiled, "device": device}
    del settings["precision"]
    whole, half = (zoo.train(agent, TOY, **settings | {"steps": steps}) for steps in (40, 20))
    assert_same_run(whole, zoo.resume(half, steps=40))
    assert f"compile: {compiled}".lower() in saved(whole)["config"]


def test_resnet18_resumes_exactly(device):
    start = "resnet18+r3-init", "class-incremental-cifar100"
    small = {"data": images(classes=10), "hidden_units": 16, "epochs": 1, "compile": False}
    whole, half = (zoo.train_continual(*start, tasks=n, device=device, **small) for n in (2, 1))
    assert_same_run(whole, zoo.resume(half, tasks=2))


@pytest.mark.parametrize("agent", ["r3-init", "cbp+l2-init"])
def test_an_exports_fast_update_equals_its_slow_one_and_resumes_exactly(agent, device):
    cli("export", agent, "-o", path := Path("exported.py").absolute())
    fast, slow = (make(path, device=device, compile=x, **busy(agent)) for x in (True, False))
    states = (advance(x, 14).critic.network.state_dict() for x in (fast, slow))
    torch.testing.assert_close(*states, atol=1e-5, rtol=0)
    assert fast.compiler.compiled
    settings = {"compile": True, "device": device, **busy(agent)}
    whole = train(path, **settings)
    assert_same_run(whole, zoo.resume(train(path, steps=20, **settings), steps=40))
    assert "compile: true" in saved(whole)["config"]


def test_a_run_is_branched_inspected_and_evaluated(device):
    run = train("sac", "Pendulum-v1", device=device)
    cli("train", "redo", "Pendulum-v1", "--from", run, "--steps", 60, "--out", "branch")
    cli("inspect", "branch", "--out", "seen")
    assert f"device: {device}" in saved("branch")["config"] and rows("seen", "units")
    assert np.mean(zoo.evaluate("branch")) == pytest.approx(
        float(rows("branch")[-1]["return"]), 0.01
    )


def test_several_seeds_equal_single_runs(device):
    settings = TINY | {"device": device, "threads": 1}
    seeds = "--seed", 0, "--seed", 1
    result = process("train", "sac", "Pendulum-v1", *flags(**settings), *seeds, "--out", "both")
    assert result.returncode == 0, result.stderr
    [second] = Path("both").rglob("seed-1")
    assert_same_run(second, train("sac", "Pendulum-v1", seed=1, **settings))
