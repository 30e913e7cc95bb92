"""Sequences of tasks, heavy priming and action repeats."""

import functools
import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    TINY,
    TOY,
    assert_same_run,
    busy,
    cli,
    differing,
    every_agent,
    flags,
    refused,
    rows,
    saved,
    tensors,
    train,
    train_with_crashes,
)
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import Toy

import zoo
from zoo.agents.sac import SAC
from zoo.config.assembly import train_config
from zoo.config.listing import packaged_names
from zoo.envs.sequences import SequenceSettings
from zoo.training.evaluation import make_environment
from zoo.training.pace import Pace

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
TASKS = {"task_steps": 16, "steps": 48, "warmup_steps": 4, "task_observations": "permute"}
HARSH = TASKS | {"task_actions": "permute", "task_keeps_heads": False}
HARSH |= {"task_keeps_temperature": False}


def environment(name=TOY, task=0, **settings):
    env = make_environment(train_config("sac", name, {"task_steps": 20_000}, settings))
    env.enter(task)
    return env


def view(change, task, size=5, seed=0, **settings):
    return SequenceSettings(task_steps=1, task_observations=change, **settings).view(
        seed, task, 0, size
    )


def column(run, table, name):
    return pd.read_csv(Path(run, f"{table}.csv"))[name].tolist()


# The tasks


@given(st.integers(0, 99), st.integers(1, 30), st.integers(1, 9))
def test_a_permutation_moves_each_number_to_one_place_with_a_sign(seed, task, size):
    matrix, offset = view("permute", task, size, seed)
    assert not offset.any() and set(matrix.ravel()) <= {-1, 0, 1}
    assert np.array_equal(matrix @ matrix.T, np.eye(size))


@given(st.integers(1, 30), st.integers(2, 9), st.floats(0.01, 3))
def test_a_drift_turns_one_plane_by_its_angle_from_each_task_to_the_next(task, size, angle):
    before, after = (view("drift", k, size, task_drift=angle)[0] for k in (task, task + 1))
    angles = np.sort(np.angle(np.linalg.eigvals(after @ np.linalg.inv(before))))
    np.testing.assert_allclose(angles, [-angle, *[0] * (size - 2), angle], atol=1e-4)


def test_the_first_task_is_the_environment_and_the_others_follow_the_seed():
    assert view("offset", 0) is None
    first, same, other, later = (
        view("offset", task, 500, seed, task_offset=3)[1]
        for seed, task in [(0, 1), (0, 1), (1, 1), (0, 2)]
    )
    assert np.array_equal(first, same) and (first != other).all() and (first != later).all()
    assert 2.9 < abs(first).max() <= 3


def test_the_agent_sees_changed_observations_and_the_environment_changed_actions():
    bounds = {"env_kwargs": {"low": [0, 0], "high": [2, 2]}}
    env = environment(task=3, task_observations="drift", task_actions="offset", **bounds)
    env.reset(0)
    observation = env.step(np.float32([0, 1]))[0]
    (matrix, _), (_, offset) = env.spaces.of_observations, env.spaces.of_actions
    np.testing.assert_allclose(observation, matrix @ env.env.unwrapped.state, atol=1e-6)
    np.testing.assert_allclose(
        env.env.unwrapped.received[0], np.minimum(2, np.add(offset, [1, 2])), 1e-6
    )


@pytest.mark.parametrize("name", ["Hopper-v5", "walker-run"])
def test_gravity_and_motors_change_the_simulators_forces(name):
    def forces(task):
        env.enter(task)
        env.reset(0)
        body = env.env.unwrapped
        data = getattr(body, "physics", body).data
        data.qpos[1] += 5  # In the air, only gravity moves the centre of mass.
        data.qpos[0] += 5
        env.step(np.full(env.spaces.action_size, 0.1, np.float32))
        return np.abs(data.actuator_force).sum(), np.abs(data.qfrc_bias[:2]).max()

    env = environment(name, task_gravity=[2, 2], task_motors=[0.5, 0.5])
    plain, changed, later, back = map(forces, (0, 1, 2, 0))
    assert np.divide(changed, plain) == pytest.approx([0.5, 2], rel=0.02)
    assert (later, back) == (changed, plain)


def test_less_friction_reaches_the_contacts_with_the_floor():
    env = environment("Ant-v5", 1, task_friction=[0.02, 0.02])
    env.reset(0)
    while not (contacts := env.env.unwrapped.data.contact):
        env.step(np.zeros(8, np.float32))
    assert contacts.friction[:, 0] == pytest.approx(0.02)


@pytest.mark.parametrize(("how", "median"), [("uniform", 1.01), ("log-uniform", 0.2)])
def test_the_factors_distribution(how, median):
    s = SequenceSettings(task_steps=1, task_friction=(0.02, 2), task_factors=how)
    factors = [s.physics(0, task)["friction"] for task in range(1, 2000)]
    assert np.median(factors) == pytest.approx(median, rel=0.15)
    assert min(factors) >= 0.02 and max(factors) <= 2


def test_environments_and_their_arguments_take_turns():
    env = environment("walker-stand", task_envs=["walker-stand", "Walker_Run"])
    speeds = [env.enter(task) or env.env.unwrapped.task._move_speed for task in range(4)]
    assert speeds == [0, 8, 0, 8]
    env = environment("Pendulum-v1", task_env_kwargs=[{"g": 1}, {}, {"g": 3}], env_kwargs={"g": 2})
    assert [env.enter(task) or env.env.unwrapped.g for task in range(4)] == [1, 2, 3, 1]


# The run


def test_a_tasks_return_is_that_of_the_episodes_that_end_in_its_second_half():
    class Counted(gym.Wrapper):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, self.unwrapped.age, *rest

    def make():
        return gym.wrappers.TimeLimit(Counted(Toy()), 3)

    run = train("sac", make, **TASKS | {"steps": 40, "check_env": False})
    # A task's episodes end at its steps 3, 6, 9, 12 and 15. The last three have the steps 7 to 15.
    expected = [sum(range(start + 7, start + 16)) / 3 for start in (0, 16)]
    assert Path(run, "tasks.csv").read_text().startswith("task,return,")
    assert column(run, "tasks", "return") == expected
    assert (
        column(run, "tasks", "updates") == [12, 24]
        and "critic2_srank_layer2" in rows(run, "tasks")[0]
    )


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, [21, 37]),
        ({"task_warmup_steps": 0}, [17, 33]),
        ({"task_keeps_buffer": True}, [17, 33]),
        ({"task_boundaries": "hidden"}, [15, 29, 43]),
    ],
)
def test_a_method_intervenes_before_a_tasks_first_update_or_by_its_period(settings, steps):
    words = flags(**TINY | TASKS | settings, period=10)
    output = cli("train", "r3-init", TOY, *words, "--out", "run")
    assert column("run", "interventions", "step") == steps
    assert all(map(math.isfinite, column("run", "interventions", "return_after")))
    assert f"at steps {'; '.join(map(str, steps))}\n" in output


@pytest.mark.parametrize("what", ["buffer", "temperature", "heads"])
def test_what_a_task_does_not_keep_starts_anew_and_nothing_else(what):
    keeps = {f"task_keeps_{x}": x != what for x in ("buffer", "temperature", "heads")}
    run = train(**TASKS | keeps | {"steps": 16, "task_warmup_steps": 4})
    before = tensors(saved(run)["agent"])
    after = tensors(saved(zoo.resume(run, steps=17))["agent"])
    changed = {x for x in differing(before, after) if not x.startswith(("buffer", "generator"))}
    assert after["buffer/added"] == (1 if what == "buffer" else 17)
    assert (after["log_temperature"] == 0) == (what == "temperature")
    if what == "heads":
        assert all("/2." in name for name in changed) and "actor/network/2.weight" in changed
        assert torch.equal(after["critic/target/2.weight"], after["critic/network/2.weight"])
        assert not after["critic/optimizer/2.weight/square"].any()
    else:
        assert all("temperature" in name for name in changed)


@pytest.mark.parametrize(("at_random", "count"), [(True, 12), (False, 4)])
def test_a_later_warmup_may_follow_the_policy(at_random, count, monkeypatch):
    calls, draw = [], SAC.random_action
    monkeypatch.setattr(SAC, "random_action", lambda agent: calls.append(1) or draw(agent))
    train(**TASKS, task_warmup_random=at_random)
    assert len(calls) == count


def test_evaluation_and_the_loaded_policy_are_on_the_current_task():
    run = train("sac", "Pendulum-v1", **HARSH, task_env_kwargs=[{"g": 1}, {"g": 2}, {"g": 30}])
    logged, env, policy = (
        column(run, "returns", "return")[-1],
        gym.make("Pendulum-v1", g=30),
        zoo.load(run),
    )
    returns = []
    for episode in range(2):
        start = np.random.SeedSequence(0, spawn_key=(5, episode)).generate_state(1)[0]
        observation, total = env.reset(seed=int(start))[0], 0
        for _ in range(200):
            observation, reward, *_ = env.step(policy.act(observation))
            total += reward
        returns.append(total)
    assert zoo.evaluate(run) == pytest.approx(returns) and logged == pytest.approx(np.mean(returns))
    assert policy.spaces.of_observations is not None


@pytest.mark.parametrize("agent", [*every_agent("r3-new"), slow("r3-init+cbp")])
def test_resuming_is_exact_with_each_method(agent, device, monkeypatch):
    start = functools.partial(train, agent, **HARSH, **busy(agent), replay_ratio=1.5, device=device)
    assert_same_run(start(), train_with_crashes(monkeypatch, start))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("habit_envs:Seasons-v0", {"task_observations": "drift", "task_boundaries": "hidden"}),
        slow(TOY, {"task_env_kwargs": [{"ends_at": 3}, {"randomness": "global"}]}),
        slow(TOY, {"single_env": True, "action_repeat": 2, "priming_updates": 9}),
        slow(TOY, {"check_env": False, "task_keeps_buffer": True, "buffer_size": 20}),
        slow("Hopper-v5", {"task_gravity": [0.5, 2], "task_friction": [0.1, 2]}),
        slow(
            "cartpole-swingup",
            {
                "task_envs": ["cartpole-balance", "cartpole-swingup"],
                "action_repeat": 4,
                "eval_every": 99,
                "measured_interventions": 0,
                "eval_episodes": 1,
            },
        ),
    ],
)
def test_resuming_is_exact_with_each_kind_of_change(env, settings, monkeypatch, capsys):
    start = functools.partial(train, "redo", env, **TASKS | settings, **busy("redo"))
    assert_same_run(start(), train_with_crashes(monkeypatch, start))
    assert "bit-exact" not in capsys.readouterr().out


@pytest.mark.parametrize("end", [16, 18])
def test_a_branch_before_the_first_intervention_equals_the_method_from_the_start(end):
    settings = HARSH | {"eval_every": end}
    branch = zoo.train("r3-init", TOY, source=train(**settings | {"steps": end}), steps=48)
    assert_same_run(branch, train("r3-init", **settings))


def test_a_branch_with_another_seed_stays_on_its_sources_tasks():
    source = train(**HARSH | {"steps": 24})
    branch = zoo.train("sac", TOY, source=source, steps=30, seed=5)
    views = [zoo.load(run).spaces.of_observations[0] for run in (source, branch)]
    assert np.array_equal(*views) and len(rows(branch, "tasks")) == 1
    message = refused(
        "train", "sac", TOY, "--from", source, "--steps", 99, "--set", "task_steps=20"
    )
    assert "task_steps cannot change" in message


def test_a_task_that_cannot_be_made_stops_the_run_and_loses_nothing(monkeypatch):
    settings = TASKS | {"task_env_kwargs": [{}, {"ends_at": 3}]}
    whole, make = train(**settings), Toy.__init__

    def failing(env, **arguments):
        assert not (arguments and Path("run/tasks.csv").exists()), "no licence"
        make(env, **arguments)

    with monkeypatch.context() as patch, pytest.raises(zoo.ZooError, match="no licence"):
        patch.setattr(Toy, "__init__", failing)
        train(**settings, out="run")
    assert saved("run")["step"] == 16
    assert_same_run(zoo.resume("run"), whole)


@pytest.mark.slow
def test_a_sweep_reports_each_tasks_return_under_the_sequences_name():
    Path("mine.yaml").write_text("env: permuted-pendulum\nagent: [sac, sr-sac]\nseed: [0, 1]\n")
    short = {"task_steps": 10, "steps": 25, "warmup_steps": 5, "env_kwargs.max_episode_steps": 5}
    cli("sweep", "mine.yaml", *flags(**short, replay_ratio=1))
    curves = pd.read_csv("runs/mine/report/curves.csv")
    [run] = Path("runs/mine").glob("sac_permuted-pendulum_*/seed-1")
    ours = curves[(curves.agent == "sac") & (curves.seed == 1)]
    assert set(curves.env) == {"permuted-pendulum"} and ours.step.tolist() == [10, 20]
    assert ours["return"].tolist() == pytest.approx(column(run, "tasks", "return"))
    assert "unfinished" not in Path("runs/mine/report/report.md").read_text()


@pytest.mark.parametrize(
    "name", [x if "pendulum" in x else slow(x) for x in packaged_names("sequences")]
)
def test_each_packaged_sequence_runs(name):
    config = train_config("r3-init", name)
    repeat, tasks = config.run.action_repeat, bool(config.run.task_steps)
    short = {"steps": 12 * repeat, "warmup_steps": 2 * repeat, "priming_updates": 3}
    short |= {"task_steps": 4 * repeat, "task_warmup_steps": repeat} if tasks else {}
    small = {"hidden_units": 8, "batch_size": 8, "eval_episodes": 1, "measured_interventions": 0}
    run = zoo.train("r3-init", name, **short, **small, env_kwargs={"max_episode_steps": 2})
    assert name in run.name and len(rows(run, "tasks")) == 3 * tasks


def test_a_sequence_gives_every_agent_the_same_networks_and_updates():
    configs = [train_config(x, "drifting-pendulum") for x in ("sac", "sr-sac", "injection-both")]
    assert all((c.learner, c.run) == (configs[0].learner, configs[0].run) for c in configs)
    assert [c.flat()["period"] for c in configs[1:]] == [4_000, 100_000]


@pytest.mark.parametrize(
    ("agent", "env", "settings", "message"),
    [
        ("sac", TOY, {"task_steps": "null"}, "task_observations does nothing without task_steps"),
        ("sac", TOY, {"warmup_steps": 16}, "leaves a task no updates"),
        ("sac", TOY, {"action_repeat": 3}, "task_steps must be a multiple of action_repeat"),
        ("sac", TOY, {"task_actions": "drift"}, "actions are a single number"),
        ("sac", TOY, {"task_gravity": [1, 2]}, "Only a MuJoCo model"),
        ("sac", TOY, {"task_motors": [2, 1]}, "task_motors must be [low, high]"),
        ("sac", TOY, {"task_env_kwargs": [{}, {"colour": 1}]}, "colour"),
        ("sac", TOY, {"task_envs": ["os:Toy-v0"]}, "from the same module"),
        ("sac", TOY, {"priming_updates": 5, "warmup_steps": 0}, "needs warmup_steps"),
        ("sac", "walker-run", {"task_envs": ["walker-rum"]}, "walker-run"),
        ("sac", "walker-run", {"task_envs": ["walker-run", "hopper-hop"]}, "Task 2 (hopper-hop)"),
        ("sac", "permuted-pendlum", {}, "permuted-pendulum"),
        ("sr-sac+redo", TOY, {}, "cannot be combined"),
    ],
)
def test_a_bad_sequence_is_refused(agent, env, settings, message):
    assert message in refused("train", agent, env, *flags(**TINY | TASKS | settings))


def test_a_stored_runs_tasks_cannot_be_edited():
    config = train(**TASKS) / "config.yaml"
    config.write_text(config.read_text().replace("observations: permute", "observations: drift"))
    assert "Change it back" in refused("eval", config.parent)


# The pace


@given(
    *(st.integers(1, 4), st.sampled_from([0.25, 1, 2.5]), st.integers(1, 5)),
    *(st.integers(0, 5), st.integers(6, 12), st.integers(0, 9)),
)
def test_the_pace_equals_a_plain_count(repeat, ratio, warmup, pause, length, priming):
    pace = Pace(warmup * repeat, 0, ratio, repeat, priming, length * repeat, pause * repeat)
    credit = 0
    for action in range(1, 50):
        task, into = divmod(action - 1, length)
        before = int(credit)
        credit += ratio * (into >= (pause if task else warmup)) + priming * (action == warmup)
        assert pace.updates_by(action * repeat) == int(credit)
        assert {pace.step_of(n + 1) for n in range(before, int(credit))} <= {action * repeat}


def test_priming_makes_its_updates_on_the_warmups_transitions():
    run = train("sr-sac", priming_updates=50, period=45, steps=20, eval_every=10)
    assert column(run, "returns", "updates") == [50, 60]
    assert column(run, "interventions", "step") == [10]


def test_a_repeated_action_sums_its_rewards_and_steps_count_frames():
    run = train("sac", "Pendulum-v1", action_repeat=3, steps=210, warmup_steps=9, eval_every=100)
    buffer, env = saved(run)["agent"]["buffer"], gym.make("Pendulum-v1")
    env.reset(seed=0)
    for index, frames in enumerate([3] * 66 + [2]):
        steps = [env.step(2 * buffer["action"][index].numpy()) for _ in range(frames)]
        assert buffer["reward"][index].item() == pytest.approx(sum(x[1] for x in steps), 1e-3)
        np.testing.assert_allclose(buffer["next_observation"][index], steps[-1][0], atol=1e-3)
    assert steps[-1][3] and buffer["added"] == 70
    assert column(run, "returns", "step") == [102, 201, 210]
    assert column(run, "returns", "updates") == [31, 64, 67]


@pytest.mark.parametrize(("field", "period"), [("size: int = 1", 4_000), ("period: int = 7", 7)])
def test_a_users_method_has_the_sequences_period_unless_it_names_its_own(field, period):
    Path("mine.py").write_text(
        "from dataclasses import dataclass\nfrom zoo.agents.method import Periodic\n"
        "class Mine(Periodic):\n    @dataclass(frozen=True, kw_only=True)\n"
        f"    class Settings(Periodic.Settings):\n        {field}\n"
        "    def reset(self, part): pass\n"
    )
    assert f"period: {period} " in cli("config", "mine.py", "drifting-pendulum")
