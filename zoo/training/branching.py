"""Continues a stored run under other methods or settings, as a new run."""

from collections.abc import Mapping
from typing import Any

from ..agents import BASELINES
from ..agents.core.seeds import seeded
from ..agents.modern import ModernSAC
from ..config import catalog, hardware, yamlfile
from ..config.assembly import train_config
from ..config.catalog import AgentChoice
from ..config.checking import keys, with_role
from ..config.config import Config, TrainConfig
from ..config.defaults import defaults, with_defaults, without_later_defaults
from ..config.methods import split
from ..config.settings import INCIDENTAL_KEYS, TrainSettings, digest
from ..errors import ZooError
from ..store.checkpoint import FORMAT, load_agent
from ..store.migrations import agent_state
from ..store.stored import StoredRun
from .job import Job

# All of a checkpoint's agent that is SAC's own, and no subclass's or method's
SAC_STATE = (
    *("actor", "critic", "log_temperature", "temperature_optimizer", "buffer", "generator"),
    *("updates", "latest", "action_size", "subset", "reward_unit", "observations", "returns"),
    *("latest_return", "largest_return", "expected"),
)


def kept_labels(config: Config, source: StoredRun) -> list[str]:
    """The methods that the source has too."""
    if config.agent == source.name:
        return list(config.methods)
    pieces = (piece for piece in config.recipe.pieces if piece.name in split(source.name))
    return [piece.label for piece in pieces if piece.label in config.methods]


def keeps_learner(config: Config, source: StoredRun) -> bool:
    """Whether the learner is a class of the user's that the source has too."""
    own = (piece for piece in config.recipe.pieces if piece.kind is config.recipe.learner)
    return any(piece.name in split(source.name) for piece in own)


def branch_config(
    agent: AgentChoice, env: Any, source: StoredRun, *layers: Mapping[str, Any]
) -> TrainConfig:
    """A branch keeps its source's settings, but for those of the parts that it leaves behind."""
    state, values = source.of_an_agent().load(buffer=False), with_defaults(source.values)
    own = train_config(agent, env)
    for name in sorted({*split(own.agent)} ^ {*split(source.name)}):
        if name in BASELINES:
            raise ZooError(f"A branch keeps its source's networks, so both or neither are {name}.")
    learner = own.schema.learner if keeps_learner(own, source) else keys(ModernSAC.Settings)
    shared = {*keys(TrainSettings), *learner} & own.schema.taken
    inherited = {key: value for key, value in source.values.items() if key in shared}
    for label in kept_labels(own, source):
        for key in own.schema.routes[label]:
            if names := [name for name in (f"{label}.{key}", key) if name in source.values]:
                inherited[f"{label}.{key}"] = source.values[names[0]]
    if not hardware.is_present(inherited["device"]):
        inherited["device"] = "auto"
    if own.flat().get("adalin") and not values["adalin"]:
        raise ZooError(f"The networks of {source.path} have no AdaLin, and a branch keeps them.")
    config = train_config(agent, env, inherited, *layers)
    if moved := hardware.after_move(values["device"], config):
        config = train_config(agent, env, inherited, moved, *layers)
    if config.task != source.task:
        raise ZooError(f"{source.path} is a run on {source.task}, not on {config.task}.")
    chosen = with_defaults(config.flat())
    usual = defaults("sac", False)  # A subclass of SAC has fewer settings.
    for key in with_role([ModernSAC.Settings], "shape"):
        if chosen.get(key, usual[key]) != values.get(key, usual[key]):
            raise ZooError(f"A branch keeps its source's networks, so {key} cannot change.")
    if config.run.task_steps and config.run.task_seed is None and config.run.seed != values["seed"]:
        config = config.changed(task_seed=values["seed"])  # The tasks go on as they began.
    for key in with_role([TrainSettings], "shape", "tasks"):
        if yamlfile.dump({key: chosen[key]}) != yamlfile.dump({key: values[key]}):
            raise ZooError(f"A branch goes on with its source's tasks, so {key} cannot change.")
    if config.run.steps <= state["step"]:
        raise ZooError(f"{source.path} is at step {state['step']:,}. Give --steps a later one.")
    return come_at_once(config, source, state["agent"]["updates"])


def history(source: StoredRun) -> str:
    """What the seeds of a source have in common, and no other run has."""
    settings = {k: v for k, v in source.values.items() if k not in ("seed", *INCIDENTAL_KEYS)}
    name = catalog.short_name(source.name)
    made = without_later_defaults(settings) | {"agent": name} | source.labels()
    return f"{name} {digest(made)}"


def come_at_once(config: TrainConfig, source: StoredRun, updates: int) -> TrainConfig:
    """Move the period of a new method that intervenes a single time, if that has passed."""
    learner, kept = config.recipe.learner, kept_labels(config, source)
    new = {f"{x}.period": [kind] for x, kind in config.recipe.methods.items() if x not in kept}
    if "period" in config.schema.learner and not keeps_learner(config, source):
        new["period"] = [learner, *getattr(learner, "Methods", ())]  # an exported file
    for key, kinds in new.items():
        settings = config.methods.get(key.rpartition(".")[0], config.learner)
        once = any(getattr(kind, "once", False) for kind in kinds)
        if once and getattr(settings, "period", updates) < updates:
            config = config.changed({key: updates})
    return config


def kept_states(job: Job, source: StoredRun, state: dict[str, Any]) -> dict[str, Any]:
    """The states of the methods that go on as they were, on the same networks."""
    labels, values = [method.name for method in job.methods], source.values
    kept = labels if job.config.agent == source.name else kept_labels(job.config, source)
    saved = state["agent"].get("methods", [])
    states = dict(zip(state.get("method_labels", labels), saved, strict=False))
    return {
        m.name: states[m.name]
        for m in job.methods
        if m.name in kept and m.name in states
        if m.settings.networks == values.get(f"{m.name}.networks", values.get("networks", "both"))
    }


def renumbered(
    modules: dict[str, Any], state: dict[str, Any], job: Job, kept: Mapping[str, Any]
) -> dict[str, Any]:
    """A checkpoint names a method's modules by that method's place."""
    labels = [method.name for method in job.methods]
    found = {name: x for name, x in modules.items() if not name.startswith("methods.")}
    for place, label in enumerate(state.get("method_labels", labels)):
        for name, values in modules.items():
            if label in kept and (own := name.removeprefix(f"methods.{place}.")) != name:
                found[f"methods.{labels.index(label)}.{own}"] = values
    return found


def branch(job: Job, source: StoredRun) -> None:
    """Give a new job the source's agent, buffer, episode and tables."""
    state, agent, config = source.load(buffer=True), job.agent, job.config
    if "buffer" not in state["agent"]:
        raise ZooError(
            f"That snapshot has no buffer to branch with. Use the run, {source.path}, or one that "
            "was trained with snapshot_buffer: true."
        )
    state |= {"agent": agent_state(state, agent), "format": FORMAT}
    saved, kept = state["agent"], kept_states(job, source, state)
    networks = getattr(config.learner, "networks", None)
    goes_on = keeps_learner(config, source) and networks in (None, source.values.get("networks"))
    # What the user's parts have changed in the learner stays for as long as one of them does.
    stays = goes_on or any(piece.label in kept for piece in config.recipe.users)
    if not goes_on:
        changes = ("changed settings", "changed modules") if stays else ()
        saved = state["agent"] = {k: v for k, v in saved.items() if k in (*SAC_STATE, *changes)}
    if modules := saved.get("changed modules"):
        saved["changed modules"] = renumbered(modules, state, job, kept)
    if not stays:
        optimizers = (saved[part.name]["optimizer"] for part in agent.parts)
        for optimizer in (*optimizers, saved["temperature_optimizer"]):
            optimizer.pop("changed settings", None)
    # A new part's state may be made from the initial weights, which depend on the seed.
    load_agent(agent, state | {"agent": {part.name: saved[part.name] for part in agent.parts}})
    if not goes_on:
        agent.reset_generator = seeded(config.run.seed, 1)
        agent.setup()
    for method in job.methods:
        if method.name not in kept:
            method.join(agent)
    if hasattr(agent, "methods"):
        saved["methods"] = [kept.get(method.name, {}) for method in job.methods]
    if config.run.seed != source.values["seed"]:
        del saved["generator"]
        for holder in (saved, *kept.values()):
            holder.pop("reset_generator", None)
        state["episode"] = None
    state["logs"]["events"], state["best_return"] = {}, None
    job.restore(state)
    job.branched_from = {
        "run": str(source.path.resolve()),
        "step": state["step"],
        "history": f"{history(source)} at {state['step']}",
    }
    job.progress.say(f"Branching from {source.path} at step {state['step']:,}.")
