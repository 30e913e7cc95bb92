"""Users' environments, and the real simulators."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import torch
import toy_envs
from gymnasium import spaces
from helpers import TINY, TOY, assert_same_run, cli, flags, process, refused, rows, saved, train

import zoo
from zoo.envs import registry

NO_OPENGL = {**os.environ, "MUJOCO_GL": "disable"}
SHORT = {**TINY, "steps": 14, "eval_episodes": 1}


def buffer_of(run):
    return saved(run)["agent"]["buffer"]


@pytest.mark.parametrize(("ends_at", "length"), [(None, 7), (4, 4)])
def test_transitions_are_copies_with_the_final_observation_and_only_true_terminations(
    ends_at, length
):
    buffer = buffer_of(train(env_kwargs={"ends_at": ends_at}))
    clock = [step % length for step in range(40)]
    assert buffer["observation"][:, 0].tolist() == clock
    assert buffer["next_observation"][:, 0].tolist() == [time + 1 for time in clock]
    assert buffer["terminated"][:, 0].tolist() == [time + 1 == ends_at for time in clock]


def test_the_end_of_a_control_episode_is_no_termination():
    kwargs = {"task_kwargs": {"time_limit": 0.1}}
    buffer = buffer_of(train("sac", "walker-run", env_kwargs=kwargs))
    restarts = (buffer["observation"][1:] != buffer["next_observation"][:-1]).any(1)
    assert restarts.sum() == 9 and not buffer["terminated"].any()


@pytest.mark.parametrize(
    ("low", "high"), [(0, 1), ([-2, 0], [5, 0.1]), ([[-1, 0, 1]] * 2, [[0, 0, 9]] * 2)]
)
def test_the_environment_gets_its_own_range_shape_and_type(low, high):
    made = []

    def factory():
        made.append(gym.wrappers.TimeLimit(toy_envs.Toy(low, high), 7))
        return made[-1]

    run = train("sac", factory)
    received, actions = np.array(made[1].unwrapped.received), buffer_of(run)["action"].numpy()
    assert received.dtype == np.float32 and -1 <= actions.min() < -0.5 < 0.5 < actions.max() <= 1
    expected = low + (actions.reshape(received.shape) + 1) / 2 * np.subtract(high, low)
    np.testing.assert_allclose(received, expected, atol=1e-6)
    assert made[0].action_space.contains(zoo.load(run).act(np.zeros(3)))


@pytest.mark.parametrize(
    ("env", "extra"), [(TOY, ["--set", "env_kwargs.high=.inf"]), ("lqr-lqr_2_1", [])]
)
def test_unbounded_actions_need_bounds(env, extra):
    words = "train", "sac", env, *flags(**SHORT, eval_max_steps=5), *extra
    assert "action_bounds" in refused(*words)
    cli(*words, "--set", "action_bounds=[-3, 3]", "--out", "run")
    assert set(zoo.load("run").spaces.high) == {3}
    assert zoo.evaluate("run") == [float(rows("run")[-1]["return"])]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPole-v1", "Box"),
        ("toy_envs:Pixels-v0", "image"),
        ("toy_envs:Toi-v0", "Toy"),
        ("no_such_module:Toy-v0", "no_such_module"),
    ],
)
def test_unusable_environments_are_refused(env, message):
    assert message in refused("train", "sac", env)
    assert message in refused("train", "sac", env, "--seed", "0", "--seed", "1")


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda: gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1")), "running statistics"),
        (lambda shared=toy_envs.Toy(): shared, "new environment"),  # noqa: B008
        (lambda: gym.make_vec("Pendulum-v1", 2), "single"),
        (lambda: toy_envs.Observing(spaces.Text(4)), "fixed size"),
        (toy_envs.Toy(), "function"),
    ],
)
def test_unusable_factories_are_refused(factory, message):
    with pytest.raises(zoo.ZooError, match=message):
        train("sac", factory)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 1, (), np.float64),
        spaces.Box(0, 9, (2, 2), np.int64),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3]),
        spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-1, 1, (2,))]),
        spaces.Dict(a=spaces.Dict(x=spaces.Discrete(2)), b=spaces.Box(-1, 1, (2,), np.float64)),
    ],
    ids=str,
)
def test_observations_are_flattened_as_gymnasium_does(space):
    run = train("sac", lambda: gym.wrappers.TimeLimit(toy_envs.Observing(space), 7))
    policy, observation = zoo.load(run), space.sample()
    if isinstance(observation, dict):
        observation = dict(reversed(observation.items()))
    flat = policy.spaces.flatten(observation)
    assert flat.dtype == np.float32 and policy.act(observation).shape == (1,)
    np.testing.assert_allclose(flat, spaces.flatten(space, observation), rtol=1e-6)


def test_an_observation_of_the_wrong_size_is_named():
    with pytest.raises(zoo.ZooError, match="2 numbers instead of 3"):
        zoo.load(train()).act([0, 0])


def test_without_a_time_limit_evaluation_ends_at_a_stated_cap():
    settings = flags(**TINY, eval_max_steps=9)
    assert "ends after 9 steps" in cli(
        "train", "sac", "toy_envs:Endless-v0", *settings, "--out", "run"
    )
    env = toy_envs.Toy()
    zoo.evaluate("run", episodes=2, env=lambda: env)
    assert env.age == 18


@pytest.mark.parametrize("fault", ["observation", "reward", "physics", "loss"])
def test_a_fault_stops_the_run_names_the_step_and_keeps_the_checkpoint(fault):
    settings = {"eval_every": 99, "checkpoint_minutes": 1e-9, "batch_size": 300}
    with pytest.raises(zoo.ZooError, match="Stopped at step 25 of 40"):
        train(env_kwargs={"fault": fault}, out="run", **settings)
    assert saved("run")["step"] == 24
    assert np.isfinite(zoo.evaluate("run")).all()


@pytest.mark.slow
def test_an_environment_from_the_users_own_envs_folder():
    Path("envs").mkdir()
    source = "gymnasium.register('Robot-v0', toy_envs.Toy, max_episode_steps=5)"
    Path("envs/robot.py").write_text(f"import gymnasium, toy_envs\n{source}")
    script = Path(sys.executable).with_name("zoo")
    for words in (
        [
            "train",
            "sac",
            "envs.robot:Robot-v0",
            *flags(**TINY, env_kwargs="{high: 4}"),
            "--out",
            "run",
        ],
        ["resume", "run", "--steps", "50"],
        ["eval", "run", "--json"],
    ):
        output = subprocess.check_output([script, *words], text=True)
    assert json.loads(output)["mean"] == float(rows("run")[-1]["return"])
    assert zoo.load("run").spaces.high == [4]


def test_a_factory_gets_its_tasks_settings_and_is_asked_for_again():
    def factory():
        return gym.wrappers.RecordEpisodeStatistics(gym.make("Pendulum-v1"))

    run = zoo.train("sac", factory, steps=3, eval_episodes=1)
    assert "warmup_steps: 1000\n" in (run / "config.yaml").read_text()
    assert "env=factory" in refused("eval", run)
    zoo.resume(run, steps=5, env=factory)
    assert zoo.evaluate(run, env=factory) == [float(rows(run)[-1]["return"])]


def test_an_environment_on_the_global_generator_repeats_whatever_the_evaluations():
    runs = [train(env_kwargs={"randomness": "global"}, eval_every=every) for every in (3, 20)]
    assert rows(runs[0])[-1] == rows(runs[1])[-1]


def test_an_environment_that_is_drawn_as_it_is_made_is_the_same_each_time():
    def factory():
        shift = np.random.rand() + torch.rand(()).item()
        return gym.wrappers.TransformReward(gym.make("Toy-v0"), lambda reward: reward + shift)

    first, second = train("sac", factory), train("sac", factory)
    assert_same_run(first, second)
    assert np.mean(zoo.evaluate(first, env=factory)) == float(rows(first)[-1]["return"])


@pytest.mark.parametrize("name", ["hopper_stand", "Hopper-Stand", "dm_control/hopper-stand-v0"])
def test_other_spellings_are_the_same_task(name):
    assert cli("config", "sac", name) == cli("config", "sac", "hopper-stand")


@pytest.mark.slow
def test_a_machine_without_a_display_trains_and_evaluates_quietly():
    bare = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "MUJOCO_GL")}
    trained = process("train", "sac", "hopper-stand", *flags(**SHORT), "--out", "run", env=bare)
    evaluated = process("eval", "run", "--json", env=bare)
    assert (trained.returncode, trained.stderr, evaluated.stderr) == (0, "", "")
    assert set(json.loads(evaluated.stdout)) == {"mean", "std", "returns", "step"}
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", trained.stdout)
    for words in (["eval", "run", "--video", "a.mp4"], ["train", "sac", "quadruped-escape"]):
        result = process(*words, env=NO_OPENGL)
        assert result.returncode == 1 and "libosmesa6" in result.stderr
        assert "Traceback" not in result.stderr
    assert os.listdir() == ["run"]


def test_deprecation_warnings_of_dm_control_are_dropped():
    code = """
import warnings, zoo.envs.opengl
warnings.simplefilter("always")
zoo.envs.opengl.import_simulators()
for module in ("dm_control.mujoco.index", "mine"):
    warnings.warn_explicit(f"from {module}", DeprecationWarning, "file", 1, module=module)
"""
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "from mine" in shown and "from dm_control" not in shown


def skip_without_opengl(result):
    if "libosmesa6" in result.stderr and not os.environ.get("CI"):
        pytest.skip("needs OSMesa or EGL")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("env", "kwargs", "seconds", "video"),
    [
        ("walker-run", {"task_kwargs": {"time_limit": 0.5}}, 0.5, "a b.mp4"),
        ("cheetah-run", {"task_kwargs": {"time_limit": 0.8}}, 0.8, "a.gif"),
        pytest.param(
            "HalfCheetah-v5", {"max_episode_steps": 20}, 1, "a.mp4", marks=pytest.mark.slow
        ),
        pytest.param("Pendulum-v1", {"max_episode_steps": 20}, 1, "a.gif", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_video_plays_at_the_simulators_speed(env, kwargs, seconds, video):
    run = train("sac", env, **SHORT, env_kwargs=kwargs)
    skip_without_opengl(result := process("eval", run, "--video", video, "--json"))
    assert json.loads(result.stdout)["mean"] == float(rows(run)[-1]["return"])
    reader = imageio_ffmpeg.read_frames(video)
    assert next(reader)["duration"] == pytest.approx(seconds, abs=0.045)
    frames = list(reader)
    assert frames[0] != frames[-1] and len(set(frames[0])) > 20


@pytest.mark.slow
def test_quadruped_escape_trains_with_opengl():
    kwargs = "{task_kwargs: {time_limit: 0.2}}"
    words = "train", "sac", "quadruped-escape", *flags(**SHORT, env_kwargs=kwargs), "--out", "run"
    skip_without_opengl(process(*words))
    assert json.loads(process("eval", "run", "--json").stdout)["mean"] == float(
        rows("run")[-1]["return"]
    )


def real_environments():
    names = [name for name in registry.control_tasks() if name != "quadruped-escape"]
    assert len(names) == 50
    for name, spec in gym.registry.items():
        if re.match(r"gymnasium.envs.(classic_control|mujoco)", str(spec.entry_point)):
            names.append(name)
    quick = "walker-run", "finger-turn_hard", "Hopper-v5", "Pendulum-v1"
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize("env", real_environments())
def test_every_simulator_trains_resumes_in_mid_episode_and_evaluates(env):
    reasons = {"Box": "CartPole-v0 CartPole-v1 MountainCar-v0 Acrobot-v1", "mujoco<3": "Pusher-v4"}
    for message, names in reasons.items():
        if env in names.split():
            assert message in refused("train", "sac", env)
            return
    settings = {"env_kwargs": {"max_episode_steps": 8}, "steps": 20, "eval_every": 10}
    settings |= {"action_bounds": [-1, 1]} if env.startswith("lqr") else {}
    whole, broken = train("sac", env, **settings), train("sac", env, **{**settings, "steps": 10})
    assert_same_run(whole, zoo.resume(broken, steps=20))
    assert np.mean(zoo.evaluate(whole)) == pytest.approx(float(rows(whole)[-1]["return"]))


def test_a_time_limit_wrapped_by_hand_holds_beyond_the_cap(capsys):
    made = []

    def factory():
        made.append(toy_envs.Toy())
        return gym.wrappers.ClipReward(gym.wrappers.TimeLimit(made[-1], 12), -9, 9)

    run = train("sac", factory, eval_max_steps=5)
    assert "no time limit" not in capsys.readouterr().out
    zoo.evaluate(run, episodes=1, env=factory)
    assert made[-1].age == 12
