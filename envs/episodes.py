"""Records of episodes: enough to play them again, and to tell whether they went the same way."""

import json
from array import array
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch


@dataclass
class Episode:
    seed: int | None = None
    generators: Any = None  # their states before a reset without a seed
    rewound: bool = False  # whether they were set to those states, and did not run on to them
    task: int = 0  # of a sequence
    actions: "array[float]" = field(default_factory=lambda: array("f"))
    checksum: int | None = 0  # of all observations; None where a checkpoint has only the last
    total: float = 0.0  # of the rewards
    over: bool = False

    def difference(self, other: "Episode") -> str:
        """How another playing of the same actions went otherwise, or ""."""
        if self.checksum not in (None, other.checksum):
            return "other observations"
        if self.total != other.total:
            return "other rewards"
        same_end = (self.over, len(self.actions)) == (other.over, len(other.actions))
        return "" if same_end else "another end"


def as_json(value: Any) -> str:
    return json.dumps(value, default=np.ndarray.tolist)


def packed(episodes: list[Episode]) -> dict[str, Any]:
    """For a checkpoint. In `table`, float64 holds the whole numbers exactly."""
    rows = [
        (-1 if e.seed is None else e.seed, len(e.actions), e.checksum, e.total, e.over, e.task)
        for e in episodes
    ]
    actions = bytearray().join(episode.actions for episode in episodes)
    return {
        "table": torch.from_numpy(np.array(rows, np.float64)),
        "actions": torch.from_numpy(np.frombuffer(actions, np.float32)),
        "rewound": {i: as_json(e.generators) for i, e in enumerate(episodes) if e.rewound},
    }


def unpacked(state: dict[str, Any]) -> list[Episode]:
    episodes, actions, end = [], state["actions"].numpy(), 0
    for index, (seed, count, checksum, total, over, *task) in enumerate(state["table"].tolist()):
        start, end = end, end + int(count)
        generators = json.loads(state["rewound"].get(index, "null"))
        own = array("f", actions[start:end].tobytes())
        episode = Episode(None if seed < 0 else int(seed), generators, bool(generators))
        episode.task = int(task[0]) if task else 0
        episode.actions, episode.checksum = own, int(checksum)
        episode.total, episode.over = total, bool(over)
        episodes.append(episode)
    return episodes
