"""Names what tells pools of runs apart."""

from collections import defaultdict
from typing import Any

from ..config.defaults import defaults
from .runs import Run

# These say how a run came about, as does each env.ARGUMENT. A run of any agent may lack them.
ORIGIN_KEYS = "from", "resumed_from", "env_code"
SWITCHES = "adalin", "layer_norm"  # of the networks; the name of a method that needs one implies it


def shown(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    if isinstance(value, dict):
        return f"{{{', '.join(sorted(f'{key}: {shown(item)}' for key, item in value.items()))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(shown, value))}]"
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def own_defaults(agent: str) -> dict[str, Any]:
    """The settings that a built-in agent adds or changes, which its name already implies."""
    common, own = defaults("sac", False), defaults(agent, False)
    return {k: v for k, v in own.items() if k not in common or (k in SWITCHES and v != common[k])}


def is_origin(key: str) -> bool:
    return key in ORIGIN_KEYS or key.startswith("env.")


def is_usual(run: Run, key: str) -> bool:
    """Whether the run has this setting from the packaged defaults."""
    return key in run.usual and shown(run.usual[key]) == shown(run.settings.get(key))


def unequal(runs: list[Run]) -> set[str]:
    """The settings in which these runs differ, or which only some of them have."""
    names = {key for run in runs for key in run.settings}
    return {key for key in names if len({shown(run.settings.get(key)) for run in runs}) > 1}


def name(runs: list[Run]) -> list[tuple[str, dict[str, str]]]:
    """From one run of each pool: its agent with the source, and the settings to be named."""
    across: dict[tuple[str, str], set[str]] = defaultdict(set)
    within: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    kin: dict[tuple[str, str, str], list[Run]] = defaultdict(list)
    ours: dict[str, list[Run]] = defaultdict(list)
    implied = {agent: own_defaults(agent) for agent in {run.agent for run in runs}}
    for run in runs:
        kin[run.task, run.agent, run.source].append(run)
        if not run.source:
            ours[run.task].append(run)
        for key, value in run.settings.items():
            # An agent's file is the same on every task, unless it was edited.
            within["" if key == "file" else run.task, run.agent, key].add(shown(value))
            if not (key in SWITCHES and key in implied[run.agent]):
                across[run.task, key].add(shown(value))
    varied = {key for (_, key), values in across.items() if len(values) > 1}
    varied |= {key for found in ours.values() for key in unequal(found) if is_origin(key)}
    varied_in = {(agent, key) for (_, agent, key), values in within.items() if len(values) > 1}
    varied_in |= {(agent, key) for (_, agent, _), found in kin.items() for key in unequal(found)}
    swept = {key for _, key in varied_in}
    several_sources = len({run.source for run in runs}) > 1
    names, order = [], dict.fromkeys(key for run in runs for key in run.settings)
    alike: dict[tuple[object, ...], list[tuple[Run, dict[str, str]]]] = defaultdict(list)
    for run in runs:
        agent = f"{run.agent} ({run.source})" if run.source and several_sources else run.agent
        differences = {
            key: shown(value)
            for key in order
            if (value := run.settings.get(key)) is not None
            if key != "adalin_alpha" or run.settings.get("adalin", True)
            if (run.agent, key) in varied_in
            or (key in varied and key != "file" and implied[run.agent].get(key) != value)
            if not is_usual(run, key) or (key in swept and value is not False)
        }
        names.append((agent, differences))
        alike[run.task, agent, *differences.items()].append((run, differences))
    # Two pools never share a label, even if what tells them apart has no effect.
    for twins in alike.values():
        for key in sorted(unequal([run for run, _ in twins])):
            for run, differences in twins:
                if run.settings.get(key) is not None:
                    differences[key] = shown(run.settings[key])
    return names
