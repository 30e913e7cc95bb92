"""Success rates and times, the best policy, ONNX files, and the Python calls of a notebook."""

import json
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import (
    TINY,
    TOY,
    assert_same_run,
    busy,
    cli,
    curves,
    every_agent,
    refused,
    rows,
    saved,
    train,
)

import zoo
from zoo.agents import BASELINES
from zoo.agents.sac import SAC

NARROW = {"actor_units": 12, "bins": 11}
ALONE = """
import json, sys
sys.modules.update(torch=None, zoo=None)
import numpy, onnxruntime
given = {"observation": numpy.float32(json.load(sys.stdin))}
print(onnxruntime.InferenceSession("policy.onnx").run(["action"], given)[0].tolist())
"""


class Judged(gym.Wrapper):
    """An episode succeeds if it ends on the right."""

    def __init__(self, key):
        super().__init__(gym.make(TOY))
        self.key = key

    def step(self, action):
        observation, *rest, _ = self.env.step(action)
        return observation, *rest, {self.key: np.float32(observation[1] > 0)}


def counted(run, env, episodes):
    """By a plain loop, from the starts that docs/runs.md gives."""
    policy, found = zoo.load(run), []
    for episode in range(episodes):
        seed = np.random.SeedSequence(0, spawn_key=(5, episode)).generate_state(1)[0]
        (observation, info), ended = env.reset(seed=int(seed)), [False]
        while not any(ended):
            observation, _, *ended, info = env.step(policy.act(observation))
        found.append(bool(info.get("success", info.get("is_success"))))
    return np.mean(found)


@pytest.mark.parametrize("key", ["success", "is_success"])
def test_the_success_rate_is_that_of_a_plain_loop(key):
    run = train(env=lambda: Judged(key), eval_episodes=12)
    rate = counted(run, Judged(key), 12)
    assert 0 < rate < 1 and float(rows(run)[-1]["success"]) == pytest.approx(rate)
    assert curves(run)["eval/success"][-1] == pytest.approx((40, rate))
    assert len(curves(run)["train/success"]) == 5
    assert f"| {rate:.2f} |" in zoo.report(run, out="report").read_text()
    assert Path("report/success.png").exists()


def test_a_sequence_has_the_success_rate_of_each_task():
    run = train(env=lambda: Judged("success"), task_steps=40, steps=80)
    late = [x for step, x in curves(run)["train/success"] if step > 60]
    assert float(rows(run, "tasks")[1]["success"]) == pytest.approx(np.mean(late))


@pytest.mark.slow
def test_the_success_rate_on_highway_envs_parking():
    pytest.importorskip("highway_env")
    easy = {"config": {"success_goal_reward": 0.45, "duration": 4}}
    run = train(env="highway_env:parking-v0", env_kwargs=easy, eval_episodes=12, eval_every=40)
    rate = counted(run, gym.make("parking-v0", **easy), 12)
    assert 0 < rate < 1 and float(rows(run)[-1]["success"]) == pytest.approx(rate)
    assert json.loads(cli("eval", run, "--json"))["success"] == pytest.approx(rate)
    assert f"success {rate:.0%}" in cli("eval", run)


def test_seconds_leave_out_the_pause_before_a_resume(monkeypatch):
    run, clock = train(), time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 1e6)
    seconds = [float(row["seconds"]) for row in rows(zoo.resume(run, steps=80), without="")]
    assert len(seconds) == 4 and seconds[0] > 0 and seconds == sorted(seconds) and seconds[-1] < 1e6
    assert "success" not in rows(run)[0]


class Counting(SAC):
    def metrics(self):
        return super().metrics() | {"stored": self.stored}


def test_a_users_own_figure_reaches_the_table_and_a_report():
    run = train(Counting)
    assert [row["stored"] for row in rows(run)] == ["20", "40"]
    zoo.report(run, out="report", measure="stored")
    assert pd.read_csv("report/curves.csv")["stored"].tolist() == [20, 40]


def test_the_best_policy_is_that_of_the_best_evaluation_and_plays_other_episodes():
    run = train(steps=100, eval_every=10, learning_rate=0.05, snapshot_every=10)
    best = max(rows(run), key=lambda row: float(row["return"]))
    assert int(best["step"]) < 100 and zoo.load(run, best=True).step == int(best["step"])
    [snapshot] = run.glob(f"snapshots/*0{best['step']}.pt")
    four = zoo.evaluate(snapshot, episodes=4)
    assert np.mean(four[:2]) == pytest.approx(float(best["return"]))
    assert json.loads(cli("eval", run, "--best", "--json"))["returns"] == four[2:] != four[:2]
    (run / "best.pt").unlink()
    assert "has no best.pt" in refused("eval", run, "--best")


def test_a_branch_of_a_snapshot_with_its_buffer_ends_as_a_whole_run():
    source = train(snapshot_every=20, snapshot_buffer=True)
    settings = {"period": 15, "threshold": 0.5, "snapshot_every": 0}
    branch = zoo.train("redo", TOY, source=source / "snapshots/step-000000020.pt", **settings)
    assert_same_run(branch, train("redo", **settings))


def test_a_callback_stops_a_run_that_then_resumes_exactly():
    seen = []
    run = train(steps=60, callback=lambda row: seen.append(row) or row["step"] >= 40)
    assert [row["step"] for row in seen] == [20, 40] and saved(run)["step"] == 40
    assert seen[-1]["return"] == float(rows(run)[-1]["return"])
    assert_same_run(zoo.resume(run), train(steps=60))


def test_several_seeds_of_a_class_run_here_and_come_back_as_a_table():
    out = train(Counting, seed=[3, 4])
    assert_same_run(out / "seed-4", train(Counting, seed=4))
    table = zoo.curves(out)
    assert table[["seed", "step", "stored"]].astype(int).to_numpy().tolist() == [
        [seed, step, step] for seed in (3, 4) for step in (20, 40)
    ]


@pytest.mark.slow
def test_a_script_with_no_main_guard_trains_several_seeds_once():
    call = f"zoo.train('sac', '{TOY}', seed=[0, 1], out='out', quiet=True, **{TINY})"
    Path("script.py").write_text(f"import zoo\nprint('started')\nprint({call})")
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "started\nout\n"
    assert len(rows("out/seed-1")) == 2


def test_act_and_values_take_batches():
    bounds = {"low": [-2, 0], "high": [2, 5]}
    policy = zoo.load(train(env_kwargs=bounds, task_steps=20, task_actions="permute"))
    batch = np.random.default_rng(0).normal(size=(4, 3))
    actions = np.stack([policy.act(x) for x in batch])
    for given in (batch, batch.tolist(), batch[:1]):
        np.testing.assert_allclose(policy.act(given), actions[: len(given)], atol=1e-5)
    inputs = np.hstack([batch, policy.agent.act(batch, True)])
    expected = policy.agent.critic.network(torch.tensor(inputs).float())[..., 0].T.detach()
    for found in (policy.values(batch), policy.values(batch, actions)):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(policy.values(batch[0]), expected[0], atol=1e-4)
    with pytest.raises(zoo.ZooError, match="does not fit"):
        policy.act(np.zeros((4, 2)))


def test_act_takes_a_vector_environments_dictionary_or_a_list_of_them():
    def keyed():
        space = gym.spaces.Dict(a=gym.spaces.Discrete(2), b=gym.spaces.Box(-99, 99, (3,), float))
        return gym.wrappers.TransformObservation(gym.make(TOY), lambda x: {"a": 1, "b": +x}, space)

    policy, b = zoo.load(train(env=keyed)), np.eye(3)
    each = [{"a": a, "b": row} for a, row in zip((0, 1, 1), b, strict=True)]
    for given in (each, {"a": np.array([0, 1, 1]), "b": b}):
        np.testing.assert_allclose(policy.act(given), [*map(policy.act, each)], atol=1e-5)


def assert_same_policy(run, *flags, best=False):
    cli("export", run, "-o", "policy.onnx", *flags)
    policy = zoo.load(run, best=best)
    batch = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    session = onnxruntime.InferenceSession("policy.onnx")
    for count in (1, 5):
        [found] = session.run(["action"], {"observation": batch[:count]})
        np.testing.assert_allclose(found, [policy.act(x) for x in batch[:count]], atol=2e-5)
    alone = subprocess.check_output(
        [sys.executable, "-c", ALONE], input=str(batch.tolist()), text=True
    )
    assert json.loads(alone) == found.tolist()


def test_an_onnx_file_holds_the_normalisation_the_task_and_the_bounds_and_needs_no_torch():
    tasks = {"task_steps": 20, "task_observations": "permute", "task_actions": "offset"}
    bounds = {"env_kwargs": {"low": [-2, 0], "high": [2, 5]}}
    run = train("simba", **NARROW, **tasks, **bounds, precision="bfloat16")
    assert_same_policy(run, "--best", best=True)
    assert b"agents/nets" not in Path("policy.onnx").read_bytes()
    assert "--force" in refused("export", run, "-o", "policy.onnx")
    assert ".onnx" in refused("export", run, "-o", "policy.py")


@pytest.mark.slow
@pytest.mark.parametrize("agent", [*every_agent(), *BASELINES])
def test_each_agents_onnx_file_is_its_policy(agent):
    assert_same_policy(train(agent, **NARROW, **busy(agent)))


@pytest.mark.slow
def test_an_act_that_the_network_does_not_show_is_refused():
    Path("halved.py").write_text(
        "from zoo.agents.sac import SAC\nclass Halved(SAC):\n"
        "    def act(self, *given, **more):\n        return super().act(*given, **more) / 2\n"
    )
    assert "does more than" in refused("export", train("halved.py"), "-o", "policy.onnx")


@pytest.mark.parametrize(
    ("module", "words"),
    [
        ("onnxscript", ["export", "run", "-o", "policy.onnx"]),
        ("optuna", ["tune", "comparison", "--trials", 1]),
        ("wandb", ["train", "sac", TOY, "--set", "wandb=mine"]),
    ],
)
def test_a_missing_extra_gives_its_install_command(module, words, monkeypatch):
    train(out="run")
    monkeypatch.setitem(sys.modules, module, None)
    assert 'pip install -e ".[' in refused(*words)
