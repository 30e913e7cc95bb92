"""Hands runs to Slurm, through submitit, or to Ray. Both need one file system for all nodes."""

import contextlib
import logging
import math
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import Interrupted, ZooError, need, unknown
from ..store import folder
from ..training import console
from ..training.signals import Signals
from . import placement, pool, worker
from .orders import Order
from .pool import Failures

Options = dict[str, Any]


def backend(on: str, options: Options) -> Callable[[list[Order], Path], Failures]:
    if on not in (places := ("local", "slurm", "ray")):
        raise unknown("place to run", on, places, f"Choose from {', '.join(places)}.")
    if on == "local":
        if options:
            raise ZooError("--option is for --on slurm and --on ray. Settings take --set.")
        return lambda orders, out: pool.run_locally(orders)
    need({"slurm": "submitit", "ray": "ray"}[on], on, f"--on {on}")
    if on == "slurm" and not shutil.which("sbatch"):
        raise ZooError("There is no sbatch here. Start the sweep on the cluster's login node.")
    if on == "slurm" and not isinstance(options.get("time", 1), int):
        raise ZooError("Give time in whole minutes, such as --option time=240.")
    return lambda orders, out: (on_slurm if on == "slurm" else on_ray)(orders, out, dict(options))


def batches(orders: list[Order], options: Options) -> tuple[list[list[Order]], int, int]:
    """The runs of each job, and its cores and GPUs. Only `device: cuda` asks for a GPU."""
    gpu = orders[0].values["device"].startswith("cuda")
    size = options.pop("runs_per_job", placement.RUNS_PER_GPU if gpu else 1)
    if not isinstance(size, int) or size < 1:
        raise ZooError("runs_per_job must be a whole number, at least 1.")
    placed = [placement.placed(order, "cuda" if gpu else "cpu", 1) for order in orders]
    jobs = math.ceil(len(placed) / size)
    cores = max(order.values["threads"] for order in placed) * (1 if gpu else size)
    print(f"{jobs} jobs, each with {cores} cores and {int(gpu)} GPUs", flush=True)
    return [placed[index::jobs] for index in range(jobs)], cores, int(gpu)


class SlurmJob:
    """Saves its runs when Slurm warns it, and then lets submitit put it back in the queue."""

    def __call__(self, orders: list[Order]) -> Failures:
        warned, signals = [], Signals()

        def stop(*_: object) -> None:
            warned.append(True)
            signals.ask()

        # Slurm may warn every process of the job. The workers inherit that this one is ignored.
        requeue = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        pool.process_context()
        signal.signal(signal.SIGUSR2, stop)
        try:
            return pool.run_locally(orders, signals)
        except Interrupted:
            time.sleep(0 if warned else 2)  # At pre-emption the warning may follow the SIGTERM.
        finally:
            signal.signal(signal.SIGUSR2, requeue)
        if warned:
            signal.raise_signal(signal.SIGUSR2)
        sys.exit(1)  # with no result, which would end the wait for a job that Slurm requeues

    def checkpoint(self, orders: list[Order]) -> Any:
        import submitit

        return submitit.helpers.DelayedSubmission(self, orders)


def on_slurm(orders: list[Order], out: Path, options: Options) -> Failures:
    import submitit

    groups, cores, gpus = batches(orders, options)
    executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=100)
    wanted = {"job_name": out.name, "time": 720, "cpus_per_task": cores, "stderr_to_stdout": True}
    try:
        executor.update_parameters(**wanted | ({"gres": "gpu:1"} if gpus else {}) | options)
        jobs = executor.map_array(SlurmJob(), groups)
    except (ValueError, submitit.core.utils.FailedJobError) as error:
        raise ZooError(f"Slurm did not take the jobs: {str(error)[:500]}") from error
    array, signals = jobs[0].job_id.partition("_")[0], Signals()
    print(f"Submitted job {array}. Its logs are in {out / 'slurm'}", flush=True)
    with signals.caught():
        while is_queued(array):
            time.sleep(3)
            if signals.received and signal.Signals(signals.received).name == "SIGHUP":
                message = f"The terminal is gone, and job {array} goes on. Let it end."
                raise Interrupted(message, signals.received)
            if signals.received:
                subprocess.run(["scancel", array], check=False)
                raise Interrupted(f"Cancelled job {array}.", signals.received)
    failures: Failures = {}
    for job, group in zip(jobs, groups, strict=True):
        try:
            failures |= job.result() if job.paths.result_pickle.exists() else lost(group, job)
        except submitit.core.utils.UncompletedJobError:
            failures |= lost(group, job)
    return failures


def is_queued(array: str) -> bool:
    """submitit asks sacct, which clusters without accounting lack."""
    answer = subprocess.run(["squeue", "-h", "-j", array], capture_output=True, text=True)
    return bool(answer.stdout) if answer.returncode == 0 else "Invalid job id" not in answer.stderr


def lost(group: list[Order], job: Any) -> Failures:
    message = f"Its job ended early: see {job.paths.stdout}. The same command resumes it."
    return {order.folder: message for order in group}


def ray_task(orders: list[Order], directory: Path, permit: Path) -> Failures:
    """The runs go on while the file `permit` exists. Ray's own way to cancel does not wait."""

    def withdrawn() -> None:
        with contextlib.suppress(OSError):
            while True:
                permit.read_bytes()  # A network file system may answer `exists` from its cache.
                time.sleep(0.2)

    os.chdir(directory)
    signals = Signals()
    with console.forgiving(), signals.caught():
        signals.ask_after(withdrawn)
        outcomes = dict(worker.take_turns(orders, signals))
    if signals.received and permit.exists():
        os._exit(1)  # Ray tries again after a worker dies, but not after an answer.
    return {path: error for path, error in outcomes.items() if error}


def on_ray(orders: list[Order], out: Path, options: Options) -> Failures:
    import ray

    groups, cores, gpus = batches(orders, options)
    try:
        ray.init(address=options.pop("address", "auto"), logging_level=logging.WARNING)
        wanted: Options = {"num_cpus": cores, "num_gpus": gpus, "max_retries": 10, "max_calls": 1}
        task = ray.remote(**wanted | options)(ray_task)
    except (ConnectionError, ValueError, TypeError, AssertionError) as error:
        raise ZooError(f"Ray did not take the runs: {error}") from error
    failures: Failures = {}
    signals = Signals()
    with contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown)
        stack.enter_context(signals.caught())
        out.mkdir(parents=True, exist_ok=True)
        permit = out.absolute() / f".ray-{uuid.uuid4().hex}"
        permit.touch()
        stack.callback(permit.unlink, missing_ok=True)
        pending = {task.remote(group, Path.cwd(), permit): group for group in groups}
        while pending and not signals.repeated:
            if signals.received:
                permit.unlink(missing_ok=True)
                if not any(folder.has_owner(o.folder) for each in pending.values() for o in each):
                    break  # The tasks that are left have not begun.
            for answer in ray.wait(list(pending), timeout=0.2)[0]:
                group = pending.pop(answer)
                try:
                    failures |= ray.get(answer)
                except ray.exceptions.RayError as error:
                    failures |= {o.folder: str(error).strip().splitlines()[0] for o in group}
    if signals.received:
        raise pool.stopped(failures, len(orders), signals)
    return failures
