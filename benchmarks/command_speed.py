"""The waits around the updates: starting, a whole run, and the other commands."""

import contextlib
import functools
import runpy
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import many_runs
from continual_speed import write_noise
from race import INTERFACES, Contestant, alternate, chosen, command, python, seconds_of, table, turn

import zoo
from zoo.config.assembly import train_config
from zoo.training import launch
from zoo.training.evaluation import make_environment
from zoo.training.progress import Progress

ENV = "hopper-stand"
SBX_RUN = """
import gymnasium, sbx
from stable_baselines3.common.evaluation import evaluate_policy
model = sbx.SAC("MlpPolicy", "Pendulum-v1", gradient_steps=8, learning_starts=1000, seed=0)
evaluate_policy(model.learn(2000), gymnasium.make("Pendulum-v1"), 10)
"""


def first_update(way: str, cache: str, **settings: object) -> float:
    places = {"XDG_CACHE_HOME": cache, "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
    settings |= {"warmup_steps": 1, "replay_ratio": 1}
    with contextlib.ExitStack() as stack:
        process = Contestant(stack, way, "r3-init", ENV, settings, TMPDIR=cache, **places)
        process.answer()
        return time.perf_counter() - process.launched


def compiled_in(cache: str) -> set[Path]:
    return {*Path(cache).glob("plasticity-zoo/*"), *Path(cache).glob("inductor/**/*.so")}


def start(only: list[str], rounds: int, seconds: float) -> Iterator[str]:
    def row(way: str) -> list[object]:
        with tempfile.TemporaryDirectory() as cache:
            cold = first_update(way, cache)
            if way == "SBX":  # It compiles at every start.
                return [way, f"{cold:.1f} s", "–", "–"]
            built = compiled_in(cache)
            later = [first_update(way, cache, seed=n + 1, beta=n / 2) for n in range(rounds)]
            new = compiled_in(cache) - built
        return [way, f"{cold:.1f} s", f"{median(later):.1f} s", len(new)]

    columns = ["launch to first update", "cold", "cached", "newly compiled"]
    yield from table(columns, map(row, chosen(only, [*INTERFACES, "SBX"])))


def short_run(only: list[str], rounds: int, seconds: float) -> Iterator[str]:
    """Pendulum-v1 for 2,000 steps, or 8,000 updates, with an evaluation at the end."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        command("export", "sac", "-o", "sac.py")
        command("train", "sac", "Pendulum-v1", "--steps", 1001, "--set", "compile=true")
        ways = {
            "command": ["-m", "zoo", "train", "sac", "Pendulum-v1", "--steps", 2000],
            "Python": ["-c", "import zoo; zoo.train('sac', 'Pendulum-v1', steps=2000)"],
            "export": ["sac.py", "--steps", 2000],
            "SBX": ["-c", SBX_RUN],
        }
        times = [seconds_of(functools.partial(python, *words)) for words in ways.values()]
    yield from table(["", *ways], [["launch to exit", *(f"{t:.0f} s" for t in times)]])


def default_run(run: Path, rounds: int, seconds: float) -> str:
    """The share of a default run that is not the update: the same run without updates, and the
    checkpoints that a longer one adds, against the time that its updates would take."""
    config = train_config("sac", ENV)
    idle = seconds_of(lambda: command("train", "sac", ENV, "--replay-ratio", 1e-4, "--out", run))
    with launch.resumed(run, {}, Progress(quiet=True)) as job:
        save = median(seconds_of(job.save, 3) for _ in job.turns())
    with contextlib.ExitStack() as stack:
        process = Contestant(stack, "command", "sac", ENV, {"replay_ratio": 128})
        process.answer()
        rates = alternate({"rate": lambda: turn([process], seconds)}, rounds)["rate"]
    updating = launch.planned_updates(config) / median(rates)
    saves = updating / 60 / config.run.checkpoint_minutes
    rest = idle + saves * save
    return (
        f"A default {ENV} run: {idle:.0f} s without updates, {saves:.0f} checkpoints of "
        f"{save:.2f} s and {updating / 3600:.1f} hours of updates. "
        f"All that is not the update takes {rest / (rest + updating):.2%}.\n"
    )


def act_seconds(run: Path) -> list[float]:
    """Of `zoo.load(run).act`, and of an exported agent's `act`."""
    policy, env = zoo.load(run), make_environment(train_config("sac", ENV))
    observation, flat = env.env.reset(seed=0)[0], env.reset(0)
    command("export", "sac", "-o", "sac.py")
    exported = runpy.run_path("sac.py")["SAC"](len(flat), env.spaces.action_size)
    calls = lambda: policy.act(observation), lambda: exported.act(flat, deterministic=True)
    return [median(seconds_of(call, 500) for _ in range(9)) for call in calls]


def commands(only: list[str], rounds: int, seconds: float) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run = Path("run").absolute()
        yield default_run(run, rounds, seconds)
        write_noise("mnist", Path("data.npz"))
        words = "none", "permuted-mnist", "--data", "data.npz", "--set", "tasks=10"
        command("continual", *words)  # It compiles.
        steps = iter(range(100_001, 100_010))
        work = {
            "`--help`": [lambda: command("--help")],
            "`export`": [lambda: command("export", "r3-init", "-o", "r3.py")],
            "`eval`, 10 episodes": [lambda: command("eval", run), lambda: zoo.evaluate(run)],
            "`resume` for one step, with its evaluation": [
                lambda: command("resume", run, "--steps", next(steps)),
                lambda: zoo.resume(run, steps=next(steps), quiet=True),
            ],
            "`inspect`, 100,000 transitions": [lambda: command("inspect", run, "--out", "seen")],
            "`continual`, 10 tasks of `permuted-mnist`": [
                lambda: command("continual", *words),
                lambda: zoo.train_continual(*words[:2], data="data.npz", tasks=10, quiet=True),
            ],
            "`sweep comparison --dry-run`": [lambda: command("sweep", "comparison", "--dry-run")],
            "`report`, one run": [lambda: command("report", run, "--out", "report")],
        }

        def rows() -> Iterator[list[object]]:
            for name, calls in work.items():
                yield [name, *(f"{seconds_of(call):.2f} s" for call in calls), "–", "–"][:4]
            yield ["`report`, 500 runs", f"{many_runs.report_seconds():.2f} s", "–", "–"]
            yield ["`act`", "–", *(f"{1e6 * took:.0f} µs" for took in act_seconds(run))]

        yield from table(["", *INTERFACES], rows())
