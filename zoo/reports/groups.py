"""Pools runs that differ only in their seed, and names what tells the pools apart."""

import dataclasses
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pandas as pd

from .. import catalog
from ..agents import AGENTS
from ..agents.sac import SAC
from ..envs.registry import loosely
from ..settings import keys
from .runs import Run


@dataclass
class Group:
    runs: list[Run]
    name: str = ""  # the agent, and the source of its curves
    score: str = ""  # the measure by which all runs on this task are judged
    differences: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def first(self) -> Run:
        return self.runs[0]

    def label(self, without: str = "") -> str:
        named = [f"{key}={value}" for key, value in self.differences.items() if key != without]
        return ", ".join([self.name, *named])

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.finished]

    def by_seed(self, measure: str) -> pd.DataFrame:
        return pd.concat([run.curve[measure].dropna() for run in self.runs], axis=1).sort_index()


def shown(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, int | float) else str(value)


def pooled(runs: list[Run], notes: list[str]) -> list[Group]:
    """A seed that is there twice counts once, with the run that got furthest."""
    spellings: dict[str, str] = {}
    pools: dict[Any, dict[str, Run]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: bool(run.source)):
        run.task = spellings.setdefault(loosely(run.task), run.task)
        settings = frozenset((k, shown(v)) for k, v in run.settings.items() if v is not None)
        seeds = pools[run.task, run.agent, run.source, settings]
        if other := seeds.get(run.seed):
            run, spare = sorted([other, run], key=lambda run: -len(run.curve))
            notes.append(
                f"{spare.origin} has the settings and seed of {run.origin}, and is left out."
            )
        seeds[run.seed] = run
    groups = [Group(list(seeds.values())) for seeds in pools.values()]
    lacking = {
        (r.task, m) for r in runs if len(r.curve) for m, n in r.curve.count().items() if not n
    }
    for group in groups:
        measures = group.first.kind.measures
        group.score = next(
            (m for m in measures if (group.first.task, m) not in lacking), measures[0]
        )
    name(groups)
    order = [*AGENTS, "none"]
    return sorted(groups, key=lambda group: rank(group, order))


def rank(group: Group, order: list[str]) -> tuple[Any, ...]:
    """Our runs first, the baseline first among them, and numbers in rising order."""
    run = group.first
    place = order.index(run.agent) % len(AGENTS) if run.agent in order else len(order)
    values = [run.settings[key] for key in group.differences]
    numeric = [(0, v, "") if isinstance(v, int | float) else (1, 0, str(v)) for v in values]
    return run.task, run.source, place, run.agent, numeric


def own_defaults(agent: str) -> dict[str, Any]:
    """The settings that a built-in agent adds or changes, which its name already implies."""
    if agent not in AGENTS:
        return {}
    common, own = vars(SAC.Settings()), vars(catalog.find(agent)[1].Settings())
    return {
        k: v
        for k, v in own.items()
        if k not in keys(SAC.Settings) or (k == "adalin" and v != common[k])
    }


def name(groups: list[Group]) -> None:
    across: dict[tuple[str, str], set[str]] = defaultdict(set)
    within: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    implied = {agent: own_defaults(agent) for agent in {group.first.agent for group in groups}}
    for run in (group.first for group in groups):
        for key, value in run.settings.items():
            within[run.task, run.agent, key].add(shown(value))
            if not (key == "adalin" and key in implied[run.agent]):
                across[run.task, key].add(shown(value))
    varied = {key for (_, key), values in across.items() if len(values) > 1}
    varied_in = {(agent, key) for (_, agent, key), values in within.items() if len(values) > 1}
    several_sources = len({group.first.source for group in groups}) > 1
    for group in groups:
        run = group.first
        group.name = f"{run.agent} ({run.source})" if run.source and several_sources else run.agent
        group.differences = {
            key: shown(value)
            for key, value in run.settings.items()
            if value is not None and (key != "adalin_alpha" or run.settings.get("adalin", True))
            if (run.agent, key) in varied_in
            or (key in varied and key != "file" and implied[run.agent].get(key) != value)
        }
    # A setting that one group lacks, as when it comes from an older version, must show too.
    alike: dict[tuple[str, str], list[Group]] = defaultdict(list)
    for group in groups:
        alike[group.first.task, group.label()].append(group)
    for twins in alike.values():
        for group in twins:
            for key, value in group.first.settings.items():
                if (
                    any(twin.first.settings.get(key) is None for twin in twins)
                    and value is not None
                ):
                    group.differences[key] = shown(value)
