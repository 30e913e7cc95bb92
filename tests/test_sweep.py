"""Experiments, from their name to their figures, here and on real one-node clusters."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import (
    ROOT,
    TINY,
    TOY,
    ZOO,
    assert_same_run,
    cli,
    files,
    flags,
    images,
    process,
    refused,
    rows,
    saved,
    train,
)

import zoo
from zoo.config import yamlfile
from zoo.config.assembly import train_config
from zoo.config.listing import packaged_names
from zoo.reports.groups import pooled
from zoo.reports.runs import read_run
from zoo.sweeps import experiment
from zoo.sweeps.orders import Order
from zoo.sweeps.worker import take_turns
from zoo.training.signals import Signals

SIZES = {  # runs, and their updates
    "injection": (12, 12 * 90_000 * 16),
    "comparison": (60, 30 * 90_000 * (32 + 128)),
    "r3-period": (9, 9 * 90_000 * 128),
    "r3-reference": (9, 9 * 90_000 * 128),
    "continual-mnist": (15, 15 * 40 * 40 * 938),
    "gradient-flow": (1, 40 * 40 * 938),
    "redo-scores": (3, 3 * 90_000 * 128),
    "adalin-supervised": (30, 6 * (400 * 625 + 2 * 50 * 400 * 75 + 2000 * 313 + 400 * 157)),
    "adalin-mujoco": (54, 18 * 990_000 * (1 + 2 + 4)),
    "adalin-ablation": (45, 45 * 50 * 400 * 75),
    "comparison-reduced": (48, 48 * 7_800 * 16),
    "r3-period-reduced": (32, 32 * 7_800 * 16),
    "r3-auto-reduced": (40, 40 * 7_800 * 16),
    "r3-reference-reduced": (40, 40 * 7_800 * 16),
    "injection-reduced": (32, 32 * 7_800 * 16),
    "redo-scores-reduced": (8, 8 * 7_800 * 16),
    "adalin-mujoco-reduced": (32, 16 * 7_800 * (2 + 16)),
    "walker-reduced": (9, 9 * 30_000 * 8),
    "continual-mnist-reduced": (30, 30 * 40 * 5 * 32),
    "random-label-reduced": (75, 75 * 20 * 100 * 38),
    "permuted-reduced": (30, 30 * 100 * 500),
    "bench-anchors": (70, 10 * (2 * (216_000 + 202_500 + 229_400) + 118_000)),
    "bench-search": (240, 60 * (216_000 + 202_500 + 229_400 + 118_000)),
}


def write(path="mine.yaml", **grid):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(yamlfile.dump({**TINY, "agent": "sac", "env": TOY, **grid}))
    return path


def folders(out):
    return sorted(path.parent for path in Path(out).glob("*/*/config.yaml"))


@pytest.mark.parametrize("name", packaged_names("experiments"))
def test_a_dry_run_lists_and_counts_the_papers_experiments(name):
    *lines, total = cli("sweep", name, "--dry-run").splitlines()
    runs, updates = SIZES[name]
    assert len(lines) == runs and total.startswith(f"{runs} runs with {updates:,} updates")
    assert not files()


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in packaged_names("experiments") if x != "bench-search"])
def test_every_experiment_goes_from_sweep_to_figure(name):
    plan = experiment.load(name, {})
    first = next(iter(plan.runs.values()))
    small = {"hidden_units": 8, "batch_size": 8, "seed": 0}
    if first.supervised:
        small |= {"tasks": 3, "epochs": 2, "data": images(), "classes_per_task": 2}
    else:
        small |= {"steps": 12, "warmup_steps": 10, "eval_every": 4, "eval_episodes": 1}
        small |= {"env_kwargs.max_episode_steps": 5}
    if name == "bench-anchors":
        small |= {"task_steps": 12, "task_warmup_steps": 2}
    if any("period" in config.flat() for config in plan.runs.values()):
        small["period"] = {"r3-period": [20, 50, 100], "r3-period-reduced": [20, 50]}.get(name, 20)
    result = process("sweep", name, *flags(**small))
    assert (result.returncode, result.stderr) == (0, "")
    report = Path("runs", name, "report")
    assert len(folders(report.parent)) == len({path.parent for path in plan.runs})
    figure = "supervised-online_accuracy" if first.supervised else "returns"
    assert (report / f"{figure}.pdf").exists() and f"{figure}.png" in (
        report / "report.md"
    ).read_text()
    assert bool(list(report.rglob("scores.png"))) == plan.inspect


def test_a_setting_applies_to_the_agents_that_have_it_and_variants_override():
    variants = [{"beta": [0.1, 2]}, {"agent": "redo", "action_bounds": [-1, 0]}]
    plan = experiment.load(
        write(agent=["sac", "r3-new"], seed=[0, 1], variants=variants), {"seed": 7}
    )
    found = [
        (c.agent, c.flat().get("beta"), c.run.action_bounds, c.run.seed) for c in plan.runs.values()
    ]
    assert found == [
        ("sac", None, None, 7),
        ("r3-new", 0.1, None, 7),
        ("r3-new", 2, None, 7),
        ("redo", None, (-1, 0), 7),
    ]


@pytest.mark.parametrize(
    ("grid", "words", "message"),
    [
        ({"seeds": [0, 1]}, [], "Did you mean seed"),
        ({}, ["--set", "beta=1"], "beta"),
        ({"seed": []}, [], "empty list"),
        ({"discount": [0.9, 2]}, [], "discount cannot be 2"),
        ({"env": None}, [], "needs an agent and an env"),
        ({"env": [TOY, "CartPole-v1"]}, [], "Box"),
        ({"variants": {"beta": 1}}, [], "variants must be a list"),
        ({}, ["--option", "time=5"], "--on slurm"),
    ],
)
def test_a_bad_experiment_is_refused(grid, words, message):
    assert message in refused("sweep", write(**grid), *words)


def test_a_sweep_cut_down_to_agents_without_one_of_the_files_settings_runs():
    file = write(agent=["sac", "r3-init"], beta=[1, 10])
    whole = experiment.load(file, {}).runs
    part = experiment.load(file, {"agent": "sac"}).runs
    assert len(part) == 1 and set(part) < set(whole)
    assert len(experiment.load("continual-mnist-reduced", {"method": "r3-auto"}).runs) == 5
    with pytest.raises(zoo.ZooError, match="beta"):  # Asked for now, it would do nothing.
        experiment.load(file, {"agent": "sac", "beta": 1})
    with pytest.raises(zoo.ZooError, match="betta"):
        experiment.load(write(agent=["sac", "r3-init"], betta=1), {"agent": "sac"})


def test_a_misspelt_experiment_is_refused():
    assert "comparison" in refused("sweep", "comparision")


def test_an_agent_file_is_found_beside_the_experiment_and_an_edit_gives_new_runs():
    file = write("study/mine.yaml", agent="own.py")
    cli("export", "sac", "-o", "study/own.py")
    before = experiment.load(file, {}).runs
    Path("study/own.py").write_text(Path("study/own.py").read_text() + "EDITED = 1\n")
    assert not set(before) & set(experiment.load(file, {}).runs)


def test_runs_follow_the_datas_content_and_a_changed_run_is_not_taken_for_done():
    Path("mine.yaml").write_text(
        f"method: none\nbenchmark: permuted-mnist\ntasks: 2\ndata: {images()}"
    )
    (path,) = experiment.load("mine.yaml", {}).runs
    assert "1 runs with 16 updates" in cli("sweep", "mine.yaml", "--dry-run")
    assert (
        path in experiment.load("mine.yaml", {"data": shutil.copy("images.npz", "copy.npz")}).runs
    )
    zoo.train_continual("none", "permuted-mnist", data="copy.npz", tasks=3, out="runs/mine" / path)
    assert "now has tasks: 3" in refused("sweep", "mine.yaml")
    images(seed=1)
    assert path not in experiment.load("mine.yaml", {}).runs


def test_a_sweep_survives_failures_then_resumes_and_skips_and_never_mixes():
    file = write(seed=[0, 1], env_kwargs=[{}, {"fault": "reward"}], checkpoint_minutes=1e-4)
    killing = {**os.environ, "TOY_COMMAND": "kill -9 {pid}"}
    result = process("sweep", file, "--out", "out", env=killing)
    assert result.returncode == 1 and "2 of 4 runs failed" in result.stderr
    assert (
        "its process died" in result.stdout
        and "2 unfinished" in Path("out/report/report.md").read_text()
    )
    good = [path for path in folders("out") if str(path) not in result.stderr]
    for seed, path in enumerate(good):
        assert_same_run(path, train(seed=seed))
    states = [
        line.split()[0] for line in cli("sweep", file, "--out", "out", "--dry-run").splitlines()
    ]
    assert sorted(states[:4]) == ["finished", "finished", "resume", "resume"]
    stamps = [(path / "checkpoint.pt").stat().st_mtime_ns for path in good]
    assert "2 are finished" in cli("sweep", file, "--out", "out", "--set", "env_kwargs={}")
    assert stamps == [(path / "checkpoint.pt").stat().st_mtime_ns for path in good]
    assert "0 are finished" in cli(
        "sweep", file, "--out", "out", "--set", "discount=0.9", "--dry-run"
    )


@pytest.mark.slow
def test_a_stopped_sweep_goes_on():
    file = write(seed=[0, 1, 2])
    stopping = {**os.environ, "TOY_COMMAND": "kill -INT 0; sleep 0.3"}
    result = process("sweep", file, env=stopping, start_new_session=True)
    assert (result.returncode, result.stderr) == (130, "") and "same command" in result.stdout
    assert "Resuming at" in process("sweep", file).stdout
    for seed, path in enumerate(folders("runs/mine")):
        assert_same_run(path, train(seed=seed))
    assert seed == 2


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_runs_that_take_turns_in_one_process_equal_single_runs(compiled, device):
    """This is how runs share a GPU."""
    settings = {"device": device, "compile": compiled, "period": 7}
    settings["env_kwargs"] = {"randomness": "global"}
    runs = [("r3-new", 0), ("r3-new", 1), ("injection-critic", 2)]
    configs = [train_config(agent, TOY, TINY, settings, {"seed": seed}) for agent, seed in runs]
    orders = [Order(c.flat(), Path(f"run{c.run.seed}"), "label") for c in configs]
    assert set(dict(take_turns(orders, Signals())).values()) == {None}
    for agent, seed in runs:
        assert_same_run(f"run{seed}", train(agent, seed=seed, **settings))


def beside_cluster(kind, command, *words):
    needs = {"ray": ["ray"], "slurm": ["submitit"]}[kind]
    programs = ["unshare", "ip", *["slurmctld", "munged"] * (kind == "slurm")]
    if not all(map(importlib.util.find_spec, needs)) or not all(map(shutil.which, programs)):
        pytest.skip(f"needs {', '.join(needs + programs)}")
    if kind == "slurm" and os.geteuid():
        pytest.skip("Slurm's daemons need root")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return subprocess.run(
        [ROOT / "scripts" / f"with-{kind}", *words],
        env={**os.environ, "TOY_COMMAND": command, "PATH": path},
        capture_output=True,
        text=True,
        timeout=400,
    )


def on_cluster(kind, command):
    settings = {"agent": "r3-new", "period": 7, "threads": 1}
    # After a warning, the run must save by itself.
    file = write(seed=[0, 1], checkpoint_minutes=1e-4 if "kill" in command else 5, **settings)
    result = beside_cluster(kind, command, *ZOO, "sweep", file, "--on", kind)
    assert result.returncode == 0 and Path("struck").exists(), result.stdout + result.stderr
    assert len(folders("runs/mine")) == 2 and rows("runs/mine/report", "curves")
    for seed, run in enumerate(folders("runs/mine")):
        assert_same_run(run, train(seed=seed, **settings))
    return result.stdout + "".join(log.read_text() for log in Path("runs").rglob("*.out"))


@pytest.mark.slow
def test_ray_tries_again_when_a_worker_is_killed():
    assert re.search("Resuming at step [1-3][0-9] ", on_cluster("ray", "kill -9 {pid}"))


@pytest.mark.slow
def test_ctrl_c_saves_every_run_on_ray():
    file = write(seed=list(range(os.cpu_count() + 1)), steps=10**7, compile=False)
    with_its_id = "sh", "-c", 'echo $$ >driver; exec "$@"', "sh"
    words = *with_its_id, *ZOO, "sweep", file, "--on", "ray"
    result = beside_cluster("ray", "kill -INT $(cat driver)", *words)
    assert result.returncode == 130 and "same command" in result.stdout, result.stderr
    steps = {run: saved(run)["step"] for run in folders("runs/mine")}
    assert max(steps.values()) >= 20 and not list(Path("runs/mine").glob(".*"))
    for run, step in steps.items():  # Nothing that was logged is beyond the checkpoint.
        assert all(int(row["step"]) <= step for row in rows(run))


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "kill -9 {pid}",
        "scontrol requeue $SLURM_JOB_ID; sleep 3",  # as at pre-emption
        "scancel --signal=USR2 $SLURM_JOB_ID; sleep 3",  # as before the time limit
    ],
)
def test_slurm_goes_on_after_a_killed_worker_and_a_requeue(command):
    assert re.search("Resuming at step [1-3][0-9] ", on_cluster("slurm", command))


READER = """
import pathlib, gymnasium as gym
from toy_envs import Toy
class Reader(Toy):
    def __init__(self, task=None):
        super().__init__()
    def step(self, action):
        with open("log.txt", "a") as log:
            log.write(pathlib.Path("log.txt").read_text()[:1] + "x")
        %s
        return super().step(action)
gym.register("Reader-v0", Reader, max_episode_steps=7)
%s
"""
READ = "pathlib.Path('task' + '.xml').read_text()"
READS = {
    "step": (READ, "", {}),
    "import": ("", READ, {}),
    "model": ("", "MODEL = 'scene.xml'", {}),
    "argument": ("", "", {"task": "task.xml"}),
}


@pytest.mark.parametrize("how", READS)
def test_a_changed_data_file_is_named_and_keeps_runs_apart(how):
    *code, kwargs = READS[how]
    Path("reader.py").write_text(READER % tuple(code))
    Path("scene.xml").write_text('<include file="task.xml"/>')
    settings = {"env": "reader:Reader-v0", "env_kwargs": kwargs, "steps": 2, "check_env": False}
    file = write(**settings)
    ((place, _),) = experiment.load(file, {}).runs.items()

    def edit(text):
        Path("task.xml").write_text(text)
        sys.modules.pop("reader", None)
        gym.registry.pop("Reader-v0", None)

    edit("1")
    first = train(**settings, out=Path("runs/mine", place))
    assert "1 are finished" in cli("sweep", file, "--dry-run")
    runs = [first, train(**settings, seed=1)]
    edit("2")
    assert "task.xml has changed since" in refused("sweep", file)
    runs.append(train(**settings, seed=2))
    assert sorted(len(group.runs) for group in pooled([*map(read_run, runs)], [])) == [1, 2]
    assert "task.xml has changed" in cli("resume", first, "--steps", 3)
    assert len(pooled([*map(read_run, runs)], [])) == 3
