"""Keeps the packaged leaderboard of `zoo bench`, and what the docs say of it."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import pandas as pd

from zoo.config.assembly import train_config
from zoo.leaderboard import board
from zoo.leaderboard.bench import show
from zoo.leaderboard.suite import LEADERBOARD, Suite, outcome
from zoo.reports import stats, text
from zoo.reports.groups import pooled
from zoo.reports.runs import read_run, run_folders
from zoo.training.evaluation import make_environment

HERE = Path(__file__).parent
ANCHORS = HERE / "bench-anchors-tasks.csv"
RANDOM_EPISODES = 1_000
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folders", nargs=-1, type=FOLDER)
def add(folders: tuple[Path, ...]) -> None:
    """Take in the scores that `zoo bench` wrote to these folders, and draw the figure again."""
    suite, rows = Suite.read(), pd.read_csv(LEADERBOARD)
    for folder in folders:
        new = pd.read_csv(folder / "scores.csv")[rows.columns]
        if (new.groupby("agent").size() != len(suite.seeds) * len(suite.sequences)).any():
            raise click.ClickException(f"{folder} lacks some seeds or sequences of the suite.")
        rows = pd.concat([rows[~rows["agent"].isin(new["agent"])], new])
    rows = rows.sort_values(["agent", "sequence", "seed"])
    rows.to_csv(LEADERBOARD, index=False, float_format="%.5g")
    with tempfile.TemporaryDirectory() as out:
        show(suite, pd.DataFrame(), Path(out))
        shutil.copy(Path(out, "leaderboard.png"), HERE.parent / "docs")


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
@click.argument("sweep", type=FOLDER)
def search(sweep: Path) -> None:
    """Print the mean score of each value in `zoo sweep bench-search`."""
    groups = pooled([run for run in map(read_run, run_folders(sweep)) if run.finished], [])
    runs = ((group.label(), run) for group in groups for run in group.runs)
    rows = pd.DataFrame(
        {"agent": label, "sequence": run.task, "seed": run.seed, "cost": math.nan}
        | outcome(run.origin)
        for label, run in runs
    )
    print(board.as_text(board.summary(Suite.read(), rows).sort_index()).to_string(index=False))


@main.command()
def tables() -> None:
    """Print the tables of docs/bench.md."""
    suite = Suite.read()
    print(text.markdown_table(board.as_text(board.summary(suite, pd.read_csv(LEADERBOARD)))))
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
