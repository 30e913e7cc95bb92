"""Machines that are emulated here: little memory, unusable GPUs, macOS and Windows."""

import contextlib
import gc
import importlib.util
import os
import re
import resource
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest
import torch
from fake_gpus import report_gpus
from helpers import (
    ROOT,
    TINY,
    TOY,
    assert_same_run,
    cli,
    flags,
    process,
    refused,
    saved,
    train,
)
from packaging.specifiers import SpecifierSet

import zoo
from zoo.agents.sac import SAC
from zoo.store import checkpoint, folder
from zoo.sweeps import pool

GB = 10**9


@pytest.mark.parametrize(
    "kind", [resource.RLIMIT_AS, pytest.param(resource.RLIMIT_DATA, marks=pytest.mark.slow)]
)
def test_a_buffer_beyond_ulimit_is_refused(kind):
    limit = psutil.Process().memory_info().vms + 2 * GB
    words = flags(buffer_size=limit // 36, steps=limit // 36, device="cpu")
    result = process(
        "train", "sac", TOY, *words, preexec_fn=lambda: resource.setrlimit(kind, (limit, limit))
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "Lower buffer_size" in result.stderr and not os.listdir()


@pytest.mark.parametrize("allocate", [lambda: torch.empty(2**55), lambda: bytearray(2**60)])
@pytest.mark.parametrize("seeds", [["--seed", 0], ["--seed", 0, "--seed", 1]])
def test_any_allocation_that_fails_at_the_start_is_a_refusal(allocate, seeds, monkeypatch):
    monkeypatch.setattr(SAC, "setup", lambda self: allocate())
    assert "not enough memory" in refused("train", "sac", TOY, *flags(**TINY), *seeds)


@pytest.mark.parametrize(
    ("capability", "driver", "reason"),
    [((9, 0), False, "driver is too old"), ((7, 0), True, "compute capability 7.0")],
)
def test_an_unusable_gpu_is_passed_over_or_refused_with_the_reason(
    capability, driver, reason, monkeypatch, capsys
):
    report_gpus(monkeypatch, capability, driver=driver)
    for name in ("cuda", "cuda:0"):
        assert reason in refused("train", "sac", TOY, "--device", name)
    run = train(device="auto", steps=20)
    assert capsys.readouterr().err.count(reason) == 1
    settings = run / "config.yaml"
    settings.write_text(settings.read_text().replace("device: cpu", "device: cuda"))
    assert saved(zoo.resume(run, steps=30))["step"] == 30
    assert reason in capsys.readouterr().err


def test_the_parent_of_several_seeds_uses_no_gpu(monkeypatch):
    report_gpus(monkeypatch, (9, 0))
    started = []
    monkeypatch.setattr(pool, "run_locally", started.extend)
    cli("train", "sac", TOY, "--device", "cuda", "--seed", 0, "--seed", 1)
    assert [order.values["device"] for order in started] == ["cuda"] * 2


def test_a_checkpoint_loads_where_dev_fd_shares_the_files_offset(monkeypatch):
    """As on macOS."""
    run, load = train(), torch.load

    def loading(file, *arguments, **options):
        if str(file).startswith("/dev/fd/"):
            file = os.fdopen(os.dup(int(Path(file).name)), "rb")
            options.pop("mmap")
        return load(file, *arguments, **options)

    monkeypatch.setattr(torch, "load", loading)
    assert len(zoo.evaluate(run)) == 2


def test_a_checkpoint_that_is_replaced_while_it_loads_is_read_whole(monkeypatch):
    old, new = (train(steps=steps) / "checkpoint.pt" for steps in (20, 30))
    load = torch.load

    def overtaken(*arguments, **options):
        with contextlib.suppress(FileNotFoundError):
            new.replace(old)
        return load(*arguments, **options)

    monkeypatch.setattr(torch, "load", overtaken)
    assert checkpoint.load(old)["step"] == 20


def test_no_file_is_replaced_while_it_is_open_or_mapped(monkeypatch):
    """Windows forbids that. A reader in another process makes the writer wait."""
    run, replace, readers = train(steps=20), Path.replace, [True, True]

    def strict(source, target):
        me = psutil.Process()
        in_use = {entry.path for entry in (*me.open_files(), *me.memory_maps())}
        assert not in_use & {str(source.resolve()), str(target.resolve())}
        if readers and readers.pop():
            raise PermissionError("The file is being used by another process.")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", strict)
    gc.disable()  # The file must not depend on the collector for its release.
    try:
        policy = zoo.load(run)
        assert saved(zoo.resume(run, steps=30))["step"] == 30 and policy.step == 20
    finally:
        gc.enable()


WITHOUT_POSIX = """
import multiprocessing, multiprocessing.resource_tracker, os, signal, psutil
import filelock, torch, torch.distributed
for owner, names in {
    os: "getuid geteuid fork register_at_fork sched_getaffinity killpg setsid",
    signal: "SIGHUP SIGUSR1 SIGUSR2 pthread_kill",
    psutil: "RLIMIT_AS RLIMIT_DATA",
    psutil.Process: "cpu_affinity rlimit",
}.items():
    for name in names.split():
        delattr(owner, name)
multiprocessing.get_all_start_methods = lambda: ["spawn"]
multiprocessing.process.BaseProcess.terminate = multiprocessing.process.BaseProcess.kill
"""


@pytest.mark.slow
def test_seeds_train_stop_and_resume_without_the_calls_that_windows_lacks(monkeypatch):
    Path("site").mkdir()
    Path("site/windows.py").write_text(WITHOUT_POSIX)
    Path("site/start.py").write_text(
        "import windows\nfrom zoo.cli import main\nif __name__ == '__main__':\n    main()\n"
    )
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")

    def run(*words, **variables):
        command = [sys.executable, "site/start.py", *map(str, words)]
        return subprocess.run(
            command, capture_output=True, encoding="utf-8", env=os.environ | variables
        )

    words = "train", "sac", TOY, *flags(**TINY), "--seed", 0, "--seed", 1, "--out", "β"
    stop = "kill -TERM $(ps -o ppid= -p {pid}); sleep 1"
    result = run(*words, TOY_COMMAND=stop)
    assert (result.returncode, result.stderr) == (143, "") and "zoo resume 'β/seed" in result.stdout
    stopped = next(p for p in Path("β").glob("*/*.pt") if 20 <= saved(p.parent)["step"] < 40)
    assert run("resume", stopped).returncode == run("eval", stopped).returncode == 0
    assert_same_run(stopped.parent, train(seed=int(stopped.parent.name[-1])))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the setting is GNU OpenMP's")
@pytest.mark.parametrize(
    ("load", "own", "spins"),
    [(0, {}, "300000"), (100, {}, "0"), (100, {"GOMP_SPINCOUNT": "7"}, "7")],
)
def test_threads_sleep_while_they_wait_only_on_a_busy_machine(load, own, spins):
    script = f"""import psutil, zoo
psutil.cpu_percent = lambda *_, **__: [{load}] * psutil.cpu_count()
zoo.train("sac", {TOY!r}, **{TINY})"""
    variables = {k: v for k, v in os.environ.items() if "OMP_" not in k}
    variables |= {"OMP_DISPLAY_ENV": "verbose", **own}
    result = subprocess.run(
        [sys.executable, "-c", script], env=variables, capture_output=True, text=True, check=True
    )
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", result.stderr)) == {spins}


def test_a_run_starts_without_getuid(monkeypatch):
    monkeypatch.delattr(os, "getuid")
    assert "Finished" in cli("train", "sac", TOY, *flags(**TINY))


def test_a_path_is_quoted_for_the_shell_of_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert folder.quoted(Path(r"C:\my runs\a")) == r'"C:\my runs\a"'
    assert folder.quoted(Path(r"runs\a")) == r"runs\a"


def test_the_package_admits_only_the_python_that_it_is_tested_on():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    versions = SpecifierSet(project["requires-python"]).filter(f"3.{x}" for x in range(10, 20))
    assert list(versions) == (ROOT / ".python-version").read_text().split()


def test_without_dm_control_its_tasks_give_the_install_command_and_others_train(monkeypatch):
    real = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: x != "dm_control" and real(x))
    with pytest.raises(zoo.ZooError, match="pip install --no-deps dm_control==") as caught:
        train("sac", "walker-run")
    assert str(caught.value).split()[-1] in (ROOT / "constraints.txt").read_text().split()
    assert saved(train("sac", "Pendulum-v1"))["step"] == 40


def test_the_documented_way_to_load_a_checkpoint_works_for_one_from_a_gpu(monkeypatch):
    path, state = Path("checkpoint.pt"), saved(train())
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
        torch.save(state, path)
    words = (ROOT / "docs/runs.md").read_text().split("`")
    call = next(word for word in words if word.startswith("torch.load("))
    assert eval(call, {"torch": torch, "path": path})["step"] == 40
