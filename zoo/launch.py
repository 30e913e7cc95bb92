"""Starts a run: anew, from its own checkpoint, or as a branch of another run."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from . import (
    catalog,
    compiling,
    continual,
    folder,
    hardware,
    identity,
    leftovers,
    provenance,
    runner,
)
from .agents.learner import seeded
from .agents.sac import SAC
from .config import Config, train_config, with_env_code
from .continual_config import continual_config
from .defaults import without_later_defaults
from .envs.environment import global_generators_kept
from .errors import ZooError
from .job import Job
from .pinning import pinned
from .progress import Progress
from .settings import INCIDENTAL_KEYS, TrainSettings, digest, keys
from .stored import SHAPE_KEYS, AgentChoice, EnvChoice, StoredRun

FOR_ANOTHER_DEVICE = {"precision": "auto", "threads": "auto"}


def from_flat(values: dict[str, Any]) -> Config:
    if "benchmark" in values:
        return continual_config(values["method"], values["benchmark"], values)
    return train_config(values["agent"], values["env"], values)


def planned_updates(config: Config) -> int:
    return (continual.planned_updates if config.supervised else runner.planned_updates)(config)


def resolved(config: Config) -> Config:
    if config.flat().get("injection_task") == "auto":
        config = config.changed(injection_task=max(1, config.run.tasks // 2) + 1)
    values = config.flat()
    if values.get("final_learning_rate") is not None and not values["decay_updates"]:
        config = config.changed(decay_updates=max(1, planned_updates(config)))
    if config.learner.compile == "auto":
        worthwhile = compiling.is_worthwhile(config.agent_class, planned_updates(config))
        config = config.changed(compile=worthwhile)
    return hardware.resolve(config)


def new_job(config: Config, progress: Progress) -> Job:
    kind = continual.ContinualRunner if config.supervised else runner.Runner
    with global_generators_kept(config.run.seed):
        return kind(config, progress)


def label(config: Config) -> tuple[str, str]:
    """The agent and the task, as words for a folder's name."""
    path = catalog.agent_file(config.agent)
    return path.stem if path else config.agent, config.task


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
    agent: AgentChoice = None,
    env: EnvChoice = None,
) -> Iterator[Job]:
    """A stored run's job, at its checkpoint and owning its folder."""
    stored = StoredRun(run)
    if stored.file.name != folder.CHECKPOINT:
        raise ZooError(f"A snapshot has no buffer to resume with. Resume the run, {stored.path}.")
    with folder.owned(stored.path), contextlib.ExitStack() as stack:
        state = None if killed_at_birth(stored) else stored.load(buffer=True)
        config = with_env_code(stored.with_environment(stored.config(state, agent), env))
        stack.enter_context(pinned(*config.codes))
        if foreign := set(changes) - set(keys(config.run)):
            raise ZooError(f"A run of {config.agent} on {config.task} has no --{min(foreign)}.")
        before, config = config.run.device, config.changed(**changes)
        if not hardware.is_present(before) and "device" not in changes:
            config = config.changed(device="auto")
        if has_moved(before, config.run.device):
            config = config.changed(**FOR_ANOTHER_DEVICE)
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


def has_moved(before: str, now: str) -> bool:
    """Whether a run goes from a GPU to a CPU, or the other way."""
    return before.startswith("cuda") != hardware.find_device(now).startswith("cuda")


def killed_at_birth(stored: StoredRun) -> bool:
    """Whether the run has its settings, but never got as far as its first checkpoint."""
    tables = [path for name in folder.TABLES if (path := stored.path / f"{name}.csv").exists()]
    return not stored.file.exists() and all(path.read_bytes().count(b"\n") <= 1 for path in tables)


def is_finished(state: dict[str, Any], config: Config) -> bool:
    if config.supervised:
        return bool(state["task"] >= config.run.tasks)
    return bool(state["reviewed"] >= config.run.steps)


def inexact(job: Job, state: dict[str, Any]) -> str:
    """What has changed since a checkpoint, of all that the results depend on."""
    before, now = (
        identity.settings_in(s["config"]) | s["machine"] for s in (state, job.identity())
    )
    before.setdefault(hardware.ZOO, "0.1.0")
    if not (before["compile"] and now["compile"]):  # Only compiled updates round by the version.
        del now[hardware.ZOO]
    changed = [k for k in now if k not in identity.HARMLESS_KEYS and before.get(k) != now[k]]
    found = [f"{key} was {before.get(key)} and is {now[key]}" for key in changed]
    found += job.code.differences(state)
    if lost := job.code.shared.lost(state.get("shared_state", {})):
        found.append(
            f"the run had changed {', '.join(lost)}, and a checkpoint holds no globals or class "
            "attributes (keep such state on the agent, as self.name)"
        )
    if job.own_agent and (lost := leftovers.lost(job.agent, state)):
        found.append(f"the checkpoint does not bring back {', '.join(lost[:5])}")
    return "; ".join(found)


def branch_config(
    agent: str | Path | type, env: Any, source: StoredRun, *layers: Mapping[str, Any]
) -> Config:
    """A branch keeps its source's settings, but for those of the method."""
    state = source.of_an_agent().load(buffer=False)
    name, agent_class = catalog.find(agent)
    own = train_config(agent, env).learner
    shared = set(keys(TrainSettings) + keys(SAC.Settings))
    shared |= set(keys(agent_class.Settings)) if name == source.values["agent"] else set()
    inherited = {key: value for key, value in source.values.items() if key in shared}
    if not hardware.is_present(inherited["device"]):
        inherited["device"] = "auto"
    if own.adalin and not inherited.get("adalin"):
        raise ZooError(f"The networks of {source.path} have no AdaLin, and a branch keeps them.")
    config = train_config(agent, env, inherited, *layers)
    if has_moved(source.values["device"], config.run.device):
        config = train_config(agent, env, inherited, FOR_ANOTHER_DEVICE, *layers)
    if config.task != source.values["env"]:
        raise ZooError(f"{source.path} is a run on {source.values['env']}, not on {config.task}.")
    for key in SHAPE_KEYS:
        if config.flat().get(key) != source.values.get(key):
            raise ZooError(f"A branch keeps its source's networks, so {key} cannot change.")
    if config.run.steps <= state["step"]:
        raise ZooError(f"{source.path} is at step {state['step']:,}. Give --steps a later one.")
    return config


def history(source: StoredRun) -> str:
    """What the seeds of a source have in common, and no other run has."""
    settings = {k: v for k, v in source.values.items() if k not in ("seed", *INCIDENTAL_KEYS)}
    name = Path(source.values["agent"]).name
    made = without_later_defaults(settings) | {"agent": name} | source.labels()
    return f"{name} {digest(made)}"


def branch(job: Job, source: StoredRun) -> None:
    """Give a new job the source's agent, buffer, episode and tables."""
    state = source.load(buffer=True)
    if "buffer" not in state["agent"]:
        raise ZooError(f"A snapshot has no buffer to branch with. Use the run, {source.path}.")
    updates, learner = state["agent"]["updates"], job.config.learner
    if any(job.config.flat().get(key) != source.values.get(key) for key in ("agent", "networks")):
        if job.agent.once and learner.period < updates:
            job.config = job.config.changed(period=updates)  # Its moment has passed: come at once.
        # The other method's own state stays behind.
        common = SAC(1, 1, SAC.Settings(hidden_units=1, buffer_size=1)).state_dict()
        state["agent"] = {k: v for k, v in state["agent"].items() if k in common}
        del state["agent"]["reset_generator"], state["agent"]["last_intervention"]
        optimizers = (state["agent"][part.name]["optimizer"] for part in job.agent.parts)
        for optimizer in (*optimizers, state["agent"]["temperature_optimizer"]):
            optimizer.pop("changed settings", None)
        # A method's state may be made from the initial weights, which depend on the seed.
        catalog.load_agent(
            job.agent, {part.name: state["agent"][part.name] for part in job.agent.parts}
        )
        job.agent.reset_generator = seeded(job.config.run.seed, 1)
        job.agent.setup()
    if job.config.run.seed != source.values["seed"]:
        state["agent"].pop("generator")
        state["agent"].pop("reset_generator", None)
        state["episode"] = None
    state["logs"]["events"] = {}
    job.restore(state)
    if job.config.learner != learner:  # Restoring went back to the period that was given.
        job.agent.change_settings(period=updates)
    job.branched_from = {
        "run": str(source.path.resolve()),
        "step": state["step"],
        "history": f"{history(source)} at {state['step']}",
    }
    job.progress.say(f"Branching from {source.path} at step {state['step']:,}.")
