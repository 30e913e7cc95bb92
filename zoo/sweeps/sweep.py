"""Brings all runs of an experiment to their end, and writes its report."""

import contextlib
from collections import defaultdict
from pathlib import Path
from typing import Any

from ..config.config import Config
from ..config.defaults import with_defaults
from ..config.settings import INCIDENTAL_KEYS
from ..errors import Interrupted, ZooError
from ..reports.look import Look
from ..store import checkpoint, folder
from ..store.stored import StoredRun
from ..training import launch
from ..training.progress import Progress
from ..usercode import data_files, identity
from ..usercode.pinning import pinned
from . import cluster, experiment, placement, places, pool
from .orders import Order


def status(path: Path, config: Config) -> str:
    if not (path / folder.CONFIG).exists():
        return "new"
    run, planned = StoredRun(path), config.flat()
    stored = with_defaults(run.values)
    remedy = "Move that run out of the sweep's folder, or choose another --out."
    for key in sorted({*stored} & {*planned} - {*INCIDENTAL_KEYS, "agent", "method", "data"}):
        wanted = list(planned[key]) if isinstance(planned[key], tuple) else planned[key]
        longer = key == "steps" and wanted > stored[key]
        if wanted not in ("auto", stored[key]) and not longer:
            raise ZooError(
                f"{path} now has {key}: {stored[key]}, and the experiment has {wanted}. {remedy}"
            )
    record = run.provenance()
    other_code = "agent_code" in record and identity.edited(record, identity.record(config))
    if other_code or record.get("earlier"):
        raise ZooError(f"{path} was resumed with other code or other settings. {remedy}")
    if "recipe" in run.labels():
        raise ZooError(f"{path} was trained with the first recipe of r3-auto. {remedy}")
    if edited := data_files.edited(record.get("data_files", {}), config.agent_code):
        raise ZooError(
            f"{', '.join(edited)} has changed since {path} read it. Change it back, or choose "
            "another --out to train with the new data."
        )
    try:
        state = checkpoint.load(path / folder.CHECKPOINT, buffer=False)
    except ZooError:
        return "resume"  # which starts it again, or says what is wrong
    return "finished" if launch.is_finished(state, config) else "resume"


def listing(runs: dict[Path, Config], states: dict[Path, str]) -> list[str]:
    flats = [config.flat() for config in runs.values()]
    seen: dict[str, set[str]] = defaultdict(set)
    for key, value in (item for flat in flats for item in flat.items()):
        seen[key].add(repr(value))
    skipped = {"seed", "agent", "env", "method", "benchmark", *INCIDENTAL_KEYS}
    width = max(len(str(path)) for path in runs)
    lines = []
    for (path, config), flat in sorted(
        zip(runs.items(), flats, strict=True), key=lambda r: r[0][0]
    ):
        varied = [f"{k}={v}" for k, v in flat.items() if len(seen[k]) > 1 and k not in skipped]
        updates = f"{launch.planned_updates(config):>12,} updates"
        lines.append(f"{states[path]:9}{path!s:{width}} {updates}  {' '.join(varied)}".rstrip())
    return lines


def counted(runs: dict[Path, Config], states: dict[Path, str]) -> str:
    updates = sum(launch.planned_updates(config) for config in runs.values())
    finished = [*states.values()].count("finished")
    return f"{len(runs):,} runs with {updates:,} updates; {finished:,} are finished"


def complete(
    title: str,
    runs: dict[Path, Config],
    out: Path,
    on: str,
    options: dict[str, Any],
    sources: dict[Path, StoredRun] | None = None,
) -> pool.Failures:
    """Start or resume those of the runs, in folders below `out`, that are not finished."""
    states, sources = {path: status(path, config) for path, config in runs.items()}, sources or {}
    orders = [
        Order(c.flat(), path, str(path.relative_to(out)), sources.get(path), True, c.codes)
        for path, c in runs.items()
        if states[path] != "finished"
    ]
    for config in (config for config in runs.values() if not pool.is_portable(config)):
        raise ZooError(f"Only this process knows {config.task}. Name its module, as module:Id.")
    carry_out = cluster.backend(on, options)
    folder.check_free(out)
    placement.check(orders, runs, on == "local")
    Progress().say(f"{title}: {counted(runs, states)}. They are in {out}")
    for path, config in runs.items():
        steps = config.flat().get("steps")
        if states[path] == "resume" and StoredRun(path).values.get("steps") != steps:
            places.note_first_end(path)
    try:
        return carry_out(orders, out) if orders else {}
    except Interrupted as stop:
        raise Interrupted(
            f"{stop} The same command goes on from the checkpoints.", stop.signal
        ) from None


def sweep(
    name: str,
    overrides: dict[str, Any],
    out: Path | None,
    on: str,
    options: dict[str, Any],
    dry_run: bool,
) -> Path:
    plan = experiment.load(name, overrides)
    out = out or Path("runs", plan.name)
    look, folders = Look.of(plan.look), places.placed(plan.runs, out, plan.sources)
    runs = {folders[path]: config for path, config in plan.runs.items()}
    if look.named:
        from ..reports.report import check_labels

        check_labels(runs, look)
    if dry_run:
        states = {path: status(path, config) for path, config in runs.items()}
        Progress().say("\n".join([*listing(runs, states), counted(runs, states)]))
        return out
    sources = {folders[path]: source for path, source in plan.sources.items()}
    failures = complete(plan.name, runs, out, on, options, sources)

    from ..reports.inspection import inspect
    from ..reports.report import write_report

    begun = [path for path in runs if (path / folder.CONFIG).exists()]
    # If every run failed, the failures are what the user needs to see.
    with contextlib.suppress(*[ZooError] * bool(failures)):
        figures = {}
        for path in (path for path in begun if plan.inspect and path not in failures):
            place = out / "report" / "inspect" / path.relative_to(out)
            with pinned(*runs[path].codes):
                figures[str(path.relative_to(out))] = inspect([path], place, [])
        Progress().say(f"Report: {write_report(begun, out / 'report', plan.name, figures, look)}")
    if failures:
        raise ZooError(pool.failure_summary(failures, len(runs)))
    return out
