"""Writes a report: figures, a Markdown page, a LaTeX table and a CSV of all curves."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from ..agents.core.collector import uncollected
from ..config.config import Config
from ..errors import ZooError, unknown
from ..training import launch
from ..usercode.identity import labels, record
from . import foreign, plots, tables, text
from .caveats import caveats
from .comparison import Comparison, compare
from .curves import read_curves, read_logs
from .figures import BANDS, FORMATS, Sheets
from .groups import Group, arranged, pooled
from .look import AXES, Look
from .runs import RL, SUPERVISED, Run, described, no_run, read_run, runs_below
from .sharing import shared

COLUMNS = (
    "`final` is the last point and `area` the curve's mean height, each as mean ± sd over the "
    "finished seeds. The IQM is that of `final`, with a bootstrap interval; with few seeds, such "
    "an interval is too narrow."
)
DROP = " `drop` is the return just before a measured intervention less the return just after."
SEQUENCES = (
    "On a sequence, each point is one task: the mean return of the training episodes in its second "
    "half."
)
RANKINGS = (
    "The labels differ in their tasks or their lengths. Each list holds those that have its tasks "
    "and reach its step. Compare figures only within a list."
)
PAIRS = "Each pair is compared on the tasks that both have, at the last point that both reach."


def gather(paths: list[Path], notes: list[str], look: Look) -> list[Run]:
    """A folder is searched for other programs' logs only if it has no run of ours."""
    files = {path.resolve(): path for path in paths if path.is_file()}
    folders: dict[Path, Path] = {}
    for path in (path for path in paths if not path.is_file()):
        if ours := runs_below(path):
            folders |= {run.resolve(): run for run in ours}
        elif theirs := foreign.logs_below(path):
            files |= {file.resolve(): file for file in theirs}
        else:
            raise no_run(path)
    runs = shared([partial(read_run, x, look) for x in folders.values()], len(folders))
    for run in runs:
        if not (run.curve.index.is_unique and run.curve.index.is_monotonic_increasing):
            raise ZooError(
                f"{run.origin / run.kind.table}.csv is not as the run wrote it: its {run.kind.x}s "
                "do not rise. `zoo resume` writes it again."
            )
    stems = Counter(path.stem for path in files.values())
    events = dict.fromkeys(path.parent for path in files.values() if path.match(foreign.EVENTS))
    logs = [foreign.events(path, look) for path in events]
    logs += [foreign.evaluations(path, look) for path in files.values() if path.suffix == ".npz"]
    for path in (x for x in files.values() if x.suffix != ".npz" and not x.match(foreign.EVENTS)):
        for run in read_curves(path, notes, look, logs):
            if stems[path.stem] > 1:
                run.source = f"{path}{run.source.removeprefix(path.stem)}"
            runs.append(run)
    runs += read_logs(logs, look, notes)
    for run in runs:
        run.measure = look.measure
    if not any(len(run.curve) for run in runs):
        raise ZooError("No run has reached its first evaluation yet.")
    return runs


def grouped(paths: list[Path], look: Look, notes: list[str]) -> tuple[list[list[Group]], Look]:
    """The pools of RL runs and of supervised ones, and `look` in terms of their new labels."""
    runs = gather(paths, notes, look)
    kinds = [pooled([run for run in runs if run.kind is kind], notes) for kind in (RL, SUPERVISED)]
    if look.measure not in ("return", *SUPERVISED.measures) and not kinds[0]:
        raise unknown("measure", look.measure, SUPERVISED.measures, "Choose an accuracy.")
    look = look.renamed([*dict.fromkeys(group.label() for groups in kinds for group in groups)])
    kinds = [arranged(groups, look) for groups in kinds]
    for group in kinds[0] if look.x in AXES else ():
        if any(len(run.curve) for run in group.runs):
            group.along(AXES[look.x], np.zeros(0))  # Refused now, before any file is written
    return kinds, look


def check_labels(planned: dict[Path, Config], look: Look) -> None:
    """Before a sweep trains. A label with a part that only a started run has waits till its end."""
    if any(re.search(", (from|data|precision)=", label) for label in look.named):
        return
    runs = []
    for path, config in planned.items():
        # The precision depends on the machine that a run gets.
        values = launch.resolved(config.changed(device="cpu")).flat() | {"precision": "auto"}
        runs.append(described(values, config.supervised, labels(record(config)), path))
    groups = pooled(runs, [])
    arranged(groups, look.renamed([*dict.fromkeys(group.label() for group in groups)]))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {text.markdown(line)}" for line in lines)


class Plan(NamedTuple):
    topic: str  # its place in the page
    name: str
    title: str
    draw: Callable[[Path], bool]  # False if there is nothing to show


def plans(sheets: Sheets, comparison: Comparison, look: Look) -> Iterator[Plan]:
    """A report's figures, the slowest first."""
    kind, first = sheets.kind, sheets.groups[0].first
    for network in ("actor", "critic") if kind is RL else ("classifier",):
        title = f"Plasticity of the {network}'s last hidden layer"
        yield Plan(
            "plasticity", f"plasticity-{network}", title, partial(sheets.plasticity, network)
        )
    beside = ["success"] * (kind is RL and look.measure == "return")
    for measure in (*kind.measures, *beside):
        words = first.called(measure).replace("_", " ").capitalize()
        title, name = f"{words}, {BANDS[look.band]}", "returns" if measure == "return" else measure
        yield Plan("curves", name, title, partial(sheets.curves, measure))
        title += ", as far as your runs"
        yield Plan("curves", f"{name}-start", title, partial(sheets.beginnings, measure))
    yield Plan("drops", "drops", "Drop at interventions", sheets.drops)
    for name, title, draw in (
        ("iqm", "Interquartile mean", sheets.iqm),
        ("profiles", "Performance profiles", sheets.profiles),
        ("improvement", "Probability of improvement", sheets.improvement),
    ):
        yield Plan(name, name, title, partial(draw, comparison))


def drawn_figures(
    groups: list[Group], comparison: Comparison, out: Path, look: Look
) -> dict[str, list[str]]:
    """Draws the figures, and gives their paragraphs by topic."""
    prefix = "" if groups[0].first.kind is RL else "supervised-"

    def figure(plan: Plan) -> list[str]:
        path = out / f"{prefix}{plan.name}"
        for suffix in FORMATS:  # An earlier report's figure would pass for this one's.
            path.with_suffix(f".{suffix}").unlink(missing_ok=True)
        return [f"### {plan.title}", f"![{plan.title}]({path.name}.png)"] if plan.draw(path) else []

    wanted = [*plans(Sheets(groups, look), comparison, look)]
    found: dict[str, list[str]] = defaultdict(list)
    results = shared([partial(figure, x) for x in wanted], sum(len(g.runs) for g in groups))
    for plan, paragraphs in zip(wanted, results, strict=True):
        found[plan.topic] += paragraphs
    return found


def section(groups: list[Group], out: Path, look: Look) -> tuple[list[str], str]:
    """Draws one kind of runs. Gives its paragraphs, and its table in LaTeX."""
    kind, comparison = groups[0].first.kind, compare(groups, look.baseline)
    figures, table = drawn_figures(groups, comparison, out, look), tables.results(groups)
    page = ["## Reinforcement learning" if kind is RL else "## Supervised learning"]
    page += [text.markdown_table(table), COLUMNS + DROP * (kind is RL)]
    page += [SEQUENCES] * any(group.first.settings.get("task_steps") for group in groups)
    page += figures["curves"]
    if iqm := figures["iqm"]:
        page += iqm + [RANKINGS] * (len(comparison.rankings) > 1)
        for ranking in comparison.rankings:
            scale = ", each rescaled to the range of this list's runs" * ranking.rescaled
            page.append(text.markdown(f"Over {', '.join(ranking.tasks)}{scale}:"))
            page.append(bullets(tables.ranking_lines(ranking)))
            page += [text.markdown(tables.winner(ranking))] if len(ranking.rows) > 1 else []
    else:
        page.append("There is no overall IQM: no run is finished.")
    page += figures["profiles"]
    if improvement := figures["improvement"]:
        page += [*improvement, text.markdown_table(tables.chance_table(comparison))]
        page += [PAIRS, bullets(tables.chance_lines(comparison))]
    page += figures["drops"] + figures["plasticity"]
    return page, text.latex_table(table, tables.best(table))


@uncollected()
def write_report(
    paths: list[Path],
    out: Path,
    title: str = "Report",
    extra: dict[str, list[Path]] | None = None,
    look: Look | None = None,
) -> Path:
    """`extra` holds further figures inside `out`, by their heading."""
    if (out / "curves.csv").resolve() in [path.resolve() for path in paths]:
        raise ZooError(
            f"The report would replace its own input, {out / 'curves.csv'}. Choose another --out."
        )
    notes: list[str] = []
    kinds, look = grouped(paths, look or Look(), notes)
    notes = [*dict.fromkeys([*notes, *(note for groups in kinds for note in caveats(groups))])]
    out.mkdir(parents=True, exist_ok=True)
    with plots.styled():
        sections = [section(groups, out, look) for groups in kinds if groups]
    page = [f"# {text.markdown(title)}"]
    page += ["The [notes](#notes) say what these figures leave out or assume."] * bool(notes)
    page += [part for parts, _ in sections for part in parts]
    for heading, files in (extra or {}).items():
        pictures = [file.relative_to(out) for file in files if file.suffix == ".png"]
        page += [
            f"## {text.markdown(heading)}",
            *(f"![{p.stem}]({quote(str(p))})" for p in pictures),
        ]
    if notes:
        page += ["## Notes", bullets(notes)]
    groups = [group for found in kinds for group in found]
    text.write_csv(tables.means(groups), out / "means.csv")
    text.write_csv(tables.every_curve(groups), out / "curves.csv")
    (out / "table.tex").write_text("\n".join(latex for _, latex in sections), "utf-8")
    (out / "report.md").write_text("\n\n".join(page) + "\n", "utf-8")
    return out / "report.md"
