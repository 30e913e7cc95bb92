"""A classifier runs a user's method, or says what it cannot run."""

import numpy as np
import pytest
import torch
from helpers import assert_same_run, images, saved

import zoo
from zoo.agents.sr_sac import SRSAC

SETTINGS = {"tasks": 3, "train_size": 24, "hidden_units": 12, "device": "cpu", "data": "images.npz"}


@pytest.fixture(autouse=True)
def data():
    images()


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
