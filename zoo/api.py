"""The Python interface, which the command line calls too.

PyTorch is imported inside the functions, after a run has announced itself to its neighbours.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .agents.core.collector import uncollected
from .config import neighbours, yamlfile
from .errors import ZooError, explained
from .training import console
from .training.progress import Progress

if TYPE_CHECKING:
    import pandas as pd

    from .config.catalog import AgentChoice
    from .config.config import Config
    from .envs.registry import Factory
    from .export.policy import Policy
    from .store.stored import EnvChoice, StoredRun
    from .training.evaluation import Played

Paths = str | Path | Iterable[str | Path]
Callback = Callable[[dict[str, float]], object]


@contextlib.contextmanager
def training() -> Iterator[None]:
    neighbours.choose_waiting()
    with explained(), console.forgiving(), neighbours.announced():
        yield


def as_path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def as_run(path: str | Path | None) -> StoredRun | None:
    from .store.stored import StoredRun

    return None if path is None else StoredRun(path)


def layers(config: str | Path | None, settings: dict[str, Any]) -> list[dict[str, Any]]:
    return [yamlfile.read(file) if (file := as_path(config)) else {}, settings]


def configure(
    agent: AgentChoice,
    env: str | Factory,
    config: str | Path | None,
    source: StoredRun | None,
    settings: dict[str, Any],
) -> Config:
    from .config.assembly import train_config
    from .training.branching import branch_config

    if source is None:
        return train_config(agent, env, *layers(config, settings))
    return branch_config(agent, env, source, *layers(config, settings))


def train(
    agent: AgentChoice,
    env: str | Factory,
    *,
    config: str | Path | None = None,
    source: str | Path | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
    callback: Callback | None = None,
    **settings: Any,
) -> Path:
    """Train an agent, and return the run's folder.

    `agent` is a name, a .py file or a class, or several: in a list, or joined by +. `env` is a
    name, or a function that makes a new environment. `config` is a YAML file, `source` a run to
    branch from, and any other keyword is a setting, such as `steps` or `redo={"period": 9}`.
    With a list as `seed`, the folder holds a run for each. `callback` gets each new row of
    returns.csv, and stops the run by returning True.
    """
    with training():
        from .sweeps import pool

        stored = as_run(source)
        configs = [configure(agent, env, config, stored, each) for each in by_seed(settings)]
        return pool.start(configs, as_path(out), stored, quiet, callback, is_list(settings))


def is_list(settings: dict[str, Any]) -> bool:
    return isinstance(settings.get("seed"), list | tuple | range)


def by_seed(settings: dict[str, Any]) -> list[dict[str, Any]]:
    if not is_list(settings):
        return [settings]
    if not settings["seed"]:
        raise ZooError("seed is an empty list, which leaves no runs. Give it a value.")
    return [settings | {"seed": seed} for seed in settings["seed"]]


def configure_continual(
    method: AgentChoice, benchmark: str, config: str | Path | None, settings: dict[str, Any]
) -> Config:
    from .config.assembly import continual_config

    return continual_config(method, benchmark, *layers(config, settings))


def train_continual(
    method: AgentChoice,
    benchmark: str,
    *,
    config: str | Path | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Path:
    """Run a method on a supervised benchmark, and return the run's folder."""
    with training():
        from .sweeps import pool

        configs = [configure_continual(method, benchmark, config, x) for x in by_seed(settings)]
        return pool.start(configs, as_path(out), None, quiet, None, is_list(settings))


def resume(
    run: str | Path,
    *,
    steps: int | None = None,
    tasks: int | None = None,
    data: str | Path | None = None,
    device: str | None = None,
    agent: AgentChoice | None = None,
    env: EnvChoice = None,
    quiet: bool = False,
    callback: Callback | None = None,
) -> Path:
    """Go on with a run, to its end or to a later one. `agent` and `env` replace its own code."""
    changes = {"steps": steps, "tasks": tasks, "data": data, "device": device}
    with training():
        from .training import launch

        changes = {key: value for key, value in changes.items() if value is not None}
        with launch.resumed(run, changes, Progress(quiet), agent, env) as job:
            return job.run(callback)


def as_agents_run(run: str | Path, best: bool) -> StoredRun:
    from .store.folder import BEST
    from .store.stored import StoredRun

    stored = StoredRun(run).of_an_agent()
    if best and not (stored.path / BEST).is_file():
        raise ZooError(f"{stored.path} has no {BEST}. A run writes it at its next evaluation.")
    return StoredRun(stored.path / BEST) if best else stored


def load(run: str | Path, *, agent: AgentChoice | None = None, best: bool = False) -> Policy:
    """A run's latest policy or its `best`, or that of a snapshot. No simulator is needed."""
    from .export.policy import Policy

    stored = as_agents_run(run, best)
    state = stored.load(buffer=False)
    return Policy(stored.train_config(state, agent), state)


def evaluate(
    run: str | Path,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    video: str | Path | None = None,
    agent: AgentChoice | None = None,
    env: EnvChoice = None,
    best: bool = False,
) -> list[float]:
    """The returns of the deterministic policy. By default, on the episodes of returns.csv. Those
    chose the `best` policy, and would flatter it, so it plays others."""
    return score(run, episodes, seed, video, agent, env, best)[1].returns


def score(
    run: str | Path,
    episodes: int | None = None,
    seed: int | None = None,
    video: str | Path | None = None,
    agent: AgentChoice | None = None,
    env: EnvChoice = None,
    best: bool = False,
) -> tuple[int, Played]:
    """The step of the checkpoint that `evaluate` plays, and how its episodes went."""
    from .config.assembly import with_env_code
    from .export.policy import Policy
    from .store.folder import BEST
    from .training.evaluation import make_environment, play
    from .training.runner import check_spaces
    from .training.video import check_video, recording
    from .usercode.identity import Identity

    with explained():
        stored, file = as_agents_run(run, best), as_path(video)
        state = stored.load(buffer=False)
        if file:
            check_video(file, stored.values["env"])
        config = with_env_code(stored.with_environment(stored.train_config(state, agent), env))
        wanted = {"eval_episodes": episodes, "seed": seed}
        s = config.changed(**{k: v for k, v in wanted.items() if v is not None}).run
        environment = make_environment(config, render=file is not None)
        environment.enter(state.get("task", 0))
        with contextlib.closing(environment.env), recording(environment, file) as film:
            check_spaces(state, environment.spaces)
            policy = Policy(config, state)
            notes = [f"since training, {x}" for x in Identity(config).differences(state)]
            for note in filter(None, [*notes, (state["episode"] or {}).get("schedule_note")]):
                print(f"Note: {note}.", file=sys.stderr)
            first = config.run.eval_episodes * (stored.file.name == BEST)
            limits = range(first, first + s.eval_episodes), s.seed, s.eval_max_steps
            return policy.step, play(policy.agent, environment, *limits, film)


def as_list(given: Paths) -> list[str | Path]:
    return [given] if isinstance(given, str | Path) else [*given]


def as_paths(paths: Paths) -> list[Path]:
    return [Path(x).expanduser() for x in as_list(paths)]


def sweep(
    experiment: str | Path,
    *,
    out: str | Path | None = None,
    on: str = "local",
    options: dict[str, Any] | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Path:
    """Run an experiment, write its report, and return its folder. Settings override its file."""
    neighbours.choose_waiting()
    from .sweeps import sweep as module

    with explained():
        return module.sweep(str(experiment), settings, as_path(out), on, options or {}, dry_run)


def tune(
    experiment: str | Path,
    *,
    trials: int,
    parallel: int = 2,
    out: str | Path | None = None,
    on: str = "local",
    options: dict[str, Any] | None = None,
    **settings: Any,
) -> Path:
    """Search the ranges in an experiment's file, and return the file of the best settings."""
    neighbours.choose_waiting()
    from .sweeps.tuning import Search

    with explained():
        search = Search(str(experiment), settings, as_path(out), on, options or {})
        return search.run(trials, parallel)


def bench(
    agents: Paths = (),
    *,
    quick: bool = False,
    out: str | Path | None = None,
    on: str = "local",
    options: dict[str, Any] | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Run the standard suite for these agents, and return the leaderboard with them in it."""
    from .leaderboard import bench as module

    names = [*map(str, as_list(agents))]
    with explained():
        return module.bench(names, settings, quick, as_path(out), on, options or {})


@uncollected()  # also during the imports
def report(paths: Paths, *, out: str | Path, **look: Any) -> Path:
    """Compare the runs in these folders and the curves in these files. Returns report.md."""
    from .reports.look import Look
    from .reports.report import write_report

    with explained():
        return write_report(as_paths(paths), Path(out).expanduser(), look=Look.of(look))


def curves(paths: Paths, **look: Any) -> pd.DataFrame:
    """A row for each seed and evaluation, with its settings and all that its table holds."""
    from .reports.look import Look
    from .reports.report import grouped
    from .reports.tables import every_curve

    with explained():
        kinds, _ = grouped(as_paths(paths), Look.of(look), [])
    return every_curve([group for groups in kinds for group in groups], whole=True)
