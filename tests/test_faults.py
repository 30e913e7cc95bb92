"""A fault of the environment or of the user's agent costs none of the work before it."""

import sys
import types
from pathlib import Path

import gymnasium as gym
import habit_envs
import numpy as np
import pytest
import toy_envs
from click.testing import CliRunner
from gymnasium import spaces
from helpers import TINY, TOY, assert_same_run, cli, flags, refused, rows, saved, train, weights

import zoo
from zoo.agents.sac import SAC
from zoo.agents.sr_sac import SRSAC
from zoo.cli import main

BREAKS = "habit_envs:Breaks-v0"


def failed(*words):
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 1, result.output
    return result.stderr


@pytest.mark.parametrize(
    ("fault", "settings", "named", "kept", "cause"),
    [
        ("raise:33", {}, 33, 32, "habit_envs.py, line"),
        ("raise:33", {"env_kwargs.noise": "global"}, 33, 32, "no answer"),
        ("raise:33", {"env_kwargs.length": 2}, 33, 32, "no answer"),
        ("exit:33", {}, 33, 32, "SystemExit"),
        ("reward:33", {}, 33, 32, "-1e+25"),
        ("observation:33", {}, 33, 32, "1e+20"),
        ("reset:8", {"env_kwargs.noise": "global", "eval_episodes": 1}, 35, 35, "no answer"),
        ("raise:48", {"env_kwargs.length": 2, "eval_episodes": 6}, 40, 40, "no answer"),
        ("raise:28", {"single_env": True}, 20, 20, "no answer"),
    ],
)
def test_the_last_healthy_state_is_saved_and_resumes_exactly(
    fault, settings, named, kept, cause, monkeypatch
):
    words = "train", "sac", BREAKS, *flags(**{**TINY, **settings})
    monkeypatch.setenv("BREAK", fault)
    message = failed(*words, "--out", "broken")
    assert saved("broken")["step"] == kept
    assert f"Stopped at step {named} of 40" in message and cause in message
    assert f"checkpoint is from step {kept} of" in message
    monkeypatch.delenv("BREAK")
    cli(*words, "--out", "whole")
    assert "differs" not in cli("resume", "broken")
    assert_same_run("broken", "whole")


@pytest.mark.parametrize("step", [28, 38], ids=["before", "after"])
def test_a_fault_in_the_evaluation_around_an_intervention(step, monkeypatch):
    settings = {"period": 5, "intervention_episodes": 6 if step == 28 else 4}
    whole = train("sr-sac", BREAKS, **settings)
    monkeypatch.setenv("BREAK", f"raise:{step}")
    with pytest.raises(zoo.ZooError, match="Stopped at step 16"):
        train("sr-sac", BREAKS, **settings, out="broken")
    assert saved("broken")["agent"]["methods"][0]["last_intervention"] == (0 if step == 28 else 5)
    assert saved("broken")["agent"]["updates"] == 5
    monkeypatch.delenv("BREAK")
    assert_same_run(zoo.resume("broken"), whole)


@pytest.mark.parametrize("fault", ["raise:33", "reward:33"])
def test_a_fault_that_comes_with_age_stops_neither_a_resume_nor_a_branch(fault, monkeypatch):
    whole = train("sac", BREAKS)
    monkeypatch.setenv("BREAK", fault)
    with pytest.raises(zoo.ZooError, match="step 33"):
        train("sac", BREAKS, out="broken")
    assert rows(zoo.train("redo", BREAKS, source="broken"))[-1]["step"] == "40"
    assert "Trying new instances" in cli("resume", "broken")
    assert_same_run("broken", whole)


def test_the_largest_values_that_pass_leave_the_optimiser_finite():
    class Extreme(habit_envs.Drift):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return (np.full(2, 1e10), -1e15, *rest) if self.steps == 9 else (observation, 0, *rest)

    run = train("sac", lambda: gym.wrappers.TimeLimit(Extreme(), 20), steps=20, batch_size=64)
    assert saved(run)["agent"]["buffer"]["reward"].min() < -9e14
    assert all(v.isfinite().all() for k, v in weights(run).items() if "optimizer/" in k)


class FaultyActor(SAC):
    failing = None

    def act(self, observation, deterministic=False):
        action = super().act(observation, deterministic)
        if self.failing == ("evaluation" if deterministic else "act") and self.updates >= 15:
            raise KeyError(self.failing)
        return action


class Faulty(SRSAC):
    failing = None

    def reset(self, part):
        super().reset(part)
        if self.updates == 24 and self.failing in ("reset", "exit"):
            raise SystemExit(0) if self.failing == "exit" else KeyError("reset")


@pytest.mark.parametrize(
    ("place", "updates"), [("act", 15), ("evaluation", 24), ("reset", 24), ("exit", 24)]
)
@pytest.mark.slow
def test_a_fault_in_the_users_agent_saves_the_state_before_it(place, updates, monkeypatch):
    agent = [FaultyActor, Faulty]
    whole = train(agent, period=12)
    with monkeypatch.context() as patch:
        patch.setattr(agent[place in ("reset", "exit")], "failing", place)
        with pytest.raises(zoo.ZooError if place == "exit" else KeyError):
            train(agent, period=12, out="broken")
    assert saved("broken")["agent"]["updates"] == updates
    assert_same_run(zoo.resume("broken", agent=agent), whole)


def test_half_an_update_is_not_saved():
    class Halfway(SAC):
        def actor_loss(self, batch, noise):
            return super().actor_loss(batch, noise) if self.updates < 5 else 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        train(Halfway, out="run")
    assert "Stopped at step 16 of 40" in caught.value.__notes__[0]
    assert "from step 0 of" in caught.value.__notes__[0] and saved("run")["step"] == 0


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Discrete(3), 3, "value 3 is not one of 0 to 2"),
        (spaces.Discrete(3, start=1), 0, "value 0 is not one of 1 to 3"),
        (spaces.Discrete(3), 0.5, "value 0.5 is not"),
        (spaces.Dict(a=spaces.MultiDiscrete([2, 4])), {"a": [1, -1]}, r"value -1 at \['a'\]"),
    ],
)
def test_a_value_outside_its_categories_is_named(space, value, message):
    def factory():
        env = gym.wrappers.TimeLimit(toy_envs.Observing(space), 7)
        return gym.wrappers.TransformObservation(env, lambda _: value, space)

    with pytest.raises(zoo.ZooError, match=message):
        train("sac", factory)


class OldReset(habit_envs.Drift):
    def reset(self):
        return np.zeros(2)


class BareObservation(habit_envs.Drift):
    def reset(self, **options):
        return super().reset(**options)[0]


class OldStep(habit_envs.Drift):
    def step(self, action):
        return np.zeros(2), 0.0, False, {}


OLD_CLASS = type("Env", (), {"__module__": "gym.core", "close": lambda self: None, "spec": None})
OLD_CLASS.unwrapped = property(lambda self: self)


@pytest.mark.parametrize("kind", [OldReset, BareObservation, OldStep, OLD_CLASS])
def test_the_old_gym_api_is_refused_by_name(kind):
    with pytest.raises(zoo.ZooError, match="old `gym` API"):
        train("sac", kind)
    assert not list(Path().iterdir())


def test_an_environment_in_the_old_gyms_registry_is_named_as_such(monkeypatch):
    monkeypatch.setitem(sys.modules, "gym", types.ModuleType("gym"))
    assert "old `gym` API" in refused("train", "sac", "toy_envs:Elsewhere-v0")


ARM = """\
import gymnasium{imports}

def build(**options):
    assert options.get("joints") == 7

gymnasium.register("{name}-v0", build)
"""


def test_an_environment_that_cannot_be_made_names_the_line_and_doubts_only_given_arguments():
    Path("arm.py").write_text(ARM.format(imports="", name="Arm"))
    message = refused("train", "sac", "arm:Arm-v0")
    assert "AssertionError (at " in message and "arm.py, line 4" in message
    assert "env_kwargs" not in message and "MuJoCo" not in message
    assert "Check env_kwargs" in refused("train", "sac", "arm:Arm-v0", *flags(env_kwargs="{a: 1}"))
    assert "Check env_kwargs" in refused("train", "sac", TOY, *flags(env_kwargs="{a: 1}"))


def test_an_installed_package_that_fails_on_mujoco_points_to_its_release(monkeypatch):
    info = Path("site-packages/hand-1.0.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: hand\nVersion: 1.0\n")
    (info / "top_level.txt").write_text("hand\n")
    (info.parent / "hand.py").write_text(ARM.format(imports="\nmujoco = None", name="Hand"))
    monkeypatch.syspath_prepend(info.parent.absolute())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert "hand needs another release of MuJoCo" in refused("train", "sac", "hand:Hand-v0")
