"""Closed terminals, closed pipes, hung simulators and full disks lose no work."""

import contextlib
import json
import os
import pty
import resource
import signal
import subprocess
import time
from pathlib import Path

import imageio_ffmpeg
import psutil
import pytest
from helpers import TINY, ZOO, cli, flags, process, refused, saved, train, wait_until

import zoo
from zoo.config import yamlfile

TROUBLED = "troubled_envs:Troubled-v0"
SETTINGS = {**TINY, "eval_episodes": 1, "steps": 60, "eval_every": 60, "compile": False}
ENDLESS = {**SETTINGS, "steps": 10**7, "eval_every": 10**7}
slow = pytest.mark.slow


def trouble(name, at=35):
    return {**os.environ, "TROUBLE": name, "TROUBLE_AT": str(at)}


def command(kind, settings):
    if kind == "sweep":
        grid = {**settings, "agent": "sac", "env": TROUBLED, "seed": [0, 1]}
        Path("mine.yaml").write_text(yamlfile.dump(grid))
        return ["sweep", "mine.yaml", "--out", "out"]
    seeds = ["--seed", "0", "--seed", "1"] if kind == "seeds" else []
    return ["train", "sac", TROUBLED, *flags(**settings), *seeds, "--out", "out"]


def troubled_pids():
    return [int(path.name[3:]) for path in Path().glob("at-*")]


def runs():
    return [path.parent for path in Path("out").rglob("checkpoint.pt")]


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@contextlib.contextmanager
def in_trouble(words, variables, output=subprocess.PIPE, before=()):
    """A command in a process group of its own, once an environment has met its trouble."""
    streams = {"stdout": output, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    child = subprocess.Popen(
        [*before, *ZOO, *words], env=variables, text=True, start_new_session=True, **streams
    )
    try:
        wait_until(troubled_pids, child)
        yield child
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


@pytest.mark.parametrize("kind", ["one", pytest.param("seeds", marks=slow), "sweep"])
@pytest.mark.slow
def test_a_closed_terminal_saves_every_run(kind):
    master, terminal = pty.openpty()
    variables = {**trouble("wait"), "TERM": "xterm"}
    with in_trouble(command(kind, ENDLESS), variables, terminal) as child:
        os.close(master)
        os.close(terminal)
        for _ in range(2):  # from the shell, and from the system
            os.killpg(child.pid, signal.SIGHUP)
            time.sleep(0.01)
        Path("go").touch()
        assert child.wait(60) == 128 + signal.SIGHUP
    assert sum(saved(run)["step"] >= 30 for run in runs()) >= len(troubled_pids()) > 0


@slow
@pytest.mark.parametrize("kind", ["one", "sweep"])
def test_under_nohup_a_hangup_is_ignored(kind):
    with in_trouble(command(kind, SETTINGS), trouble("wait"), before=["nohup"]) as child:
        os.killpg(child.pid, signal.SIGHUP)
        Path("go").touch()
        assert "died" not in child.communicate(timeout=60)[0] and child.returncode == 0
    assert {saved(run)["step"] for run in runs()} == {60}


@pytest.mark.parametrize("kind", ["one", pytest.param("sweep", marks=slow)])
@pytest.mark.slow
def test_runs_go_on_when_the_reader_of_their_output_leaves(kind):
    with in_trouble(command(kind, SETTINGS), trouble("wait")) as child:
        child.stdout.close()
        Path("go").touch()
        assert child.wait(60) == 0
    assert [saved(run)["step"] for run in runs()] == [60] * (1 if kind == "one" else 2)


@pytest.mark.parametrize(
    ("kind", "hang", "second"),
    [
        ("one", "hang in C", signal.SIGTERM),
        pytest.param("one", "hang", signal.SIGINT, marks=slow),
        pytest.param("one", "hang", signal.SIGHUP, marks=slow),
        pytest.param("one", "hang in C", signal.SIGINT, marks=slow),
        pytest.param("sweep", "hang in C", signal.SIGTERM, marks=slow),
        pytest.param("seeds", "hang", signal.SIGINT, marks=slow),
        pytest.param("sweep", "hang in C", signal.SIGKILL, marks=slow),
    ],
)
@pytest.mark.slow
def test_a_second_signal_ends_a_hung_run_and_leaves_no_orphan(kind, hang, second):
    with in_trouble(command(kind, ENDLESS), trouble(hang)) as child:
        child.terminate()
        time.sleep(0.6)
        assert child.poll() is None
        child.send_signal(second)
        output = child.communicate(timeout=60)[0]  # This waits for all who hold the pipe.
        assert child.returncode != 0 and "Traceback" not in output
        psutil.wait_procs([psutil.Process(p) for p in troubled_pids() if is_alive(p)], timeout=5)
        assert not any(map(is_alive, troubled_pids()))
    assert saved(zoo.resume(runs()[0], steps=40))["step"] == 40


def test_the_holder_of_a_folder_is_named():
    with in_trouble(command("one", ENDLESS), trouble("hang")) as child:
        assert f"id {child.pid} on" in refused("resume", "out")


@slow
def test_signals_to_an_environments_own_child_do_not_end_the_run():
    assert process(*command("one", SETTINGS), env=trouble("fork")).returncode == 0


def test_eval_gives_json_alone_whatever_else_prints():
    run = train(env=TROUBLED)
    result = process("eval", run, "--json", env=trouble("chatter", at=1))
    assert json.loads(result.stdout)["returns"] == zoo.evaluate(run)
    for words in ("unbuffered", "C library", "from a child", "at exit"):
        assert words in result.stderr


def test_eval_names_the_step_that_it_scores():
    run = train(snapshot_every=20)
    assert "at step 40" in cli("eval", run)
    assert json.loads(cli("eval", run / "snapshots/step-000000020.pt", "--json"))["step"] == 20


@pytest.mark.parametrize("name", ["a.mp4", pytest.param("a.gif", marks=slow)])
@pytest.mark.slow
def test_a_video_that_cannot_be_written_whole_leaves_the_old_one(name):
    run = train(env=TROUBLED)
    zoo.evaluate(run, video=name)
    assert imageio_ffmpeg.count_frames_and_secs(name)[0] == 14
    before, names = Path(name).read_bytes(), set(os.listdir())

    def little_space():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) - 100,) * 2)

    result = process("eval", run, "--video", name, preexec_fn=little_space)
    assert result.returncode == 1 and "Cannot write the video" in result.stderr
    assert Path(name).read_bytes() == before and set(os.listdir()) == names


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=slow)])
@pytest.mark.slow
def test_a_signal_during_a_video_leaves_nothing(number):
    Path("films").mkdir()
    words = ["eval", str(train(env=TROUBLED)), "--episodes", "99", "--video", "films/a.mp4"]
    with in_trouble(words, trouble("hang", at=400)) as child:
        wait_until(lambda: os.listdir("films"), child)
        child.send_signal(number)
        child.communicate(timeout=60)
        assert os.listdir("films") == [] and child.returncode == 128 + number
