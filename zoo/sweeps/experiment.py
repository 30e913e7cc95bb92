"""Expands an experiment's file into its runs."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config import catalog, yamlfile
from ..config.assembly import environment_name, from_flat
from ..config.config import Config, ContinualConfig
from ..config.defaults import without_later_defaults
from ..config.listing import HYPERPARAMS, packaged_names
from ..config.methods import split
from ..config.settings import INCIDENTAL_KEYS, digest
from ..envs import datasets
from ..envs.registry import loosely
from ..errors import ZooError, unknown
from ..store import folder
from ..store.stored import StoredRun
from ..training import branching, launch
from ..usercode import identity

# One list is one value of these.
LIST_KEYS = (
    "action_bounds",
    "conv_channels",
    "task_envs",
    "task_env_kwargs",
    "task_gravity",
    "task_friction",
    "task_motors",
)
NAME_KEYS = {"agent", "env"}, {"method", "benchmark"}
MAX_RUNS = 100_000


@dataclass(frozen=True)
class Experiment:
    name: str
    runs: dict[Path, Config]  # by their folder inside the sweep's
    inspect: bool
    look: dict[str, Any]  # of its report
    sources: dict[Path, StoredRun]  # of the runs that are branches


def run_folder(config: Config, source: StoredRun | None = None) -> Path:
    """Named for all that the results depend on, so that changed settings get a new folder.

    Defaults are left out of the hash: a setting that a later version adds does not change it.
    """
    defaults = config.schema.defaults
    values = {k: v for k, v in config.flat().items() if k not in defaults or v != defaults[k]}
    ignored = {"seed", *INCIDENTAL_KEYS} - {"snapshot_every", "snapshot_buffer"}
    values = {key: value for key, value in values.items() if key not in ignored}
    if config.agent_code.sources:  # By its content, so that the project may be moved.
        values[next(iter(config.names))] = "+".join(
            piece.kind.__name__ if piece.code else piece.name for piece in config.recipe.pieces
        )
    if code := identity.labels(identity.record(config)):
        values["user's code"] = code
    if source:
        state = source.load(buffer=False)
        then = identity.settings_in(state["config"])
        seed = then["seed"] if then["seed"] != config.run.seed else None
        made = {k: v for k, v in then.items() if k not in ("seed", "steps", *INCIDENTAL_KEYS)}
        values["from"] = without_later_defaults(made), source.labels(), state["step"], seed
    if isinstance(config, ContinualConfig) and config.run.data:
        values["data"] = datasets.load(config.run.dataset, config.run.data).checksum
    return Path(folder.safe_name(*launch.label(config), digest(values)), f"seed-{config.run.seed}")


def check_steady(source: StoredRun) -> None:
    """A sweep's runs start at different times, and all must find the same checkpoint."""
    moves = source.file.name == folder.CHECKPOINT
    if moves and source.load(buffer=False)["reviewed"] < source.values["steps"]:
        raise ZooError(f"{source.path} is not finished. Finish it, or name one of its snapshots.")


def choices(key: str, value: Any) -> list[Any]:
    value = list(value) if isinstance(value, range) else value
    if not isinstance(value, list) or (
        key in LIST_KEYS and not any(isinstance(v, list) for v in value)
    ):
        return [value]
    if not value:
        raise ZooError(f"{key} is an empty list, which leaves no runs. Give it a value.")
    return value


def points(grid: dict[str, Any]) -> Iterator[dict[str, Any]]:
    axes = [choices(key, value) for key, value in grid.items()]
    if math.prod(map(len, axes)) > MAX_RUNS:
        raise ZooError(f"The grid has over {MAX_RUNS:,} runs. Split the experiment.")
    return (dict(zip(grid, point, strict=True)) for point in itertools.product(*axes))


def beside(file: Path, grid: dict[str, Any]) -> dict[str, Any]:
    """The paths in an experiment's file are relative to that file."""

    def placed(key: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if key == "from":
            return str(file.parent / Path(value).expanduser())
        return "+".join(
            str(file.parent / Path(x).expanduser()) if key == "data" or catalog.agent_file(x) else x
            for x in ([value] if key == "data" else split(value))
        )

    keys = [key for key in ("agent", "method", "data", "from") if key in grid]
    return grid | {key: [placed(key, value) for value in choices(key, grid[key])] for key in keys}


def check_keys(grids: list[dict[str, Any]], overrides: dict[str, Any], bases: list[Config]) -> None:
    """A key must apply to some run or, in the file, to an agent that `overrides` has replaced."""

    def stray(keys: Iterable[Any], configs: list[Config]) -> list[str]:
        names = (key for key in map(str, keys) if key != "from")
        return [key for key in names if not any(c.schema.has(key) for c in configs)]

    keys = stray((key for grid in grids for key in grid), bases)
    if keys and (kind := bases[0].name_keys[0]) in overrides:
        names = {name for grid in grids if kind in grid for name in choices(kind, grid[kind])}
        keys = stray(keys, [from_flat(bases[0].names | {kind: name}) for name in names])
    if keys := keys + stray(overrides, bases):
        settings = {key for config in bases for key in config.flat()}
        raise unknown("setting of these runs called", keys[0], settings, "`zoo config` lists all.")


def file_of(experiment: str) -> Path:
    file = Path(experiment).expanduser()
    if experiment in (known := packaged_names("experiments")):
        file = HYPERPARAMS / "experiments" / f"{experiment}.yaml"
    elif not file.is_file():
        raise unknown("experiment", experiment, known, "Name one of `zoo list`, or a YAML file.")
    return file


def is_range(key: str, value: Any) -> bool:
    if not isinstance(value, dict) or (
        key.partition(".")[0].endswith("env_kwargs") and "." not in key
    ):
        return False
    return bool({"low", "high", "choices"} & set(value))


def load(experiment: str, overrides: dict[str, Any], without: Iterable[str] = ()) -> Experiment:
    """The keys in `without` keep their defaults, whatever the file says."""
    file = file_of(experiment)
    common = {key: value for key, value in yamlfile.read(file).items() if key not in without}
    if not isinstance(look := common.pop("report", {}), dict):
        raise ZooError(f"{file}: report must hold options, such as `baseline: sac`.")
    variants, inspect = common.pop("variants", [{}]), common.pop("inspect", False)
    if not (isinstance(variants, list) and variants and all(isinstance(v, dict) for v in variants)):
        raise ZooError(f"{file}: variants must be a list, each of whose items holds settings.")
    if not isinstance(inspect, bool):
        raise ZooError(f"{file}: inspect must be true or false.")
    written = [beside(file, common | variant) for variant in variants]
    grids = [grid | overrides for grid in written]
    for key in (k for grid in grids for k, value in grid.items() if is_range(str(k), value)):
        raise ZooError(
            f"{file}: {key} is a range. Only `zoo tune` takes one, and not under variants."
        )
    # This task needs OpenGL, which must be chosen before any other loads the simulator.
    for env in (env for grid in grids for env in choices("env", grid.get("env"))):
        if loosely(str(env)) == "quadruped-escape":
            environment_name(env)

    runs: dict[Path, Config] = {}
    bases: dict[str, Config] = {}
    sources: dict[Path, StoredRun] = {}
    for point in (point for grid in grids for point in points(grid)):
        pair = [keys for keys in NAME_KEYS if keys <= set(point)]
        if len(pair) != 1 or not all(isinstance(point[key], str) for key in pair[0]):
            raise ZooError(
                f"{file}: each run needs an agent and an env, or a method and a benchmark."
            )
        names = {key: point[key] for key in sorted(pair[0])}
        if repr(names) not in bases:
            bases[repr(names)] = from_flat(names)
        base = bases[repr(names)]
        own = {k: v for k, v in point.items() if base.schema.has(str(k))}
        layers = [{k: v for k, v in own.items() if (k in overrides) == late} for late in (0, 1)]
        if source := StoredRun(str(point["from"])) if point.get("from") else None:
            if "agent" not in names:
                raise ZooError(f"{file}: a supervised run cannot be a branch. Delete `from`.")
            check_steady(source.of_an_agent())
            config: Config = branching.branch_config(names["agent"], names["env"], source, *layers)
        else:
            config = base.changed(*layers)
        runs.setdefault(path := run_folder(config, source), config)
        sources |= {path: source} if source else {}
    check_keys(written, overrides, list(bases.values()))
    by_seed = dict(sorted(runs.items(), key=lambda run: run[1].run.seed))
    return Experiment(file.stem, by_seed, inspect, look, sources)
