"""Time and memory with a full walker-run buffer, and memory over a long run."""

import multiprocessing
import resource
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import psutil

import zoo
from zoo.config.assembly import train_config
from zoo.training import launch
from zoo.training.progress import Progress


def peak() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6 * 1.024:.2f} GB"


def save(run: Path, size: int) -> str:
    settings = {"buffer_size": size, "warmup_steps": 0, "steps": 2, "eval_episodes": 1}
    config = train_config("r3-init", "walker-run", {**settings, "compile": True})
    job: Any
    with launch.started(config, run, Progress(quiet=True)) as job:
        turns = job.turns()
        next(turns)
        job.agent.reserve(size)
        job.agent.buffer.rows.uniform_()
        job.agent.buffer.added = size
        next(turns)
        start = time.perf_counter()
        job.save()
        took = time.perf_counter() - start
        list(turns)
    return f"{took:.2f} s, {peak()}"


def load(run: Path, size: int) -> str:
    train_config("sac", "walker-run")  # The imports are not part of loading.
    start = time.perf_counter()
    with launch.resumed(run, {"steps": 4}, Progress(quiet=True)) as job:
        took = time.perf_counter() - start
        assert len(job.agent.buffer) == size
        job.run()
    return f"{took:.2f} s, {peak()}"


def evaluate(run: Path, size: int) -> str:
    zoo.evaluate(run)
    return peak()


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("sizes", nargs=-1, type=int)
def buffer(sizes: tuple[int, ...]) -> None:
    """Each figure is from a new process, with its peak resident memory."""
    print("| transitions | save | load | `zoo eval` | file |\n|---|---|---|---|---|")
    for size in sizes or (10**6, 10**7):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            cells = []
            for measure in (save, load, evaluate):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    cells.append(pool.submit(measure, Path(folder), size).result())
            gigabytes = Path(folder, "checkpoint.pt").stat().st_size / 1e9
        print(f"| {size:,} | {' | '.join(cells)} | {gigabytes:.2f} GB |", flush=True)


@main.command()
@click.option("--agent", default="r3-redraw", show_default=True)
def long_run(agent: str) -> None:
    """A million updates of small networks, with a thousand interventions."""
    samples, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            samples.append(psutil.Process().memory_info().rss / 1e6)

    threading.Thread(target=watch, daemon=True).start()
    settings = {"hidden_units": 16, "batch_size": 8, "buffer_size": 200, "period": 1000}
    settings |= {"steps": 21_000, "replay_ratio": 50, "checkpoint_minutes": 0.1, "quiet": True}
    with tempfile.TemporaryDirectory() as folder:
        zoo.train(agent, "Pendulum-v1", out=folder, **settings)
    done.set()
    tenths = [samples[len(samples) * tenth // 10 - 1] for tenth in range(1, 11)]
    print("resident MB after each tenth of the time:", *(f"{size:.0f}" for size in tenths))


if __name__ == "__main__":
    main()
