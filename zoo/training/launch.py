"""Starts a run: anew, from its own checkpoint, or as a branch of another run."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..agents.core.learner import Learner
from ..config import catalog, hardware
from ..config.assembly import with_env_code
from ..config.catalog import AgentChoice
from ..config.checking import keys
from ..config.config import Config, ContinualConfig, TrainConfig
from ..config.methods import split
from ..envs.environment import global_generators_kept
from ..errors import ZooError
from ..store import folder, migrations, provenance
from ..store.stored import EnvChoice, StoredRun
from ..usercode import identity, leftovers
from ..usercode.pinning import pinned
from . import compiling, continual, runner
from .branching import branch
from .job import Job
from .progress import Progress
from .sequence import SequenceRunner


def planned_updates(config: Config) -> int:
    if isinstance(config, ContinualConfig):
        return continual.planned_updates(config)
    assert isinstance(config, TrainConfig)
    return runner.planned_updates(config)


def resolved(config: Config) -> Config:
    if isinstance(config, ContinualConfig):
        auto = (k for k, v in config.flat().items() if k.endswith("injection_task") and v == "auto")
        config = config.changed(dict.fromkeys(auto, continual.middle(config.run.tasks)))
    values = config.flat()
    if values.get("final_learning_rate") is not None and not values["decay_updates"]:
        config = config.changed(decay_updates=max(1, planned_updates(config)))
    if config.learner.compile == "auto":
        worthwhile = compiling.is_worthwhile(config.recipe.learner, planned_updates(config))
        config = config.changed(compile=worthwhile)
    return hardware.resolve(config)


def new_job(config: Config, progress: Progress) -> Job:
    with global_generators_kept(config.run.seed):
        if isinstance(config, ContinualConfig):
            return continual.ContinualRunner(config, progress)
        assert isinstance(config, TrainConfig)
        return (SequenceRunner if config.run.task_steps else runner.Runner)(config, progress)


def label(config: Config) -> tuple[str, str]:
    """The agent and the task, as words for a folder's name."""
    words = (path.stem if (path := catalog.agent_file(x)) else x for x in split(config.agent))
    return "+".join(words), config.title


def checked_job(config: Config, progress: Progress, source: StoredRun | None = None) -> Job:
    """A job that is ready to start. Nothing has been written yet."""
    with pinned(*config.codes):
        job = new_job(resolved(config), progress)
        if source:
            branch(job, source)
        job.state()  # An agent that cannot be saved is refused now.
    return job


@contextlib.contextmanager
def started(
    config: Config, out: Path | None, progress: Progress, source: StoredRun | None = None
) -> Iterator[Job]:
    """A new run's job, which owns its folder."""
    if out:
        folder.check_free(out)
    job = checked_job(config, progress, source)
    job.folder = out or folder.new_folder(*label(config), f"seed{config.run.seed}")
    with folder.owned(job.folder), pinned(*config.codes):
        folder.check_free(job.folder)
        yield job


@contextlib.contextmanager
def resumed(
    run: str | Path,
    changes: Mapping[str, Any],
    progress: Progress,
    agent: AgentChoice | None = None,
    env: EnvChoice = None,
) -> Iterator[Job]:
    """A stored run's job, at its checkpoint and owning its folder."""
    stored = StoredRun(run)
    if stored.file.name != folder.CHECKPOINT:
        raise ZooError(f"A snapshot cannot be resumed. Resume the run, {stored.path}.")
    with folder.owned(stored.path), contextlib.ExitStack() as stack:
        state = None if killed_at_birth(stored) else stored.load(buffer=True)
        config = with_env_code(stored.with_environment(stored.config(state, agent), env))
        stack.enter_context(pinned(*config.codes))
        if foreign := set(changes) - set(keys(config.run)):
            raise ZooError(f"A run of {config.agent} on {config.task} has no --{min(foreign)}.")
        before, config = config.run.device, config.changed(**changes)
        if not hardware.is_present(before) and "device" not in changes:
            config = config.changed(device="auto")
        config = config.changed(hardware.after_move(before, config))
        job = new_job(resolved(config), progress)
        job.folder = stored.path
        if state:
            job.restore(state)
            job.new = False
            if job.is_past_its_end():
                raise ZooError(f"The run is already at {job.position}. Give it a later end.")
            progress.say(f"Resuming at {job.position}.")
            if differences := inexact(job, state):
                progress.say(f"No longer bit-exact with an unbroken run: {differences}.")
            job.code.follow(state, job.config)
            if not is_finished(state, job.config):
                provenance.note_resume(stored.path, job.code)
        del state  # This unmaps the file.
        yield job


def killed_at_birth(stored: StoredRun) -> bool:
    """Whether the run has its settings, but never got as far as its first checkpoint."""
    tables = [path for name in folder.TABLES if (path := stored.path / f"{name}.csv").exists()]
    return not stored.file.exists() and all(path.read_bytes().count(b"\n") <= 1 for path in tables)


def is_finished(state: dict[str, Any], config: Config) -> bool:
    if isinstance(config, ContinualConfig):
        return bool(state["task"] >= config.run.tasks)
    assert isinstance(config, TrainConfig)
    return bool(state["reviewed"] >= config.run.steps)


def inexact(job: Job, state: dict[str, Any]) -> str:
    """What has changed since a checkpoint, of all that the results depend on."""
    before, now = (
        identity.settings_in(s["config"]) | s["machine"] for s in (state, job.identity())
    )
    before.setdefault(hardware.ZOO, "0.1.0")
    before = catalog.relabelled(before, job.config.recipe)
    if not isinstance(job.agent, Learner):  # An exported file does not change with the zoo.
        del now[hardware.ZOO]
    changed = [k for k in now if k not in identity.HARMLESS_KEYS and before.get(k) != now[k]]
    found = [f"{key} was {before.get(key)} and is {now[key]}" for key in changed]
    found += job.code.differences(state)
    if migrations.has_first_r3_auto(job.config.agent, before[hardware.ZOO]):
        found.append("r3-auto goes on by another recipe (see CHANGELOG.md)")
    if lost := job.code.shared.lost(state.get("shared_state", {})):
        found.append(
            f"the run had changed {', '.join(lost)}, and a checkpoint holds no globals or class "
            "attributes (keep such state on the agent, as self.name)"
        )
    if job.own_agent and (lost := leftovers.lost(job.agent, state)):
        found.append(f"the checkpoint does not bring back {', '.join(lost[:5])}")
    return "; ".join(found)
