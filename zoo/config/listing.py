"""The text of `zoo list`."""

import importlib.resources
import textwrap
from pathlib import Path

from ..agents import AGENTS, ARCHITECTURES, BASELINES, METHOD_NAMES

HYPERPARAMS = Path(str(importlib.resources.files("zoo.hyperparams")))


def packaged_names(subfolder: str = "") -> list[str]:
    names = (file.stem for file in (HYPERPARAMS / subfolder).glob("*.yaml"))
    return sorted((name for name in names if name != "default"), key=lambda n: (n[0].isupper(), n))


def method_names() -> list[str]:
    return list(dict.fromkeys(METHOD_NAMES.get(agent, agent) for agent in AGENTS))


def section(title: str, words: list[str]) -> str:
    body = textwrap.wrap(", ".join(words), 96, break_on_hyphens=False)
    return "\n  ".join([title, *body])


def overview() -> str:
    agents, baselines = (
        [f"  {name:18}{entry.summary}" for name, entry in entries.items()]
        for entries in (AGENTS, BASELINES)
    )
    sections = [
        "\n".join(
            ["Agents (or your own .py file); join several with +, as in r3-init+l2-init", *agents]
        ),
        "\n".join(["Baselines, which take any of those methods, as in simba+redo", *baselines]),
        section("Environments with their own settings", packaged_names())
        + "\n  Any other DeepMind Control task, or Gymnasium id with Box actions, works too.",
        section("Sequences of tasks, in the place of an environment", packaged_names("sequences")),
        section("Methods for `zoo continual`", method_names()),
        section("Architectures, as in resnet18+redo", list(ARCHITECTURES)),
        section("Benchmarks", packaged_names("benchmarks")),
        section("Experiments for `zoo sweep`", packaged_names("experiments")),
    ]
    return "\n\n".join([*sections, "`zoo list NAME` explains the settings of one."])
