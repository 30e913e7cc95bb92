"""Says what a report's numbers leave out, fill in or mix."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from .comparison import by_label, span
from .groups import Group, xy
from .labels import SWITCHES, unequal
from .runs import Run


def called(run: Run) -> str:
    return f"{run.origin}, seed {run.seed}" if run.source else str(run.origin)


def of_runs(group: Group) -> Iterator[str]:
    x = group.first.kind.x
    if behind := [run for run in group.runs if not run.finished]:
        reached = [
            f"{called(run)} ({f'{x} {run.curve.index[-1]:,.0f}' if len(run.curve) else 'no score'})"
            for run in behind
        ]
        yield f"unfinished, and left out of the statistics: {'; '.join(reached)}."
    for run in group.finished:
        if (gaps := ~np.isfinite(run.curve[group.score].to_numpy(float))).any():
            yield (
                f"{called(run)} has no finite {group.score} at {gaps.sum():,} of its {len(gaps):,} "
                f"points, last at {x} {run.curve.index[gaps][-1]:,.0f}. Those points are left out."
            )
    steps = [xy(run, group.score)[0] for run in group.runs]
    longest = max(steps, key=len)
    if any(not np.array_equal(own, longest[: len(own)]) for own in steps):
        yield f"the seeds differ in their {x}s, so the mean curve is interpolated."
    if group.points and group.ends[0] < group.ends[1]:
        yield f"each seed counts with its own last point, at {x} {span(group.ends)}."


def caveats(groups: list[Group]) -> Iterator[str]:
    tasks: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        yield from (f"{group.label()} on {group.first.task}: {note}" for note in of_runs(group))
        if group.points:
            tasks[group.first.task].append(group)
    for task, found in tasks.items():
        starts = [x[0] for group in found for x, _ in group.points]
        kind, score = found[0].first.kind, found[0].score
        if min(starts) < max(starts):
            first = span((min(starts), max(starts)))
            yield f"On {task}, each area begins at its curve's first point, {kind.x} {first}."
        ours = [group for group in found if not group.first.source]
        common = set.intersection(*({*g.first.settings} for g in ours)) if ours else set()
        hidden = common & unequal([g.first for g in ours]) - {
            k for g in ours for k in g.differences
        }
        if hidden - {*SWITCHES}:
            yield f"On {task}, the agents' own defaults differ in {', '.join(sorted(hidden))}."
        if score != kind.measures[0] and any(
            g.first.curve[kind.measures[0]].count() for g in found
        ):
            yield f"On {task}, some run has no {kind.measures[0]}, so all are judged on {score}."
    for label, own in by_label(groups).items():
        if keys := unequal([group.first for group in own.values()]):
            yield f"{label} differs between its tasks in {', '.join(sorted(keys))}."
        if len({group.score for group in own.values()}) > 1:
            yield f"The IQM of {label} mixes the kinds of accuracy that the table names."
