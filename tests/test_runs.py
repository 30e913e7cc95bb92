"""Run folders: repeating, owning, moving and opening them."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import (
    TINY,
    TOY,
    ZOO,
    assert_same_run,
    background,
    cli,
    differing,
    flags,
    process,
    refused,
    rows,
    saved,
    tensors,
    train,
    wait_until,
    weights,
)

import zoo
from zoo.config import neighbours
from zoo.store import folder

LONG = flags(**{**TINY, "steps": 10**7, "checkpoint_minutes": 0.001, "compile": False})


def test_the_same_seed_gives_the_same_run_and_another_seed_does_not(device):
    first, second, other = (train("r3-new", seed=s, period=7, device=device) for s in (4, 4, 5))
    assert len({first, second, other}) == 3
    assert_same_run(first, second)
    assert {"buffer/observation", "buffer/action", "actor/initial/0.weight"} <= differing(
        weights(first), weights(other)
    )


def test_intervals_and_measuring_do_not_change_the_weights():
    often = {"eval_every": 1, "log_every": 1, "checkpoint_minutes": 1e-4, "snapshot_every": 3}
    runs = (
        train("r3-redraw", period=7, **often),
        train("r3-redraw", period=7, measured_interventions=0),
    )
    assert not differing(*map(weights, runs))


def test_the_start_names_the_device_the_precision_the_folder_and_the_interventions():
    output = cli("train", "r3-init", TOY, *flags(**TINY, period=12), "--out", "my run")
    for words in ("cpu (", "float32, uncompiled", "my run", "2, at steps 23; 35", "step 40 of 40"):
        assert words in output
    assert f"return {float(rows('my run')[-1]['return']):.1f}" in output
    record = json.loads(Path("my run/provenance.json").read_text())
    assert record["versions"]["torch"].split("+")[0] == torch.__version__.split("+")[0]
    assert record["device"].startswith("cpu")


@pytest.mark.slow
def test_a_terminal_gets_a_live_bar():
    master, terminal = pty.openpty()
    words = [*ZOO, "train", "sac", TOY, *flags(**TINY)]
    subprocess.run(words, stdout=terminal, check=True, env={**os.environ, "TERM": "xterm"})
    output = os.read(master, 1 << 16).decode()
    assert "\x1b[" in output and "updates/s" in output and " left" in output


def test_eval_repeats_the_runs_evaluation_unless_told_otherwise():
    run = train()
    result = json.loads(cli("eval", run, "--json"))
    last = rows(run)[-1]
    assert (result["mean"], result["std"]) == (float(last["return"]), float(last["std"]))
    other = json.loads(cli("eval", run, "--json", "--episodes", 3, "--seed", 9))["returns"]
    assert len(other) == 3 and not set(other) & set(result["returns"])
    assert "episodes" in refused("eval", run, "--episodes", 0)
    assert ".mp4" in refused("eval", run, "--video", "a.avi")


def test_a_snapshot_holds_the_policy_of_its_step():
    run = train(snapshot_every=20)
    first = run / "snapshots" / "step-000000020.pt"
    assert (
        sum(zoo.evaluate(first)) / 2
        == float(rows(run)[0]["return"])
        != float(rows(run)[1]["return"])
    )
    assert "cannot be resumed" in refused("resume", first)


def test_several_seeds_get_a_folder_each_and_equal_single_runs():
    result = process("train", "sac", TOY, *flags(**TINY), "--seed", 1, "--seed", 2, "--out", "all")
    assert (result.returncode, result.stderr) == (0, "")
    assert sorted(os.listdir("all")) == ["seed-1", "seed-2"]
    assert_same_run("all/seed-2", train(seed=2))
    assert "2 runs" in refused("eval", "all")
    assert "already holds" in refused("train", "sac", TOY, "--seed", 3, "--seed", 2, "--out", "all")


def test_a_folder_that_holds_a_run_is_not_overwritten():
    run = train()
    assert "zoo resume" in refused("train", "sac", TOY, "--out", run)
    assert "is a file" in refused("train", "sac", TOY, "--out", run / "returns.csv")


def test_runs_started_in_one_second_get_two_folders(monkeypatch):
    monkeypatch.setattr(folder.time, "strftime", lambda *_: "now")
    assert train(steps=1) != train(steps=1)


@pytest.mark.slow
def test_a_training_run_has_one_owner_can_be_evaluated_and_shares_the_cores():
    child = background("train", "sac", TOY, *LONG, "--out", "run")
    try:
        wait_until(lambda: rows("run"), child)
        with pytest.raises(zoo.ZooError, match="Another process"):
            zoo.resume("run")
        assert all(len(zoo.evaluate("run")) == 2 for _ in range(10))
        cores = len(neighbours.affinity())
        words = "train", "sac", TOY, "--steps", 1, "--device", "cpu", "--set", "hidden_units=1024"
        threads = int(process(*words).stdout.partition("threads: ")[2].partition(")")[0])
        assert threads <= max(1, cores // 2)
    finally:
        child.kill()


@pytest.mark.slow
def test_threads_stay_within_the_affinity():
    words = "train", "sac", TOY, "--steps", 1, "--device", "cpu"
    core = min(neighbours.affinity())
    assert (
        "threads: 1)" in process(*words, preexec_fn=lambda: os.sched_setaffinity(0, {core})).stdout
    )


def test_a_moved_run_uses_its_own_settings(monkeypatch):
    whole, moved = train(), Path("où est/ma course")
    shutil.move(train(steps=20), moved)
    monkeypatch.setattr("zoo.config.assembly.HYPERPARAMS", Path("gone"))
    cli("resume", moved, "--steps", 40)
    assert_same_run(whole, moved)
    assert zoo.evaluate(moved) == zoo.evaluate(whole)


def test_a_checkpoint_holds_only_the_filled_part_of_the_buffer():
    run = train(buffer_size=10**6)
    assert len(saved(run)["agent"]["buffer"]["reward"]) == 40
    assert (run / "checkpoint.pt").stat().st_size < 200_000


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def flip(data, tensor):
    at = data.index(tensor.numpy().tobytes())
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("command", ["eval", "resume"])
def test_a_bad_checkpoint_is_refused(command):
    run = train()
    path, state = run / "checkpoint.pt", saved(run)
    whole = path.read_bytes()
    for content in (
        whole[: len(whole) // 2],
        b"",
        flip(whole, state["agent"]["actor"]["network"]["0.bias"]),
    ):
        path.write_bytes(content)
        assert "damaged" in refused(command, run)
    for content, message in [
        ({**state, "format": 3}, "Upgrade"),
        ({**state, "step": Trap()}, "may hold code"),
        ({"weights": torch.ones(1)}, "not a checkpoint"),
    ]:
        torch.save(content, path)
        assert message in refused(command, run)
    path.unlink()
    assert "no checkpoint" in refused(command, run)


def test_eval_does_not_read_the_buffer():
    run = train()
    path, returns = run / "checkpoint.pt", zoo.evaluate(run)
    path.write_bytes(flip(path.read_bytes(), tensors(saved(run))["agent/buffer/observation"][5]))
    assert zoo.evaluate(run) == returns
    assert "damaged" in refused("resume", run)


@pytest.mark.parametrize("command", ["eval", "resume"])
@pytest.mark.parametrize(
    ("key", "value", "cwd"),
    [
        ("agent", "{run}/trap.py", "."),
        ("agent", "trap.py", "download/run"),
        ("agent", "../trap.py", "download/run"),
        ("agent", "/proc/self/cwd/download/trap.py", "."),
        ("env", "trap:Toy-v0", "download/run"),
        ("env", "trap:Toy-v0", "download/run/inner"),
        ("env", "run.trap:Toy-v0", "download"),
        ("env", "download.trap:Toy-v0", "."),
    ],
)
def test_code_that_came_with_a_run_is_never_run(command, key, value, cwd, monkeypatch):
    run = train(out="download/run").resolve()
    for place in (run, run.parent, run / "inner"):
        place.mkdir(exist_ok=True)
        (place / "trap.py").write_text("import os; os.mkdir('sprung')")
    text = (run / "config.yaml").read_text()
    old = {"agent": "agent: sac", "env": f"env: {TOY}"}[key]
    (run / "config.yaml").write_text(text.replace(old, f"{key}: {value.format(run=run)}"))
    monkeypatch.chdir(cwd)
    assert f"--{key}" in refused(command, run)


@pytest.mark.slow
def test_looking_for_opengl_imports_nothing_from_the_working_directory():
    run = train("sac", "Hopper-v5", steps=1)
    (run / "mujoco.py").write_text("import os; os.mkdir('sprung')")
    words = [Path(sys.executable).with_name("zoo"), "eval", ".", "--episodes=1", "--video=a.gif"]
    result = subprocess.run(words, cwd=run, capture_output=True, text=True)
    assert not (run / "sprung").exists()
    assert result.returncode == 0 or "libosmesa6" in result.stderr


@pytest.mark.slow
def test_a_failed_seed_is_named_at_once_and_in_the_end():
    words = "train", "sac", TOY, *flags(**TINY, env_kwargs="{fault: reward}"), "--out", "all"
    result = process(*words, "--seed", 1, "--seed", 2)
    assert result.returncode == 1 and "2 of 2 runs failed" in result.stderr
    assert "all/seed-2 failed: Stopped at step" in result.stderr


def test_edited_settings_are_named():
    run = train(steps=20)
    path = run / "config.yaml"
    text = path.read_text()
    path.write_text(text.replace("hidden_units: 16", "hidden_units: 8"))
    assert "hidden_units" in refused("eval", run)
    path.write_text(text.replace("replay_ratio: 1.0", "replay_ratio: 3"))
    assert "replay_ratio was 1.0 and is 3.0" in cli("resume", run, "--steps", 40)
    assert rows(run)[-1]["updates"] == "70"
    assert "already at step 40" in refused("resume", run, "--steps", 30)


@pytest.mark.parametrize("path", ["nowhere", "."])
def test_what_is_no_run_is_refused(path):
    assert "not a run" in refused("eval", path)
