"""Writes a report: figures, a Markdown page, a LaTeX table and a CSV of all curves."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import quote

from ..errors import ZooError
from . import plots, tables, text
from .caveats import caveats
from .comparison import compare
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
SEQUENCES = (
    "On a sequence, each point is one task: the mean return of the training episodes in its second "
    "half."
)
RANKINGS = (
    "The labels differ in their tasks or their lengths. Each list holds those that have its tasks "
    "and reach its step. Compare figures only within a list."
)
PAIRS = "Each pair is compared on the tasks that both have, at the last point that both reach."


def gather(paths: list[Path], notes: list[str]) -> list[Run]:
    files = {path.resolve(): path for path in paths if path.is_file()}
    folders = {f.resolve(): f for path in paths if not path.is_file() for f in run_folders(path)}
    runs = [read_run(path) for path in folders.values()]
    for run in runs:
        if not (run.curve.index.is_unique and run.curve.index.is_monotonic_increasing):
            raise ZooError(
                f"{run.origin / run.kind.table}.csv is not as the run wrote it: its {run.kind.x}s "
                "do not rise. `zoo resume` writes it again."
            )
    stems = Counter(path.stem for path in files.values())
    for path in files.values():
        for run in read_curves(path, notes):
            if stems[path.stem] > 1:
                run.source = f"{path}{run.source.removeprefix(path.stem)}"
            runs.append(run)
    if not any(len(run.curve) for run in runs):
        raise ZooError("No run has reached its first evaluation yet.")
    return runs


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {text.markdown(line)}" for line in lines)


def section(groups: list[Group], out: Path) -> tuple[list[str], str]:
    """Draws one kind of runs. Gives its paragraphs, and its table in LaTeX."""
    kind, sheets, comparison = groups[0].first.kind, Sheets(groups), compare(groups)
    prefix = "" if kind is RL else "supervised-"

    def figure(name: str, title: str, draw: Callable[..., bool], *arguments: object) -> list[str]:
        path = out / f"{prefix}{name}"
        for suffix in FORMATS:  # An earlier report's figure would pass for this one's.
            path.with_suffix(f".{suffix}").unlink(missing_ok=True)
        return [f"### {title}", f"![{title}]({path.name}.png)"] if draw(*arguments, path) else []

    table = tables.results(groups)
    page = ["## Reinforcement learning" if kind is RL else "## Supervised learning"]
    page += [text.markdown_table(table), COLUMNS + DROP * (kind is RL)]
    page += [SEQUENCES] * any(group.first.settings.get("task_steps") for group in groups)
    for measure in kind.measures:
        title = f"{measure.replace('_', ' ').capitalize()}, mean ± sd"
        name = "returns" if kind is RL else measure
        page += figure(name, title, sheets.curves, measure)
        page += figure(f"{name}-start", f"{title}, as far as your runs", sheets.beginnings, measure)
    if drawn := figure("iqm", "Interquartile mean", sheets.iqm, comparison):
        page += drawn + [RANKINGS] * (len(comparison.rankings) > 1)
        for ranking in comparison.rankings:
            scale = ", each rescaled to the range of this list's runs" * ranking.rescaled
            page.append(text.markdown(f"Over {', '.join(ranking.tasks)}{scale}:"))
            page.append(bullets(tables.ranking_lines(ranking)))
    else:
        page.append("There is no overall IQM: no run is finished.")
    if drawn := figure("improvement", "Probability of improvement", sheets.improvement, comparison):
        page += [*drawn, text.markdown_table(tables.chance_table(comparison))]
        page += [PAIRS, bullets(tables.chance_lines(comparison))]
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
    notes = [*dict.fromkeys([*notes, *(note for groups in kinds for note in caveats(groups))])]
    out.mkdir(parents=True, exist_ok=True)
    with plots.styled():
        sections = [section(groups, out) for groups in kinds if groups]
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
