"""Every agent's speed relative to `sac`, and the share of a run that its interventions take.

The agents take turns in one process. An intervention is timed inside the runner, with its
measurements, and scaled to the number that a run at the packaged settings has.
"""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from zoo import hardware, launch, measures
from zoo.agents import AGENTS
from zoo.config import train_config
from zoo.pace import within
from zoo.progress import Progress


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def warmed_up(stack: contextlib.ExitStack, agent: str, env: str, **settings: Any) -> Any:
    """A runner just after its first updates, at the settings of a whole run."""
    out = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    config = train_config(agent, env, {"warmup_steps": 500, **settings})
    job: Any = stack.enter_context(launch.started(config, out, Progress(quiet=True)))
    turns = stack.enter_context(contextlib.closing(job.turns()))
    while not job.agent.updates:
        next(turns)
    return job


def intervention_seconds(job: Any) -> float:
    """All the time that a whole run spends on interventions and on the plasticity measures."""
    run, agent = job.config.run, job.agent
    total = seconds(lambda: measures.plasticity(agent, 0)) * (run.steps // run.eval_every)
    if count := len(within(agent.schedule, 0, job.total_updates)):
        total += count * seconds(lambda: job.measure_intervention(agent.intervene_now))
        episodes = seconds(lambda: job.returns(run.intervention_episodes))
        total += 2 * min(count, run.measured_interventions) * episodes
    return total


@click.command(help=__doc__)
@click.argument("agents", nargs=-1)
@click.option("--env", default="walker-run", show_default=True)
@click.option("--rounds", default=9, show_default=True)
@click.option("--updates", default=50, show_default=True, help="In each timing.")
def main(agents: tuple[str, ...], env: str, rounds: int, updates: int) -> None:
    with contextlib.ExitStack() as stack:
        sac = warmed_up(stack, "sac", env)
        print(
            f"{env} on {hardware.describe(sac.config.run.device)}, {sac.config.run.threads} threads"
        )
        print("| agent | updates/s | ÷ `sac` | interventions and measures |\n|---|---|---|---|")
        for name in agents or AGENTS:
            with contextlib.ExitStack() as inner:
                job = warmed_up(inner, name, env)
                extra = intervention_seconds(job)  # After this, the injections have their heads.
                pairs = [
                    [seconds(j.agent.update, updates) for j in (sac, job)] for _ in range(rounds)
                ]
                each = statistics.median(own for _, own in pairs)
                relative = statistics.median(base / own for base, own in pairs)
                share = extra / (extra + each * job.total_updates)
                print(f"| `{name}` | {1 / each:,.0f} | {relative:.2f} | {share:.2%} |", flush=True)


if __name__ == "__main__":
    main()
