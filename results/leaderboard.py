"""Keeps the packaged leaderboard of `zoo bench`, and what the docs say of it.

`enter` and `search` take hours. They note each finished run in a table beside this file, also when
they are stopped, and train only what that table lacks. So the work can go on in another checkout.
"""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import pandas as pd

from zoo.cli import given, set_option
from zoo.config import yamlfile
from zoo.config.assembly import train_config
from zoo.config.config import Config
from zoo.errors import ZooError
from zoo.leaderboard import board
from zoo.leaderboard.bench import show
from zoo.leaderboard.cost import relative_time
from zoo.leaderboard.suite import LEADERBOARD, Suite, outcome
from zoo.reports import stats, text
from zoo.reports.labels import shown
from zoo.reports.runs import read_run, run_folders
from zoo.sweeps import experiment, pool
from zoo.sweeps.sweep import complete, status
from zoo.training.evaluation import make_environment

HERE = Path(__file__).parent
ANCHORS = HERE / "bench-anchors-tasks.csv"
ENTERED = HERE / "bench-entered.csv"  # the runs of agents that still lack some
SEARCHED = HERE / "bench-search.csv"
KEYS = ["agent", "sequence", "seed"]
RANDOM_EPISODES = 1_000
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.group(help=__doc__)
def main() -> None:
    pass


Planned = dict[tuple[str, str, int], Config]  # by KEYS
out_option = click.option("--out", type=Path, default="runs/leaderboard", show_default=True)
train_option = click.option("--train/--no-train", default=True, help="Or only note what is there.")


def write(rows: pd.DataFrame, file: Path) -> None:
    rows.sort_values(KEYS).to_csv(file, index=False, float_format="%.5g")


def gathered(planned: Planned, file: Path, out: Path, train: bool) -> pd.DataFrame:
    """The file's rows, with as many of the planned runs as can be added."""
    rows = pd.read_csv(file).to_dict("records") if file.exists() else []
    known = {tuple(row[key] for key in KEYS) for row in rows}
    paths = {key: out / experiment.run_folder(x) for key, x in planned.items() if key not in known}
    try:
        runs = {path: planned[key] for key, path in paths.items()}
        if train and (failures := complete(file.stem, runs, out, "local", {})):
            raise ZooError(pool.failure_summary(failures, len(runs)))
    finally:
        for key, path in paths.items():
            if status(path, planned[key]) == "finished":
                rows.append(dict(zip(KEYS, key, strict=True)) | outcome(path))
        table = pd.DataFrame(rows, columns=[*KEYS, "late_return", "mean_return"])
        write(table, file)
    return table


@main.command()
@click.argument("agents", nargs=-1)
@set_option
@out_option
@train_option
def enter(agents: tuple[str, ...], pairs: tuple[str, ...], out: Path, train: bool) -> None:
    """Train these agents, move those that are complete to the leaderboard, and redraw it."""
    suite = Suite.read()
    entrants = suite.entrants(agents, given(pairs))
    planned: Planned = {
        (name, config.title, seed): config.changed(seed=seed)
        for name, configs in entrants.items()
        for seed in suite.seeds
        for config in configs
    }
    rows = gathered(planned, ENTERED, out, train)
    for name, configs in entrants.items():
        if len(own := rows[rows["agent"] == name]) == len(suite.seeds) * len(configs):
            others = pd.read_csv(LEADERBOARD).query("agent != @name")
            write(pd.concat([others, own.assign(cost=relative_time(configs[0]))]), LEADERBOARD)
            write(rows := rows.drop(own.index), ENTERED)
    with tempfile.TemporaryDirectory() as folder:
        show(suite, pd.DataFrame(), Path(folder))
        shutil.copy(Path(folder, "leaderboard.png"), HERE.parent / "docs")


@main.command()
@click.argument("sweep", type=FOLDER)
def anchors(sweep: Path) -> None:
    """Store the runs of `zoo sweep bench-anchors`, and print the figures for suite.yaml."""
    pieces = {
        (run.task, run.agent, int(run.seed)): pd.read_csv(run.origin / "tasks.csv")
        for run in map(read_run, run_folders(sweep))
        if run.finished
    }
    table = pd.concat(pieces, names=["sequence", "agent", "seed"]).droplevel(-1).sort_index()
    table["dead"] = table["actor_dormant_0_layer2"]
    table = table[["task", "return", "mean_q", "dead"]]
    if ANCHORS.exists():  # Other seeds stay.
        earlier = pd.read_csv(ANCHORS, index_col=[0, 1, 2])
        table = pd.concat([earlier[~earlier.index.isin(table.index)], table])
    table.sort_values([*table.index.names, "task"]).to_csv(ANCHORS, float_format="%.4g")
    for name in Suite.read().sequences:
        print(f"{name}: {{random: {random_return(name):.4g}, fresh: {fresh(name).mean():.4g}}}")


@main.command()
@click.argument("agents", nargs=-1)
@out_option
@train_option
def search(agents: tuple[str, ...], out: Path, train: bool) -> None:
    """Train the experiment bench-search, or these agents of it, and print each value's scores."""
    varied: dict[str, list[str]] = {}
    for variant in yamlfile.read(experiment.file_of("bench-search"))["variants"]:
        for agent in experiment.choices("agent", variant["agent"]):
            varied[agent] = [key for key in variant if key != "agent"]
    planned: Planned = {}
    for config in experiment.load("bench-search", {}).runs.values():
        if config.agent in (agents or varied):
            words = (f"{key}={shown(config.flat()[key])}" for key in varied[config.agent])
            planned[", ".join([config.agent, *words]), config.title, config.run.seed] = config
    if len(rows := gathered(planned, SEARCHED, out, train)):
        scores = board.summary(Suite.read(), rows.assign(cost=np.nan)).sort_index()["score"]
        print(scores.round(2).to_string())


@main.command()
def tables() -> None:
    """Print the tables of docs/bench.md."""
    suite = Suite.read()
    entered = pd.read_csv(ENTERED).groupby(KEYS[:2]).filter(lambda x: len(x) == len(suite.seeds))
    rows = pd.concat([pd.read_csv(LEADERBOARD), entered], ignore_index=True)
    print(text.markdown_table(board.as_text(board.summary(suite, rows))))
    for cells in decline(suite):
        print(f"| {' | '.join(cells)} |".replace(" -", " −"))


def random_return(sequence: str) -> float:
    env, rng = make_environment(train_config("sac", sequence)), np.random.default_rng(0)
    total = 0.0
    for seed in range(RANDOM_EPISODES):
        env.reset(seed)
        while not env.episode.over:
            env.step(rng.uniform(-1, 1, env.spaces.action_size).astype(np.float32))
        total += env.episode_return
    return total / RANDOM_EPISODES


def stored(sequence: str, agent: str) -> pd.DataFrame:
    return pd.read_csv(ANCHORS).query("sequence == @sequence and agent == @agent")


def late(rows: pd.DataFrame, third: int = 2, column: str = "return") -> pd.Series:
    """Each seed's mean over a third of its tasks."""
    return rows.groupby("seed")[column].agg(lambda x: stats.thirds(x.to_numpy())[third].mean())


def fresh(sequence: str) -> pd.Series:
    """By seed. Where the task never changes, a new agent for each task is plain SAC."""
    rows = stored(sequence, "sr-sac")
    return late(rows if len(rows) else stored(sequence, "sac"))


def decline(suite: Suite) -> Iterator[list[str]]:
    def interval(name: str, returns: pd.Series) -> str:
        scores = suite.scores(pd.DataFrame({"sequence": name, "late_return": returns}))
        return f"{scores.mean():.2f} ± {scores.sem() * stats.reach(len(scores)):.2f}"

    for name in suite.sequences:
        rows = stored(name, "sac")
        dead = rows[rows["task"] == 1]["dead"], late(rows, column="dead")
        yield [
            f"`{name}`",
            *(interval(name, late(rows, third)) for third in range(3)),
            interval(name, fresh(name)),
            f"{rows['mean_q'].min():.0f} to {rows['mean_q'].max():.0f}",
            " to ".join(f"{share.mean():.0%}" for share in dead),
        ]


if __name__ == "__main__":
    main()
