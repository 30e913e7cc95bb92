"""Passes a run's data through its checkpoints, with no update, and collects what flows."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ..agents.core import measures
from ..agents.core.seeds import seeded
from ..agents.nets.network import unit_scores
from ..config.catalog import AgentChoice
from ..config.config import ContinualConfig
from ..errors import ZooError
from ..export.policy import Policy
from ..store import folder
from ..store.stored import StoredRun
from ..training import launch
from ..training.progress import Progress
from .text import write_csv

NORMS = ("activation_norm", "gradient_norm", "activation_gradient_norm")
Rows = list[dict[str, Any]]


def choose(runs: list[Path], moments: list[int]) -> list[StoredRun]:
    """Snapshots by their step or task. By default, a single run's first snapshot and its end."""
    stored = [StoredRun(run) for run in runs]
    if len(stored) > 2 or len(moments) > 2 or (len(stored) == 2 and len(moments) == 1):
        raise ZooError("Give one or two runs and, with --at, a moment for each checkpoint.")

    def snapshots(run: StoredRun) -> dict[int, Path]:
        files = sorted((run.path / folder.SNAPSHOTS).glob("*-[0-9]*.pt"))
        return {int(file.stem.rpartition("-")[2]): file for file in files}

    if not moments:
        whole = len(stored) == 1 and stored[0].file.name == folder.CHECKPOINT
        first = list(snapshots(stored[0]).values())[:1] if whole else []
        return [*map(StoredRun, first), *stored]
    chosen = []
    for run, moment in zip(stored * 2, moments, strict=False):
        kept = snapshots(run)
        if moment not in kept:
            has = (
                f"It has {', '.join(map(str, kept))}."
                if kept
                else "Set snapshot_every to keep some."
            )
            raise ZooError(f"{run.path} has no snapshot at {moment}. {has}")
        chosen.append(StoredRun(kept[moment]))
    return chosen


def with_data(
    run: StoredRun, agent: AgentChoice | None, data: Path | None, task: int | None
) -> tuple[str, Any]:
    """The checkpoint's moment, and its learner holding the data to look at."""
    state = run.load(buffer=True)
    config = run.config(state, agent)
    if isinstance(config, ContinualConfig):
        changes = {"data": str(data)} if data else {}
        config = config.changed(device="cpu", compile=False, **changes)
        job: Any = launch.new_job(launch.resolved(config), Progress(quiet=True))
        job.restore(state)
        if task and task > config.run.tasks:
            raise ZooError(f"{run.path} has only {config.run.tasks} tasks.")
        job.load_task((task or max(1, job.done)) - 1)
        return f"task {job.done:,}", job.agent
    if data or task:
        raise ZooError(f"--data and --task are for supervised runs, and {run.path} is an agent's.")
    if "buffer" not in state["agent"]:
        state["agent"]["buffer"] = StoredRun(run.path).load(buffer=True)["agent"]["buffer"]
    if not state["agent"]["buffer"]["added"]:
        raise ZooError(f"{run.path} has no transitions in its checkpoint yet.")
    return f"step {state['step']:,}", Policy(run.train_config(state, agent), state).agent


def flow(agent: Any) -> tuple[Rows, Rows]:
    """Per layer: three norms for each batch, and each unit's mean |activation| and ReDo score."""
    batches: Rows = []
    units: Rows = []
    for part in agent.parts:
        part.network.requires_grad_(True)
        layers, generator = part.network.layers, seeded(0)
        members = list(measures.by_member(part, layers))
        sums: dict[Any, Any] = defaultdict(float)
        order = torch.randperm(agent.stored, generator=generator)
        size = min(agent.settings.batch_size, len(order))
        for number, rows in enumerate(order.split(size), 1):
            with part.network.recording() as seen:
                loss = agent.probe_rows(part, rows, generator).loss()
            outputs = [seen[layer][1] for layer in layers]
            gradients = torch.autograd.grad(loss, [*(x.weight for x in layers), *outputs])
            found = {}
            for place, layer in enumerate(layers):
                output = outputs[place].detach()
                sums[layer] += layer.by_unit(output).abs().mean(-2).double() * len(rows)
                found[layer] = output, gradients[place], gradients[len(layers) + place]
            # The norms of a short last batch would not compare with the others.
            for name, place, layer, index in members if len(rows) == size else ():
                norms = dict(
                    zip(NORMS, (t[index].norm().item() for t in found[layer]), strict=True)
                )
                batches.append({"network": name, "layer": place, "batch": number, **norms})
        for name, place, layer, index in (member for member in members if member[2].hidden):
            means = sums[layer][index] / len(order)
            figures = zip(means.tolist(), unit_scores(means[None]).tolist(), strict=True)
            where = {"network": name, "layer": place}
            units += [
                {**where, "unit": unit, "mean_activation": mean, "score": score}
                for unit, (mean, score) in enumerate(figures)
            ]
    return batches, units


def inspect(
    runs: list[Path],
    out: Path,
    moments: list[int],
    agent: AgentChoice | None = None,
    data: Path | None = None,
    task: int | None = None,
) -> list[Path]:
    from .inspection_plots import draw

    chosen = choose(runs, moments)
    found: dict[str, tuple[Rows, Rows]] = {}
    paths = [run.path.resolve() for run in chosen]
    for run, path in zip(chosen, paths, strict=True):
        moment, learner = with_data(run, agent, data, task)
        name = str(path.relative_to(os.path.commonpath([p.parent for p in paths])))
        found[moment if len(set(paths)) == 1 else f"{name}, {moment}"] = flow(learner)
    out.mkdir(parents=True, exist_ok=True)
    tables = {}
    for index, name in enumerate(("gradient_flow", "units")):
        rows = [
            {"checkpoint": label, **row} for label, both in found.items() for row in both[index]
        ]
        tables[out / f"{name}.csv"] = pd.DataFrame(rows)
    for path, table in tables.items():
        write_csv(table, path)
    batches, units = tables.values()
    return [*tables, *draw(batches, units, out)]
