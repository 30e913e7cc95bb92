"""Searches the ranges in an experiment's file, with Optuna.

The study lives in memory. Its sampler is seeded and the runs are on the disk, so a repeated command
comes to the same trials without training them again, and then goes on.
"""

import dataclasses
import math
import statistics
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.stats import qmc

from ..config import yamlfile
from ..config.config import Config
from ..config.methods import owner
from ..errors import ZooError, need
from ..reports import text
from ..reports.effects import draw_effects
from ..reports.groups import late_score
from ..reports.look import Look
from ..reports.report import write_report
from ..reports.runs import read_run
from ..store import folder
from ..training.progress import Progress
from . import experiment, pool
from .sweep import complete

SEEDS = [0, 1, 2]
FIRST_TRIALS = 5  # before the sampler and the pruner go by what they have seen
FORM = "Write {low: 0.01, high: 100, log: true}, or {choices: [a, b]}."


def distribution(key: str, given: dict[str, Any]) -> Any:
    from optuna import distributions as kinds

    try:
        if "choices" in given:
            if not isinstance(given["choices"], list):
                raise TypeError("choices must be a list")
            return kinds.CategoricalDistribution(**given)
        ends = given.get("low"), given.get("high")
        if not all(type(end) in (int, float) for end in ends):
            raise TypeError("low and high must be numbers")
        return kinds.FloatDistribution(**given)
    except (TypeError, ValueError) as error:
        raise ZooError(f"The range of {key} is not valid ({error}). {FORM}") from error


def value_at(kind: Any, share: float) -> Any:
    """The value that lies this share of the way through one of Optuna's distributions."""
    if hasattr(kind, "choices"):
        return kind.choices[int(share * len(kind.choices))]
    low, high = kind.low, kind.high
    value = low * (high / low) ** share if kind.log else low + share * (high - low)
    return min(high, low + round((value - low) / kind.step) * kind.step) if kind.step else value


def first_points(ranges: dict[str, Any]) -> list[dict[str, Any]]:
    """A Latin hypercube. So few independent draws often leave most of a range untried."""
    shares = qmc.LatinHypercube(len(ranges), rng=0).random(FIRST_TRIALS).tolist()
    return [dict(zip(ranges, map(value_at, ranges.values(), row), strict=True)) for row in shares]


def is_whole(plan: experiment.Experiment, key: str) -> bool:
    """Whether checking has made an integer of the float that this key was given."""
    config = next(iter(plan.runs.values()))
    place = owner(key, config.schema.routes, config.schema.taken)
    return type(config.flat().get(config.schema.name(*place) if place else key)) is int


class Search:
    def __init__(
        self, name: str, overrides: dict[str, Any], out: Path | None, on: str, options: Any
    ) -> None:
        need("optuna", "tune", "zoo tune")
        file = experiment.file_of(name)
        values = yamlfile.read(file) | overrides
        given = {key: x for key, x in values.items() if experiment.is_range(str(key), x)}
        if not given:
            raise ZooError(f"{file} has no range to search, at a key such as redo.period. {FORM}")
        self.name, self.on, self.options = name, on, options
        self.overrides = {key: value for key, value in overrides.items() if key not in given}
        self.out = out or Path("runs", file.stem)
        self.seeds = experiment.choices("seed", values.get("seed", SEEDS))
        self.ranges = {key: distribution(key, value) for key, value in given.items()}
        self.fixed = [key for key in values if key not in given and key != "seed"]
        self.failures: pool.Failures = {}
        plan = self.plan({}, self.seeds[:1])
        self.look = Look.of(plan.look)
        self.check(file, plan, given)

    def check(
        self, file: Path, plan: experiment.Experiment, given: dict[str, dict[str, Any]]
    ) -> None:
        """Refuse what some trial could not run with, and find the settings that are whole."""
        from optuna.distributions import IntDistribution

        configs = list(plan.runs.values())
        if len({c.title for c in configs}) < len(configs) or len({c.agent for c in configs}) > 1:
            raise ZooError(
                f"{file} has a grid. In a search, only the seeds and the tasks are lists. For a "
                "setting, write {choices: [a, b]}."
            )
        for key, own in given.items():
            for end in own.get("choices") or (own["low"], own["high"]):
                self.plan({key: end}, self.seeds[:1])
            if "low" in own and is_whole(self.plan({key: float(end)}, self.seeds[:1]), key):
                if own.get("step", 1) % 1:
                    raise ZooError(f"{key} is a whole number, so its step must be one too.")
                self.ranges[key] = IntDistribution(**own)

    def plan(self, point: dict[str, Any], seeds: list[int]) -> experiment.Experiment:
        values = self.overrides | point | {"seed": seeds}
        return experiment.load(self.name, values, without=self.ranges)

    def train(self, title: str, plans: list[experiment.Experiment]) -> list[list[Path]]:
        """Gives each plan's folders."""
        place = self.out / "runs"
        runs = {place / path: config for plan in plans for path, config in plan.runs.items()}
        sources = {place / path: x for plan in plans for path, x in plan.sources.items()}
        self.failures |= complete(title, runs, place, self.on, self.options, sources)
        return [[place / path for path in plan.runs] for plan in plans]

    def score(self, paths: list[Path]) -> float:
        if self.failures.keys() & paths:
            return math.nan
        return statistics.fmean(late_score(read_run(path, self.look)) for path in paths)

    def run(self, trials: int, parallel: int) -> Path:
        import optuna

        if min(trials, parallel) < 1:
            raise ZooError("trials and parallel must be at least 1.")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            study = optuna.create_study(
                direction="maximize",
                sampler=optuna.samplers.TPESampler(n_startup_trials=FIRST_TRIALS, seed=0),
                pruner=optuna.pruners.MedianPruner(n_startup_trials=FIRST_TRIALS),
            )
        for point in first_points(self.ranges):
            study.enqueue_trial(point)
        # Whole batches, so that more trials leave the earlier ones as they were.
        for first in range(0, trials, parallel):
            batch = [study.ask(self.ranges) for _ in range(min(parallel, trials - first))]
            self.try_out(study, batch, trials)
            table = self.table(study)
            text.write_csv(table, self.out / "trials.csv")
        if not (table["state"] == "complete").any():
            raise ZooError(f"No trial has a score. {pool.failure_summary(self.failures, trials)}")
        logarithmic = {key for key, kind in self.ranges.items() if getattr(kind, "log", False)}
        draw_effects(table, list(self.ranges), logarithmic, self.out / "effects")
        return self.conclude(study.best_params)

    def try_out(self, study: Any, batch: list[Any], total: int) -> None:
        """One seed after the other. A trial ends where its mean so far is below the median."""
        from optuna.trial import TrialState

        scores: dict[int, list[float]] = {trial.number: [] for trial in batch}
        for count, seed in enumerate(self.seeds, 1):
            names = ", ".join(str(trial.number + 1) for trial in batch)
            plans = [self.plan(trial.params, [seed]) for trial in batch]
            folders = self.train(f"Trials {names} of {total}, seed {seed}", plans) if batch else []
            for trial, paths in zip(list(batch), folders, strict=True):
                scores[trial.number].append(self.score(paths))
                trial.report(mean := statistics.fmean(scores[trial.number]), count)
                if math.isnan(mean):
                    study.tell(trial, state=TrialState.FAIL)
                elif count == len(self.seeds):
                    study.tell(trial, mean)
                elif trial.should_prune():
                    study.tell(trial, state=TrialState.PRUNED)
                else:
                    continue
                batch.remove(trial)

    def table(self, study: Any) -> pd.DataFrame:
        return pd.DataFrame(
            {"trial": trial.number + 1, "state": trial.state.name.lower(), "seeds": trial.last_step}
            | {"score": trial.intermediate_values[trial.last_step], **trial.params}
            for trial in study.trials
            if trial.state.is_finished()
        )

    def conclude(self, best: dict[str, Any]) -> Path:
        """The best score was chosen for being high, so only new seeds tell what it is worth."""
        seeds = [max(self.seeds) + 1 + index for index in range(max(3, len(self.seeds)))]
        plans = [self.plan(point, seeds) for point in ({}, best)]
        config: Config = next(iter(plans[1].runs.values()))
        given = yamlfile.read(experiment.file_of(self.name)) | self.overrides
        kept = (k for k in self.fixed if config.schema.has(str(k)) and k not in config.name_keys)
        values = {key: experiment.choices(key, given[key])[0] for key in kept if key != "data"}
        file = self.out / "best.yaml"
        folder.write_text(file, yamlfile.dump(values | best))
        usual, tuned = self.train("The best trial and the defaults, on new seeds", plans)
        begun = [path for path in dict.fromkeys(usual + tuned) if (path / folder.CONFIG).exists()]
        look = dataclasses.replace(self.look, labels={}, order=[], colors={}, baseline=None)
        report = write_report(begun, self.out / "report", Path(self.name).stem, look=look)
        lines = [f"The best trial has {', '.join(f'{k}={v}' for k, v in best.items())}."]
        lines += [
            f"On seeds {seeds[0]} to {seeds[-1]} it scores {self.score(tuned):.4g}, and the "
            f"defaults {self.score(usual):.4g}: {report}",
            f"Each setting's effect: {self.out / 'effects.png'}",
            f"To use it: --config {folder.quoted(file)}",
        ]
        if self.failures:
            lines.append(f"{len(self.failures)} runs failed, and their trials have no score.")
        Progress().say("\n".join(lines))
        return file
