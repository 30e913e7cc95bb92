"""The Python interface, which the command line calls too.

PyTorch is imported inside the functions, after a run has announced itself to its neighbours.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .config import neighbours, yamlfile
from .errors import explained
from .training import console
from .training.progress import Progress

if TYPE_CHECKING:
    from .config.catalog import AgentChoice
    from .config.config import Config
    from .envs.registry import Factory
    from .export.policy import Policy
    from .store.stored import EnvChoice, StoredRun


@contextlib.contextmanager
def training() -> Iterator[None]:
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
    **settings: Any,
) -> Path:
    """Train an agent, and return the run's folder.

    `agent` is a name, a .py file or a class, or several: in a list, or joined by +. `env` is a
    name, or a function that makes a new environment. `config` is a YAML file, `source` a run to
    branch from, and any other keyword is a setting, such as `steps` or `redo={"period": 9}`.
    """
    with training():
        from .training import launch

        stored = as_run(source)
        chosen = configure(agent, env, config, stored, settings)
        with launch.started(chosen, as_path(out), Progress(quiet), stored) as job:
            return job.run()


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
        from .training import launch

        chosen = configure_continual(method, benchmark, config, settings)
        with launch.started(chosen, as_path(out), Progress(quiet)) as job:
            return job.run()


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
) -> Path:
    """Go on with a run, to its end or to a later one. `agent` and `env` replace its own code."""
    changes = {"steps": steps, "tasks": tasks, "data": data, "device": device}
    with training():
        from .training import launch

        changes = {key: value for key, value in changes.items() if value is not None}
        with launch.resumed(run, changes, Progress(quiet), agent, env) as job:
            return job.run()


def load(run: str | Path, *, agent: AgentChoice | None = None) -> Policy:
    """The policy of a run, or of one of its snapshots. No simulator is needed."""
    from .export.policy import Policy
    from .store.stored import StoredRun

    stored = StoredRun(run).of_an_agent()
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
) -> list[float]:
    """The returns of the deterministic policy. By default, on the episodes of returns.csv."""
    return score(run, episodes, seed, video, agent, env)[1]


def score(
    run: str | Path,
    episodes: int | None = None,
    seed: int | None = None,
    video: str | Path | None = None,
    agent: AgentChoice | None = None,
    env: EnvChoice = None,
) -> tuple[int, list[float]]:
    """The step of the checkpoint that `evaluate` plays, and its returns."""
    from .config.assembly import with_env_code
    from .export.policy import Policy
    from .store.stored import StoredRun
    from .training.evaluation import make_environment, play
    from .training.runner import check_spaces
    from .training.video import check_video, recording
    from .usercode.identity import Identity

    with explained():
        stored, file = StoredRun(run).of_an_agent(), as_path(video)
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
            limits = s.eval_episodes, s.seed, s.eval_max_steps
            return policy.step, play(policy.agent, environment, *limits, film)
