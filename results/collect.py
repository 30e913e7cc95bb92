"""Writes the small tables beside this file from the finished runs of whole sweeps.

For each sweep's folder NAME, there is one for the curves, in the form that `zoo report` reads, one
for the interventions, and one for the plasticity measures at the first and the last evaluation.
A sweep with `inspect` has one more, with each unit's score.
"""

from pathlib import Path

import click
import pandas as pd

from zoo.reports import tables
from zoo.reports.columns import LABEL
from zoo.reports.groups import Group, pooled
from zoo.reports.runs import read_run, run_folders

HERE = Path(__file__).parent


def labelled(groups: list[Group], name: str) -> pd.DataFrame:
    keys = [groups[0].first.kind.task, "label", "seed"]
    pieces = {(r.task, g.label(), r.seed): getattr(r, name) for g in groups for r in g.runs}
    return pd.concat(pieces, names=keys).reset_index(keys)


def resets(groups: list[Group]) -> pd.DataFrame:
    """One row for each run, with means over its interventions, and the median β."""
    table = labelled(groups, "interventions")
    figures = table.filter(regex="return|beta|moved|change").columns
    summary = {column: "median" if "beta" in column else "mean" for column in figures}
    return table.groupby(list(table)[:3], sort=False).agg(summary).reset_index()


def units(sweep: Path) -> pd.DataFrame:
    files = sorted(sweep.glob("report/inspect/*/*/units.csv"))
    pieces = [pd.read_csv(f).assign(seed=int(f.parent.name.removeprefix("seed-"))) for f in files]
    return pd.concat(pieces)[["seed", "network", "layer", "score"]] if files else pd.DataFrame()


@click.command(help=__doc__)
@click.argument("sweeps", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(sweeps: tuple[Path, ...]) -> None:
    for sweep in sweeps:
        groups = pooled([run for run in map(read_run, run_folders(sweep)) if run.finished], [])
        x, layers = groups[0].first.kind.x, labelled(groups, "plasticity")
        found = {
            "curves": tables.every_curve(groups).drop(columns=["finished", "source", LABEL]),
            "resets": resets(groups),
            "layers": layers[layers[x].isin([layers[x].min(), layers[x].max()])],
            "units": units(sweep),
        }
        for name, table in found.items():
            if len(table):
                file = HERE / f"{sweep.name}-{name}.csv"
                filled = table.dropna(axis=1, how="all").infer_objects().convert_dtypes()
                filled.to_csv(file, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
