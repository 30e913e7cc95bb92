"""Gives each run of a sweep the folder that it has already, or one that shows its values."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ..config import yamlfile
from ..config.config import Config, TrainConfig
from ..config.settings import INCIDENTAL_KEYS
from ..reports.labels import shown
from ..store import folder
from ..store.stored import StoredRun
from .experiment import run_folder

LONGEST = 60  # of the values in a folder's name
FIRST_END = "first-steps.yaml"  # in a run that was extended: the steps that its folder is named for


def swept(configs: Mapping[Path, Config]) -> dict[Path, list[str]]:
    """For each run, its settings that differ among the runs of its agent and task."""
    flats = {path: config.flat() for path, config in configs.items()}
    seen: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for path, config in configs.items():
        for key in flats[path].keys() - {"seed", *INCIDENTAL_KEYS}:
            seen[config.agent, config.title, key].add(shown(flats[path][key]))
    return {
        path: [
            f"{k}={shown(v)}" for k, v in flats[path].items() if len(seen[c.agent, c.title, k]) > 1
        ]
        for path, c in configs.items()
    }


def plain(name: str) -> str:
    """A folder's name without the values in it."""
    return re.sub(r",.*(?=_[0-9a-f]{8}$)", "", name)


def first_end(run: Path) -> int | None:
    file = run / FIRST_END if (run / FIRST_END).is_file() else run / folder.CONFIG
    return yamlfile.read(file).get("steps")


def placed(
    runs: Mapping[Path, Config], out: Path, sources: Mapping[Path, StoredRun]
) -> dict[Path, Path]:
    """`runs` are by `run_folder`. Gives the folder in `out` for each of those names."""
    there: dict[str, list[Path]] = defaultdict(list)
    for parent in (path for path in sorted(out.glob("*_*")) if path.is_dir()):
        there[plain(parent.name)].append(parent)
    found, words = dict[Path, Path](), swept(runs)
    for path in runs:  # Unless it has been extended since, a run stays where it is.
        named = (parent / path.name for parent in there.get(path.parent.name, ()))
        for run in (x for x in named if x.exists() and not (x / FIRST_END).exists()):
            found[path] = run
    for path, config in sorted(runs.items(), key=lambda run: run[1].flat().get("steps", 0)):
        stem, _, code = path.parent.name.rpartition("_")
        if path not in found and isinstance(config, TrainConfig):
            kin = (x / path.name for name in there if name.startswith(stem) for x in there[name])
            free = (x for x in kin if x not in found.values() and (x / folder.CONFIG).is_file())
            if earlier := [x for x in free if goes_on_as(x, config, sources.get(path))]:
                found[path] = max(earlier, key=lambda x: yamlfile.read(x / folder.CONFIG)["steps"])
        if path not in found:
            values = re.sub(r"[^\w.,=+-]+", "", "".join(f",{x}" for x in words[path]))[:LONGEST]
            new = (out / f"{stem}{values}{',again' * n}_{code}" for n in itertools.count())
            parents = itertools.chain(there.get(path.parent.name, ()), new)
            found[path] = next(x / path.name for x in parents if not (x / path.name).exists())
    return found


def goes_on_as(run: Path, config: TrainConfig, source: StoredRun | None) -> bool:
    """Whether a stored run is this one with an earlier end. A decay depends on the end."""
    values, first = yamlfile.read(run / folder.CONFIG), first_end(run)
    decays = config.learner.final_learning_rate is not None and not config.learner.decay_updates
    if (
        decays
        or not first
        or values["steps"] > config.run.steps
        or first % config.run.action_repeat
    ):
        return False
    return run_folder(config.changed(steps=first), source).parent.name == plain(run.parent.name)


def note_first_end(run: Path) -> None:
    folder.write_text(run / FIRST_END, yamlfile.dump({"steps": first_end(run)}))
