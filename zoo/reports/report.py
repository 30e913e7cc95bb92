"""Writes a report: figures, a Markdown page, a LaTeX table and a CSV of all curves."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from .. import plots
from ..envs.registry import loosely
from ..errors import ZooError
from . import tables, text
from .curves import read_curves
from .figures import FORMATS, Sheets
from .groups import Group, pooled
from .runs import RL, SUPERVISED, Run, read_run, run_folders

COLUMNS = (
    "`final` is the last point and `area` the curve's mean height, each as mean ± sd over the "
    "finished seeds. The IQM is that of `final`, with a bootstrap interval; with few seeds, such "
    "an interval is too narrow."
)
DROP = " `drop` is the return just before a measured intervention less the return just after."


def gather(paths: list[Path], notes: list[str]) -> list[Run]:
    files = {path.resolve(): path for path in paths if path.is_file()}
    folders = {f.resolve(): f for path in paths if not path.is_file() for f in run_folders(path)}
    runs = [read_run(path) for path in folders.values()]
    ends: dict[str, float] = {}
    for run in runs:
        task = loosely(run.task)
        ends[task] = max(ends.get(task, 0), run.settings.get(run.kind.end, 0))
    for path in files.values():
        for run in read_curves(path, notes):
            if sum(other.stem == path.stem for other in files.values()) > 1:
                run.source = f"{path.parent}/{run.source}"
            end = ends.get(loosely(run.task), 0)
            if run.curve.index[0] <= end < run.curve.index[-1]:
                run = dataclasses.replace(run, curve=run.curve.loc[:end])
                notes.append(
                    f"{path}: {run.task} is cut at {run.kind.x} {end:,}, the end of the runs."
                )
            runs.append(run)
    notes += [f"{run.origin} is unfinished." for run in runs if not run.finished and not run.source]
    if not any(len(run.curve) for run in runs):
        raise ZooError("No run has reached its first evaluation yet.")
    return runs


def section(groups: list[Group], out: Path) -> tuple[list[str], str]:
    """Draws one kind of runs. Gives its paragraphs, and its table in LaTeX."""
    kind, sheets, comparison = groups[0].first.kind, Sheets(groups), tables.compare(groups)
    prefix = "" if kind is RL else "supervised-"

    def figure(name: str, title: str, draw: Callable[..., bool], *arguments: object) -> list[str]:
        path = out / f"{prefix}{name}"
        for suffix in FORMATS:  # An earlier report's figure would pass for this one's.
            path.with_suffix(f".{suffix}").unlink(missing_ok=True)
        return [f"### {title}", f"![{title}]({path.name}.png)"] if draw(*arguments, path) else []

    table = tables.results(groups)
    page = ["## Reinforcement learning" if kind is RL else "## Supervised learning"]
    page += [text.markdown_table(table), COLUMNS + DROP * (kind is RL)]
    for measure in kind.measures:
        title = f"{measure.replace('_', ' ').capitalize()}, mean ± sd"
        page += figure("returns" if kind is RL else measure, title, sheets.curves, measure)
    judged = "; ".join(f"{task} at {kind.x} {x:,.0f}" for task, x in comparison.horizons.items())
    if drawn := figure("iqm", "Interquartile mean", sheets.iqm, comparison):
        rescaled = " Each is rescaled to the range of all its runs." * comparison.rescaled
        digits = 1 if kind is RL and not comparison.rescaled else 3
        values = [(label, tables.with_interval(e, digits)) for label, e in comparison.iqms.items()]
        page += [*drawn, "\n".join(f"- {text.markdown(a)}: {b}" for a, b in values)]
        page.append(text.markdown(f"Over {', '.join(comparison.shared)}, stratified.{rescaled}"))
    else:
        page.append("There is no overall IQM: no task has finished runs of every label.")
    if drawn := figure("improvement", "Probability of improvement", sheets.improvement, comparison):
        page += [*drawn, text.markdown_table(tables.chance_table(comparison))]
        page.append(text.markdown(f"Each pair is compared on the tasks that both have: {judged}."))
    page += figure("drops", "Drop at interventions", sheets.drops)
    for network in ("actor", "critic") if kind is RL else ("classifier",):
        title = f"Plasticity of the {network}'s last hidden layer"
        page += figure(f"plasticity-{network}", title, sheets.plasticity, network)
    return page, text.latex_table(table)


def write_report(
    paths: list[Path], out: Path, title: str = "Report", extra: dict[str, list[Path]] | None = None
) -> Path:
    """`extra` holds further figures inside `out`, by their heading."""
    if (out / "curves.csv").resolve() in [path.resolve() for path in paths]:
        raise ZooError(
            f"The report would replace its own input, {out / 'curves.csv'}. Choose another --out."
        )
    notes: list[str] = []
    runs = gather(paths, notes)
    kinds = [pooled([run for run in runs if run.kind is kind], notes) for kind in (RL, SUPERVISED)]
    out.mkdir(parents=True, exist_ok=True)
    with plots.styled():
        sections = [section(groups, out) for groups in kinds if groups]
    page = [f"# {text.markdown(title)}", *(part for parts, _ in sections for part in parts)]
    for heading, files in (extra or {}).items():
        pictures = [file.relative_to(out) for file in files if file.suffix == ".png"]
        page += [
            f"## {text.markdown(heading)}",
            *(f"![{p.stem}]({quote(str(p))})" for p in pictures),
        ]
    if notes:
        page += ["## Notes", "\n".join(f"- {text.markdown(note)}" for note in dict.fromkeys(notes))]
    groups = [group for found in kinds for group in found]
    text.write_csv(tables.means(groups), out / "means.csv")
    text.write_csv(tables.every_curve(groups), out / "curves.csv")
    (out / "table.tex").write_text("\n".join(latex for _, latex in sections), "utf-8")
    (out / "report.md").write_text("\n\n".join(page) + "\n", "utf-8")
    return out / "report.md"
