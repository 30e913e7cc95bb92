"""A classifier runs a user's method, or says what it cannot run."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same_run, cli, flags, images, refused, saved

import zoo
from zoo.agents.sr_sac import SRSAC

SETTINGS = {"tasks": 3, "train_size": 24, "hidden_units": 12, "device": "cpu", "data": "images.npz"}
COMMAND = "continual", "mine.py", "permuted-mnist", *flags(**SETTINGS)


@pytest.fixture(autouse=True)
def data():
    images()


def overriding(member):
    Path("mine.py").write_text(
        f"from zoo.agents.sr_sac import SRSAC\nclass Base(SRSAC):\n"
        f"    def {member}(self, *given):\n        return super().{member}(*given)\n"
        "class Mine(Base):\n    pass\n"
    )


@pytest.mark.parametrize("member", ["build", "learn", "draw", "schedule", "chosen", "probe"])
def test_what_a_classifier_would_replace_is_refused(member):
    overriding(member)
    assert f"would ignore this method's own Base.{member}" in refused(*COMMAND)


@pytest.mark.parametrize("member", ["critic_loss", "act"])
def test_what_only_sac_has_is_named(member):
    overriding(member)
    assert f"does not use this method's own Base.{member}" in cli(*COMMAND)


@pytest.mark.parametrize(
    ("line", "name"),
    [("class Adam:", "Adam"), pytest.param("def mlp(", "mlp", marks=pytest.mark.slow)],
)
def test_an_export_with_edited_networks_or_optimiser_is_refused(line, name):
    cli("export", "redo", "-o", "mine.py")
    text = Path("mine.py").read_text()
    Path("mine.py").write_text(text.replace(line, f"# A comment is no edit.\n{line}"))
    assert "note " not in cli(*COMMAND)
    Path("mine.py").write_text(text.replace(line, f"@(lambda same: same)\n{line}"))
    assert f"would ignore this method's own {name}:" in refused(*COMMAND)


class Stumbles(SRSAC):
    failing = False

    def reset(self, part):
        super().reset(part)
        if self.failing and self.last_intervention:
            raise KeyError


def test_a_reset_that_fails_saves_the_tasks_before_it(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(Stumbles, "failing", True)
        zoo.train_continual(Stumbles, "permuted-mnist", **SETTINGS, out="run")
    assert saved("run")["task"] == 2
    whole = zoo.train_continual(Stumbles, "permuted-mnist", **SETTINGS)
    assert_same_run(zoo.resume("run", agent=Stumbles), whole)


def test_a_run_that_took_fractional_pixels_unscaled_resumes_so(monkeypatch):
    arrays = dict(np.load("images.npz"))
    np.savez("images.npz", **{k: v + np.float32(0.5) * ("x" in k) for k, v in arrays.items()})
    with monkeypatch.context() as patch:
        patch.setattr("zoo.envs.datasets.scale_of", lambda xs: (1, False))
        patch.setattr("zoo.envs.datasets.load_once", zoo.envs.datasets.load_once.__wrapped__)
        settings = {**SETTINGS, "learning_rate": 1e-5}
        whole = zoo.train_continual("none", "permuted-mnist", **settings)
        begun = zoo.train_continual("none", "permuted-mnist", **{**settings, "tasks": 1})
    assert_same_run(zoo.resume(begun, tasks=3), whole)
    scaled = saved(zoo.train_continual("none", "permuted-mnist", **settings))
    assert scaled["data_checksum"] != saved(whole)["data_checksum"]
    assert not torch.equal(scaled["agent"]["latest"], saved(whole)["agent"]["latest"])
