"""The `zoo` command. Each command imports what it needs, so that help comes at once."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

import click

import zoo

from .errors import Interrupted, ZooError, explained
from .training import console

Command = Callable[..., None]


class UserPath(click.Path):
    """The shell leaves the ~ in --out=~/runs alone."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return Path(value).expanduser()


PATH = UserPath()
ARGUMENTS = {"agent", "env", "method", "benchmark"}  # of a run; in an experiment they are settings


class Group(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        console.use_utf8()
        with console.forgiving():
            return super().main(*arguments, **options)

    def invoke(self, context: click.Context) -> Any:
        try:
            with explained():
                return super().invoke(context)
        except ZooError as error:
            raise click.ClickException(str(error)) from error
        except Interrupted as stop:
            click.echo(stop)
            context.exit(128 + stop.signal)


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="plasticity-zoo")
def main() -> None:
    """Train and evaluate SAC agents that fight the loss of plasticity."""


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


set_option = click.option(
    "--set", "pairs", multiple=True, metavar="KEY=VALUE", help="Any setting. Repeatable."
)
device_option = click.option("--device", metavar="auto|cpu|cuda[:N]", help="Where to learn.")
out_option = click.option("--out", type=PATH, metavar="DIR", help="Default: a new one in runs/.")
run_options = options(
    click.option("--seed", "seeds", multiple=True, metavar="S", help="Repeat for several runs."),
    device_option,
    click.option("--config", "file", type=PATH, metavar="FILE", help="A YAML file of settings."),
    set_option,
)
train_options = options(
    click.argument("agent"),
    click.argument("env"),
    click.option("--steps", metavar="N", help="Environment steps."),
    click.option("--replay-ratio", metavar="R", help="Updates for each step."),
    run_options,
    click.option("--from", "source", type=PATH, metavar="RUN", help="Branch from this run."),
)
agent_option = click.option("--agent", metavar="FILE", help="Your agent's file, moved or edited.")
data_option = click.option("--data", type=PATH, help="IDX folder, CIFAR archive or .npz.")
best_option = click.option("--best", is_flag=True, help="The best policy, not the latest.")
env_option = click.option("--env", metavar="ID", help="Your environment, moved or renamed.")


def keywords() -> set[str]:
    """Settings go to the Python functions as keywords, beside these."""
    functions = zoo.train, zoo.train_continual, zoo.sweep, zoo.tune, zoo.bench
    names = {name for function in functions for name in signature(function).parameters}
    return names - {*ARGUMENTS, "settings"}


def given(pairs: tuple[str, ...] = (), **flags: str | None) -> dict[str, Any]:
    """The settings on the command line. Their values are read as YAML."""
    from .config import yamlfile

    settings = {}
    for pair in [*pairs, *(f"{key}={text}" for key, text in flags.items() if text is not None)]:
        key, equals, text = (word.strip() for word in pair.partition("="))
        if not equals:
            raise ZooError(f"--set takes KEY=VALUE, not {pair!r}.")
        if key in keywords():
            raise ZooError(f"{key} is no setting. For the command's options, see --help.")
        if key in settings:
            raise ZooError(f"{key} is given twice. Give it once.")
        settings[key] = yamlfile.parse(text, f"The value of {key}")
    return settings


def with_seeds(pairs: tuple[str, ...], seeds: tuple[str, ...], **flags: Any) -> dict[str, Any]:
    """With several, `seed` is a list."""
    settings = [given(pairs, seed=seed, **flags) for seed in seeds or [None]]
    if names := ARGUMENTS & set(settings[0]):
        raise ZooError(f"{min(names)} is an argument of the command, not a value for --set.")
    return settings[0] | ({"seed": [each["seed"] for each in settings]} if seeds[1:] else {})


@main.command()
@train_options
@out_option
def train(
    agent: str, env: str, file: Path | None, source: Path | None, out: Path | None, **flags: Any
) -> None:
    """Train AGENT on ENV. AGENT is a name or a .py file, or several joined by +."""
    zoo.train(agent, env, config=file, source=source, out=out, **with_seeds(**flags))


@main.command()
@click.argument("method")
@click.argument("benchmark")
@options(data_option, run_options, out_option)
def continual(
    method: str,
    benchmark: str,
    data: Path | None,
    file: Path | None,
    out: Path | None,
    **flags: Any,
) -> None:
    """Run METHOD on a supervised BENCHMARK. METHOD is a name or a .py file, or several with +."""
    settings: dict[str, Any] = with_seeds(**flags) | ({"data": data} if data else {})
    zoo.train_continual(method, benchmark, config=file, out=out, **settings)


@main.command()
@click.argument("runs", nargs=-1, required=True, type=PATH, metavar="RUN [RUN]")
@click.option("--out", type=PATH, metavar="DIR", required=True, help="For the figures and tables.")
@click.option(
    "--at", multiple=True, type=int, metavar="N", help="The snapshot of this step or task."
)
@click.option("--task", type=click.IntRange(1), help="Whose data. Default: each checkpoint's last.")
@options(data_option, agent_option)
def inspect(runs: tuple[Path, ...], out: Path, at: tuple[int, ...], **choices: Any) -> None:
    """Draw the gradient flow and the dormancy of one or two checkpoints."""
    from .reports import inspection

    for path in inspection.inspect(list(runs), out, list(at), **choices):
        click.echo(path)


@main.command()
@train_options
def config(agent: str, env: str, file: Path | None, source: Path | None, **flags: Any) -> None:
    """Print the YAML that `train`, or for a benchmark `continual`, would use."""
    from .api import as_run, configure, configure_continual
    from .config import hardware
    from .config.explaining import commented
    from .config.listing import packaged_names

    settings = with_seeds(**flags)
    if isinstance(settings.get("seed"), list):
        raise ZooError("A file of settings has one seed. Give --seed once.")
    if env in packaged_names("benchmarks"):
        chosen = configure_continual(agent, env, file, settings)
    else:
        chosen = configure(agent, env, file, as_run(source), settings)
    hardware.find_device(chosen.run.device)
    click.echo(commented(chosen), nl=False)


@main.command()
@click.argument("run", type=PATH)
@click.option("--steps", metavar="N", help="A later end.")
@click.option("--tasks", metavar="N", help="A later end, for a supervised run.")
@options(device_option, agent_option, env_option, data_option)
def resume(run: Path, agent: str | None, env: str | None, data: Path | None, **flags: Any) -> None:
    """Go on with RUN from its checkpoint."""
    zoo.resume(run, agent=agent, env=env, data=data, **given(**flags))


@main.command("eval")
@click.argument("run", type=PATH)
@click.option("--episodes", metavar="N", help="Default: the run's eval_episodes.")
@click.option("--seed", metavar="S", help="Default: the run's, which repeats its evaluation.")
@click.option("--video", type=PATH, metavar="FILE", help="Film the episodes, to .mp4 or .gif.")
@click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
@options(best_option, agent_option, env_option)
def evaluate(
    run: Path, as_json: bool, episodes: str | None, seed: str | None, **choices: Any
) -> None:
    """Play the policy of RUN, or of a snapshot in it, deterministically."""
    import json

    from .api import score

    with console.stdout_reserved() as stdout:
        step, played = score(run, **given(episodes=episodes, seed=seed), **choices)
        returns, figures = played.returns, played.figures
        mean, std = figures["return"], figures["std"]
        success = {key: x for key, x in figures.items() if key == "success"}
        if as_json:
            line = json.dumps(
                {"mean": mean, "std": std, "returns": returns, "step": step, **success}
            )
        else:
            spread = f"mean ± sd of {len(returns)} episodes"
            line = f"return {mean:.1f} ± {std:.1f} ({spread}) at step {step:,}"
            line += "".join(f"; success {share:.0%}" for share in success.values())
        click.echo(line, stdout)


@main.command()
@click.argument("subject", metavar="AGENT|RUN")
@click.option("-o", "--out", type=PATH, metavar="FILE", required=True, help="A .py or .onnx file.")
@click.option("--force", is_flag=True, help="Replace a file that is there.")
@click.option("--with", "keep", multiple=True, metavar="SETTING", help="Keep one that is off.")
@options(best_option, agent_option)
def export(subject: str, out: Path, force: bool, keep: tuple[str, ...], **of_run: Any) -> None:
    """Write AGENT as one Python file that does not need the zoo, or RUN's policy as ONNX."""
    if out.suffix == ".onnx":
        from .export.onnx_file import write_onnx

        if keep:
            raise ZooError("--with is for a .py file. A policy has its run's settings.")
        write_onnx(zoo.load(subject, **of_run), out, force)
        click.echo(f"Wrote {out}. It takes `observation`, as (batch, numbers), and gives `action`.")
        return
    from .export.single_file import write_export

    if any(of_run.values()) or Path(subject, "config.yaml").is_file():
        raise ZooError("A run's policy needs a file that ends in .onnx.")
    write_export(subject, out, force, keep)
    click.echo(f"Wrote {out}. Import it, run it as a script, or give it to `zoo train`.")


many_options = options(
    click.option("--on", type=click.Choice(["local", "slurm", "ray"]), default="local"),
    set_option,
    click.option("--option", "extra", multiple=True, metavar="KEY=VALUE", help="For Slurm or Ray."),
)


@main.command()
@click.argument("agents", nargs=-1, metavar="[AGENT]...")
@click.option("--quick", is_flag=True, help="Only the first seeds.")
@many_options
@click.option("--out", type=PATH, metavar="DIR", help="Default: runs/bench-VERSION.")
def bench(
    agents: tuple[str, ...], pairs: tuple[str, ...], extra: tuple[str, ...], **choices: Any
) -> None:
    """Score agents on the standard suite, beside the leaderboard. Run again to resume."""
    zoo.bench(agents, options=given(extra), **choices, **given(pairs))


@main.command()
@click.argument("experiment")
@many_options
@click.option("--dry-run", is_flag=True, help="Only list and count the runs.")
@click.option("--out", type=PATH, metavar="DIR", help="Default: runs/EXPERIMENT.")
def sweep(experiment: str, pairs: tuple[str, ...], extra: tuple[str, ...], **choices: Any) -> None:
    """Run EXPERIMENT, a name or a YAML file, and write its report. Run again to resume."""
    zoo.sweep(experiment, options=given(extra), **choices, **given(pairs))


@main.command()
@click.argument("experiment")
@click.option("--trials", type=click.IntRange(1), required=True, help="How many in all.")
@click.option("--parallel", type=click.IntRange(1), default=2, help="Trials at a time. Default: 2.")
@many_options
@click.option("--out", type=PATH, metavar="DIR", help="Default: runs/EXPERIMENT.")
def tune(experiment: str, pairs: tuple[str, ...], extra: tuple[str, ...], **choices: Any) -> None:
    """Search the ranges in the file EXPERIMENT for the best settings. Run again to resume."""
    zoo.tune(experiment, options=given(extra), **choices, **given(pairs))


@main.command()
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="PATH...")
@click.option("--out", type=PATH, metavar="DIR", required=True, help="For the figures and tables.")
@click.option("--label", "labels", multiple=True, nargs=2, metavar="OLD NEW", help="Repeatable.")
@click.option("--order", multiple=True, metavar="LABEL", help="These come first. Repeatable.")
@click.option(
    "--color", "colors", multiple=True, nargs=2, metavar="LABEL COLOR", help="Repeatable."
)
@click.option("--baseline", metavar="LABEL", help="What the others are compared with.")
@click.option("--band", metavar="sd|se|ci|range|none", help="Around each curve. Default: sd.")
@click.option("--measure", metavar="COLUMN", help="Such as success. Default: return.")
@click.option("--x", metavar="steps|updates|time", help="The curves' axis. Default: steps.")
@click.option("--agent", metavar="NAME", help="For files that do not name theirs.")
@click.option("--agent-of", "agents", multiple=True, nargs=2, metavar="PATH NAME", help="For some.")
@click.option("--env", metavar="NAME", help="For files that do not name their task.")
def report(paths: tuple[Path, ...], out: Path, **look: Any) -> None:
    """Compare the runs in these folders, and other people's curves in these files."""
    look |= {key: dict(look[key]) for key in ("labels", "colors", "agents")}
    click.echo(zoo.report(paths, out=out, **{key: value for key, value in look.items() if value}))


@main.command("list")
@click.argument("name", required=False)
def list_all(name: str | None) -> None:
    """Show the agents, environments, benchmarks and experiments, or the settings of NAME."""
    if name:
        from .config.explaining import explained_settings

        click.echo(explained_settings(name))
    else:
        from .config.listing import overview

        click.echo(overview())
