"""Learning rates that change during a run."""

import dataclasses

import numpy as np
import pytest
import torch
from helpers import (
    TINY,
    TOY,
    assert_same_run,
    cli,
    differing,
    flags,
    images,
    make,
    refused,
    saved,
    tensors,
    train,
    weights,
)

import zoo
from zoo.agents.core.adam import Adam, AdamSettings
from zoo.agents.method import Periodic
from zoo.agents.sac import SAC


def test_adam_with_changing_settings_equals_pytorchs():
    generator = torch.Generator().manual_seed(0)
    ours, theirs = (torch.ones(5, requires_grad=True) for _ in range(2))
    adam = Adam([("w", ours)], AdamSettings(weight_decay=0.1))
    reference = torch.optim.AdamW([theirs], weight_decay=0.1)
    for step in range(20):
        rate, eps, factor = 0.01 * (step + 1), 10.0**-step, 1 - step / 20
        adam.settings = dataclasses.replace(adam.settings, learning_rate=rate, adam_eps=eps)
        adam.decay_by(factor)
        reference.param_groups[0].update(lr=rate * factor, eps=eps)
        target = torch.randn(5, generator=generator)
        adam.step((ours - target).square().sum())
        reference.zero_grad()
        (theirs - target).square().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


class ByHand(SAC):
    """The rates of PyTorch's LinearLR, from 0.01 to 0.002 in 20 updates."""

    def update(self):
        optimizer = torch.optim.SGD([torch.zeros(1)], 0.01)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.2, 20)
        for _ in range(self.updates):
            optimizer.step()
            schedule.step()
        self.change_settings(learning_rate=np.float64(schedule.get_last_lr()[0]))
        super().update()


def assert_near(first, second):
    names = [name for name in first if "network" in name or name == "log_temperature"]
    for name in names:
        torch.testing.assert_close(first[name], second[name], rtol=1e-3, atol=2e-5, msg=name)


DECAY = {"learning_rate": 0.01, "final_learning_rate": 0.002}


def test_linear_decay_has_pytorchs_rates_and_then_stays():
    decayed = tensors(make("sac", 30, decay_updates=20, **DECAY))
    assert_near(decayed, tensors(make(ByHand, 30)))
    with pytest.raises(AssertionError):
        assert_near(decayed, tensors(make("sac", 30, learning_rate=0.01)))


class Halving(Periodic):
    def reset(self, part):
        s = part.optimizer.settings
        part.optimizer.settings = dataclasses.replace(s, learning_rate=s.learning_rate / 2)


class Stopping(SAC):
    def update(self):
        if self.updates == 5:
            self.change_settings(learning_rate=0.0)
        super().update()


def test_a_change_of_settings_reaches_every_optimiser():
    changed = differing(tensors(make(Stopping, 5)), tensors(make(Stopping, 9)))
    assert changed and not any("network" in name or name == "log_temperature" for name in changed)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        pytest.param(Halving, {"period": 4}, marks=pytest.mark.slow),
        pytest.param(Stopping, {}, marks=pytest.mark.slow),
        pytest.param(ByHand, {}, marks=pytest.mark.slow),
        (SAC, {**DECAY, "decay_updates": 25}),
    ],
)
def test_a_schedule_holds_compiled_and_across_a_resume(kind, settings, device):
    settings = {**settings, "device": device}
    whole = train(kind, compile=True, **settings)
    assert "compile: true" in (whole / "config.yaml").read_text()
    assert_near(weights(whole), weights(train(kind, compile=False, **settings)))
    half = train(kind, compile=True, steps=20, **settings)
    assert_same_run(whole, zoo.resume(half, steps=40, agent=kind))


def test_the_decay_lasts_for_the_run_as_it_was_started():
    cli("train", "sac", TOY, *flags(**TINY, **DECAY), "--out", "run")
    assert "decay_updates: 30" in saved("run")["config"]
    assert "stays at 0.002" in cli("resume", "run", "--steps", 60)
    assert_same_run("run", train(steps=60, decay_updates=30, **DECAY))


def test_a_classifiers_rate_decays():
    options = {"data": images(), "tasks": 2, "epochs": 1, "hidden_units": 8, "quiet": True}
    plain, decayed = (
        weights(zoo.train_continual("none", "permuted-mnist", **options, **decay))
        for decay in ({}, {"final_learning_rate": 0})
    )
    key = "classifier/{}/1.weight"
    moves = [(w[key.format("network")] - w[key.format("initial")]).norm() for w in (plain, decayed)]
    assert 0.3 < moves[1] / moves[0] < 0.8


def test_a_branch_into_another_method_has_the_rate_of_its_own_settings():
    source = train(Halving, period=4, steps=20)
    assert any("changed settings" in name for name in weights(source))
    branch = zoo.train("sac", TOY, source=source, steps=25)
    assert not any("changed settings" in name for name in weights(branch))


def test_a_decay_needs_both_its_end_and_its_length():
    assert "final_learning_rate" in refused("train", "sac", TOY, "--set", "decay_updates=9")
    with pytest.raises(ValueError, match="decay_updates"):
        SAC(3, 1, SAC.Settings(final_learning_rate=0.0))
