"""Prints the tables of docs/speed.md, or those named. All take about 45 minutes on two cores.

Needs the extra `peers`, and an idle machine.
"""

import importlib.util

import click
import command_speed
import continual_speed
import many_runs
import torch
import update_speed

from zoo.config import hardware
from zoo.config.assembly import train_config

TABLES = {
    "sizes": update_speed.sizes,
    "busy": update_speed.busy,
    "sweep": many_runs.sweep,
    "agents": update_speed.agents,
    "start": command_speed.start,
    "run": command_speed.short_run,
    "commands": command_speed.commands,
    "continual": continual_speed.benchmarks,
}


@click.command(help=__doc__)
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--only", multiple=True, metavar="ROW", help="Only the rows with this name.")
@click.option("--rounds", default=5, show_default=True)
@click.option("--seconds", default=1.0, show_default=True, help="Of one turn, at least.")
def main(tables: tuple[str, ...], only: tuple[str, ...], rounds: int, seconds: float) -> None:
    if only and (len(tables) != 1 or tables[0] not in ("sizes", "agents", "start", "continual")):
        raise click.UsageError("--only needs one of the tables sizes, agents, start and continual.")
    if not importlib.util.find_spec("sbx"):
        raise click.ClickException('Install the peers: pip install -e ".[peers]"')
    config = hardware.resolve(train_config("sac", update_speed.ENV))
    machine = f"{hardware.describe(config.run.device)}, {hardware.free_cores()} cores"
    print(f"{machine}, {config.learner.precision}, PyTorch {torch.__version__}")
    for name in tables or TABLES:
        print(f"\n## {name}\n")
        for line in TABLES[name](list(only), rounds, seconds):
            print(line, flush=True)


if __name__ == "__main__":
    main()
