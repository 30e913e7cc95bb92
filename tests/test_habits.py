"""Environments that keep a schedule, ignore their seed or allow one instance."""

import contextlib
import re
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from helpers import (
    ROOT,
    TINY,
    assert_same_run,
    cli,
    flags,
    rows,
    saved,
    train,
    train_with_crashes,
)

import zoo
from zoo.config.assembly import train_config
from zoo.training import launch
from zoo.training.progress import Progress

RESETS = {"period": 12, "reset_batch_size": 8}


def output(name, out="run", agent="sac", **settings):
    env = name if "-v" in name else f"habit_envs:{name}-v0"
    return cli("train", agent, env, *flags(**{**TINY, **settings}), "--out", out)


@pytest.mark.parametrize("name", ["Drift", "Pendulum-v1"])
def test_an_ordinary_environment_gets_no_note(name):
    assert "note" not in output(name, eval_episodes=1).lower()


@pytest.mark.parametrize("name", ["Drift", "Seasons"])
def test_the_probes_leave_no_trace(name):
    output(name, "probed", "r3-init", **RESETS)
    output(name, "trusted", "r3-init", **RESETS, check_env=False)
    assert_same_run("probed", "trusted")


def test_a_bundled_simulator_is_made_twice_and_replays_one_episode():
    made = []

    def factory():
        made.append(gym.make("Pendulum-v1", max_episode_steps=5))
        return made[-1]

    assert saved(train("sac", factory))["episode"]["history"] is None
    assert len(made) <= 3  # The first may be an example, which chooses the settings.


# At 10 and 40 the interrupted episode has the first season's goal, and so would repeat by itself.
@pytest.mark.parametrize("stop", [10, 20, 40])
def test_a_schedule_goes_on_after_a_resume(stop):
    settings = {"steps": 60, "eval_every": 10}
    output("Seasons", "whole", **settings)
    output("Seasons", "broken", **{**settings, "steps": stop})
    assert "differs" not in cli("resume", "broken", "--steps", 60)
    assert_same_run("whole", "broken")


@pytest.mark.parametrize("single", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_schedule_goes_on_wherever_the_checkpoint_falls(single, monkeypatch):
    def start(**more):
        return train("r3-init", "habit_envs:Seasons-v0", **RESETS, single_env=single, **more)

    assert_same_run(start(), train_with_crashes(monkeypatch, start))


@pytest.mark.parametrize(
    ("whose", "settings"),
    [
        ("training", {"env_kwargs.length": 7, "steps": 70, "eval_every": 70}),
        ("evaluation", {"env_kwargs.length": 12, "steps": 20, "eval_episodes": 13}),
    ],
)
def test_a_run_says_that_evaluation_is_elsewhere_in_the_schedule(whose, settings):
    said = f"an episode of {whose} gives other rewards"
    assert said in output("Seasons", **settings)
    assert said in cli("resume", "run")


def test_a_resume_without_the_history_does_not_pass_for_exact():
    output("Seasons", steps=10)
    state = saved("run")
    state["episode"].pop("history", None)
    torch.save(state, "run/checkpoint.pt")
    assert "Only the interrupted episode was restored" in cli("resume", "run", "--steps", 20)


def test_an_environment_that_drops_the_seed_is_named_and_repeats():
    assert "ignores the seed" in output("DropsSeed", "first")
    output("DropsSeed", "second")
    assert_same_run("first", "second")
    returns = zoo.evaluate("first")
    assert sum(returns) / 2 == pytest.approx(float(rows("first")[-1]["return"]))


def test_an_environment_that_cannot_repeat_is_named_and_the_documented_wrapper_mends_it():
    printed = output("Entropy")
    assert "super().reset(seed=seed)" in printed[: printed.index("step 20")]
    page = (ROOT / "docs" / "environments.md").read_text()
    code = re.search(r'title="seeded.py"\n(.*?)```', page, re.DOTALL)[1]
    Path("seeded.py").write_text(code.replace("their_package:Their-v0", "habit_envs:Entropy-v0"))
    assert "note" not in output("seeded:Seeded-v0", "first").lower()
    output("seeded:Seeded-v0", "second")
    assert_same_run("first", "second")


@pytest.mark.parametrize(
    ("name", "settings", "said"),
    [
        ("OneWorld", {}, "share a world"),
        ("Licensed", {}, "the only licence is in use"),
        ("Licensed", {"single_env": True}, "evaluation uses the training instance"),
    ],
)
def test_one_instance_trains_evaluates_and_resumes_as_two_do(name, settings, said):
    common = {**RESETS, "eval_every": 11}
    printed = output(name, "one", "r3-init", **common, **settings, steps=22)
    assert said in printed[: printed.index("step 11 of")]
    zoo.resume("one", steps=40)
    output("Drift", "two", "r3-init", **common)
    assert_same_run("one", "two")
    assert zoo.evaluate("one") == zoo.evaluate("two")


def test_with_one_instance_an_episode_that_does_not_repeat_ends_and_is_not_repeated():
    assert "does not repeat, so it ends" in output("Entropy", single_env=True, eval_every=7)
    starts = saved("run")["agent"]["buffer"]["observation"][7::7, 0].tolist()
    assert len(set(starts)) == len(starts) == 5


def test_two_runs_in_one_process_do_not_share_a_world():
    config = train_config("sac", "habit_envs:OneWorld-v0", TINY)
    with (
        launch.started(config, Path("first"), Progress(quiet=True)) as job,
        contextlib.closing(job.turns()) as turns,
    ):
        next(turns)
        with pytest.raises(zoo.ZooError, match="another run has it"):
            train("sac", "habit_envs:OneWorld-v0")
    assert rows(train("sac", "habit_envs:OneWorld-v0"))


COUNTING = """
import itertools, gymnasium as gym
from habit_envs import Drift
ENDED = {"episodes": 0}
class Counting(Drift):
    n, ticks = 0, itertools.count()
    def reward(self):
        return super().reward() * (-1) ** (%s)
    def step(self, action):
        %s
        return super().step(action)
gym.register("Counting-v0", Counting, max_episode_steps=5)
"""
COUNTS = {
    "Counting.n": ("Counting.n > 60", "Counting.n += 1"),
    "Counting.ticks": ("next(self.ticks) > 14", "pass"),
    "ENDED": ("ENDED['episodes'] > 9", "ENDED['episodes'] += self.steps % 5 == 4"),
}


def counting(name):
    """The environment, as a new process would import it."""
    Path("counting.py").write_text(COUNTING % COUNTS[name])
    sys.modules.pop("counting", None)
    gym.registry.pop("Counting-v0", None)
    return "counting:Counting-v0"


@pytest.mark.parametrize("name", COUNTS)
def test_spare_instances_do_not_advance_a_count_that_all_share(name):
    assert f"keeps {name} in a global or on its class" in output(counting(name), "probed")
    output(counting(name), "trusted", check_env=False)
    assert_same_run("probed", "trusted")


@pytest.mark.parametrize("stop", [20, 25])
def test_a_resume_with_a_count_on_the_class_is_exact_or_names_it(stop):
    output(counting("Counting.n"), "broken", steps=stop)
    counting("Counting.n")
    printed = cli("resume", "broken", "--steps", 60)
    if stop == 25:  # An unbroken run does not evaluate there.
        assert "bit-exact with an unbroken run, if the environment depends on Counting.n" in printed
    else:
        assert "bit-exact" not in printed
        output(counting("Counting.n"), "whole", steps=60)
        assert_same_run("whole", "broken")
