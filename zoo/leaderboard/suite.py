"""The standard suite: which runs it has, and what a run scores."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ..config import catalog, yamlfile
from ..config.assembly import train_config
from ..config.checking import keys
from ..config.config import TrainConfig
from ..config.listing import HYPERPARAMS
from ..config.settings import INCIDENTAL_KEYS, TrainSettings
from ..errors import ZooError, unknown
from ..reports.labels import shown
from ..reports.stats import thirds

FILE = HYPERPARAMS / "bench" / "suite.yaml"
LEADERBOARD = HYPERPARAMS / "bench" / "leaderboard.csv"


@dataclass(frozen=True)
class Suite:
    version: int
    seeds: list[int]
    quick_seeds: list[int]
    sequences: dict[str, dict[str, float]]  # the late returns that score 0 and 1: random, fresh

    @classmethod
    def read(cls) -> Self:
        return cls(**yamlfile.read(FILE))

    def entrants(
        self, agents: Iterable[str], settings: Mapping[str, Any]
    ) -> dict[str, list[TrainConfig]]:
        """By its label, each agent's run on each sequence. It takes those settings that it has."""
        for key in settings:
            if key.partition(".")[0] in {*keys(TrainSettings), "agent", "env"} - {*INCIDENTAL_KEYS}:
                raise ZooError(f"{key} is part of the suite. To vary it, use `zoo sweep`.")
        found: dict[str, list[TrainConfig]] = {}
        for agent in agents:
            configs = [train_config(agent, sequence) for sequence in self.sequences]
            own = {key: value for key, value in settings.items() if configs[0].schema.has(key)}
            changed = [config.changed(own) for config in configs]
            if (name := label(configs, changed)) in found:
                raise ZooError(f"Two agents are called {name}. Give each once, or rename a file.")
            found[name] = changed
        for key in settings:
            if not any(configs[0].schema.has(key) for configs in found.values()):
                known = {key for configs in found.values() for key in configs[0].flat()}
                raise unknown("setting of these agents called", key, known, "See `zoo list NAME`.")
        return found

    def scores(self, table: pd.DataFrame) -> pd.Series:
        """For rows with a `sequence` and its `late_return`."""
        anchors = pd.DataFrame(self.sequences).T.loc[table["sequence"]].set_axis(table.index)
        return (table["late_return"] - anchors["random"]) / (anchors["fresh"] - anchors["random"])


def label(usual: list[TrainConfig], changed: list[TrainConfig]) -> str:
    """The agent, with the settings that are not the suite's."""
    own = {
        key: value
        for before, after in zip(usual, changed, strict=True)
        for key, value in sorted(after.flat().items())
        if value != before.flat()[key] and key not in INCIDENTAL_KEYS
    }
    words = (f"{key}={shown(value)}" for key, value in own.items())
    return ", ".join([catalog.short_name(usual[0].agent), *words])


def outcome(run: Path) -> dict[str, float]:
    """The mean return of the last third of the tasks, and that of all."""
    returns = pd.read_csv(run / "tasks.csv")["return"].dropna().to_numpy()
    return {"late_return": thirds(returns)[-1].mean(), "mean_return": returns.mean()}
