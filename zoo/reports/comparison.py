"""Compares labels over their tasks, like with like: on the same tasks, and at the same steps."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..config.listing import packaged_names
from . import stats
from .groups import Group, close, labelled
from .runs import RL
from .stats import Estimate, Scores

Tasks = dict[str, Group]  # a label's groups
Steps = dict[str, float]  # by task


class Reading(NamedTuple):
    """A group's scores at one step, or at its seeds' last steps."""

    scores: Scores
    steps: tuple[float, float]  # the earliest and the latest
    interpolated: bool = False


class Row(NamedTuple):
    label: str
    group: Group  # for the colour
    estimate: Estimate
    where: str  # as in "at step 5,000"
    mark: str  # says if it is interpolated
    strata: Sequence[Scores] = ()  # in a ranking


class Ranking(NamedTuple):
    """The IQM of each label that has these tasks, and reaches the same steps on them."""

    tasks: list[str]
    rescaled: bool
    rows: list[Row]


class Comparison(NamedTuple):
    rankings: list[Ranking]
    chances: dict[tuple[str, str], Row]
    baseline: str


def span(steps: tuple[float, float]) -> str:
    return "–".join(f"{step:,.0f}" for step in dict.fromkeys(steps))


def read(group: Group, step: float) -> Reading | None:
    """None if some seed's curve has not begun at that step, or is over."""
    low, high = group.ends
    if low <= step <= high or close(step, high):
        return Reading(np.array([y[-1] for _, y in group.points]), group.ends)
    if not all(x[0] <= step <= x[-1] for x, _ in group.points):
        return None
    scores = np.array([np.interp(step, x, y) for x, y in group.points])
    return Reading(scores, (step, step), any(step not in x for x, _ in group.points))


def where(x: str, *readings: dict[str, Reading]) -> str:
    """Names the steps of some labels' readings, which are by task."""
    tasks: dict[str, list[str]] = defaultdict(list)
    for task in readings[0]:
        steps = [step for own in readings for step in own[task].steps]
        tasks[span((min(steps), max(steps)))].append(task)
    parts = [f"{at} on {', '.join(on)}" if len(tasks) > 1 else at for at, on in tasks.items()]
    return f"at {x} {'; '.join(parts)}"


def mark(*readings: dict[str, Reading]) -> str:
    return " (interpolated)" * any(r.interpolated for own in readings for r in own.values())


def by_label(groups: list[Group]) -> dict[str, Tasks]:
    labels: dict[str, Tasks] = defaultdict(dict)
    for group in groups:
        labels[group.label()][group.first.task] = group
    return labels


def full_length(groups: list[Group]) -> list[Group]:
    """Those that go as far as any on their task from the same source."""
    ends: dict[tuple[str, str], float] = {}
    for group in groups:
        key = group.first.task, group.first.source
        ends[key] = max(ends.get(key, -np.inf), group.ends[1])
    return [g for g in groups if close(g.ends[1], ends[g.first.task, g.first.source])]


def rejoined(long: list[Group], labels: dict[str, Tasks]) -> dict[str, Tasks]:
    """Labels that would span more tasks but for a shorter run.

    A short trial puts `steps` into every label, which parts long runs whose tasks differ in it.
    """
    joined: dict[str, Tasks] = defaultdict(dict)
    for group, renamed in zip(long, labelled(long), strict=True):
        joined[renamed.label()][group.first.task] = group
    return {
        label: tasks
        for label, tasks in joined.items()
        if label not in labels and len({group.label() for group in tasks.values()}) > 1
    }


def common(labels: list[Tasks]) -> Steps:
    """The tasks that all have, and the last step that all reach on each."""
    shared = [task for task in labels[0] if all(task in own for own in labels)]
    return {task: min(own[task].ends[1] for own in labels) for task in shared}


def ranking(labels: dict[str, Tasks], steps: Steps) -> Ranking:
    found = {}
    for label, own in labels.items():
        readings = {t: r for t in steps if t in own and (r := read(own[t], steps[t]))}
        if len(readings) == len(steps):
            found[label] = readings
    first = next(iter(next(iter(labels.values())).values())).first
    kind = first.kind
    # Accuracies share a scale, and so do the returns of DeepMind Control, from 0 to 1,000.
    control = {task for task in packaged_names() if task.islower()}
    shared = first.measure == "success" or (first.measure == "return" and set(steps) <= control)
    rescaled = len(steps) > 1 and kind is RL and not shared
    scores = {label: [r.scores for r in own.values()] for label, own in found.items()}
    for place in range(len(steps) if rescaled and found else 0):
        together = np.concatenate([strata[place] for strata in scores.values()])
        for strata in scores.values():
            strata[place] = (strata[place] - together.min()) / (np.ptp(together) or 1)
    rows = [
        Row(
            label,
            labels[label][min(steps)],
            stats.iqm(scores[label]),
            where(kind.x, own),
            mark(own),
            scores[label],
        )
        for label, own in found.items()
    ]
    return Ranking([*steps], rescaled, rows)


def rankings(labels: dict[str, Tasks]) -> list[Ranking]:
    """One for each label's own tasks and last steps, so that a short run moves no other's figure,
    and one for what all labels share. Ours come first, then the widest and the longest."""
    wanted = [*(common([own]) for own in labels.values()), common([*labels.values()])]
    distinct = {tuple(steps.items()): steps for steps in wanted if steps}.values()
    found: dict[object, Ranking] = {}
    for steps in sorted(distinct, key=lambda steps: (-len(steps), -sum(steps.values()))):
        new = ranking(labels, steps)
        found.setdefault((*new.tasks, *((row.label, row.where) for row in new.rows)), new)
    filled = (each for each in found.values() if each.rows)
    return sorted(filled, key=lambda each: bool(each.rows[0].group.first.source))


def chances(labels: dict[str, Tasks]) -> dict[tuple[str, str], Row]:
    found = {}
    for (first, ours), (second, theirs) in itertools.combinations(labels.items(), 2):
        mine, yours = {}, {}
        for task, step in common([ours, theirs]).items():
            if (one := read(ours[task], step)) and (other := read(theirs[task], step)):
                mine[task], yours[task] = one, other
        if mine:
            chance = stats.improvement(*([r.scores for r in own.values()] for own in (mine, yours)))
            value, low, high = chance
            task = min(mine)
            place = where(ours[task].first.kind.x, mine, yours)
            if ";" not in place:
                place = f"on {', '.join(mine)} {place}"
            found[first, second] = Row(first, ours[task], chance, place, mark(mine, yours))
            opposite = Estimate(1 - value, 1 - high, 1 - low)
            found[second, first] = Row(second, theirs[task], opposite, place, mark(mine, yours))
    return found


def compare(groups: list[Group], baseline: str | None = None) -> Comparison:
    done = sorted((g for g in groups if g.points), key=lambda g: bool(g.first.source))
    if not done:
        return Comparison([], {}, "")
    labels, long = by_label(done), full_length(done)
    pairs = chances(labels)
    # A short trial as the baseline would take every comparison back to its last step.
    rivals = {first for first, _ in pairs}
    candidates = [g for g in [*long, *done] if g.label() in rivals]
    first = min(candidates, key=lambda g: bool(g.first.source)).label() if candidates else ""
    chosen = baseline if baseline in rivals else first
    return Comparison(rankings(rejoined(long, labels) | labels), pairs, chosen or "")
