"""Updates a second of `zoo train`, SBX and Stable-Baselines3, taking turns on one task.

Needs the extra `peers`. Each figure covers whole steps (acting, simulating, storing, updating)
after the warm-up and the compiling, and is the median of the rounds.
"""

import importlib.util
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from zoo import hardware
from zoo.config import train_config
from zoo.evaluation import make_environment

PEERS = {"SBX": "sbx", "SB3": "stable_baselines3"}


def output_of(*words: object) -> str:
    result = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    if result.returncode:
        raise click.ClickException(result.stderr[-2000:])
    return result.stdout


def ours(
    env: str, units: int, batch: int, ratio: int, warmup: int, settle: int, steps: int
) -> float:
    settings = {"hidden_units": units, "batch_size": batch, "replay_ratio": ratio, "compile": True}
    # The last step is evaluated, so the timed steps end just before it.
    settings |= {"warmup_steps": warmup, "steps": warmup + settle + steps + 1, "log_every": settle}
    settings |= {"eval_every": 10**9, "eval_episodes": 1}
    with tempfile.TemporaryDirectory() as run:
        pairs = [f"--set={key}={value}" for key, value in settings.items()]
        if "uncompiled" in output_of("-m", "zoo", "train", "sac", env, "--out", run, *pairs):
            raise click.ClickException("The update did not compile.")
        events = EventAccumulator(run, {"scalars": 0}).Reload().Scalars("train/critic_loss")
    first, *_, last = [event for event in events if event.step < settings["steps"]]
    return (last.step - first.step) * ratio / (last.wall_time - first.wall_time)


def update_flops(inputs: int, actions: int, units: int, batch: int) -> float:
    """The multiplications and additions in the matrix products of one update."""
    actor_in, critic_in = inputs * units, (inputs + actions) * units
    actor, critic = actor_in + units**2 + units * 2 * actions, critic_in + units**2 + units
    forward = 2 * actor + 3 * 2 * critic
    weight_gradients = actor + 2 * critic
    input_gradients = actor - actor_in + 2 * 2 * (critic - critic_in) + 2 * actions * units
    return 2 * batch * (forward + weight_gradients + input_gradients)


def product_rate(device: str, precision: str) -> float:
    """The best rate, in FLOP a second, that PyTorch reaches on square products of any size."""
    best = 0.0
    for size in (256, 512, 1024) if device == "cpu" else (4096,):
        a = torch.randn(2, size, size, device=device).to(getattr(torch, precision))
        repeats = max(2, 2**30 // size**3)
        for _ in range(8):
            start = time.perf_counter()
            for _ in range(repeats):
                product = a @ a
            product[0, 0, 0].item()
            best = max(best, repeats * 4 * size**3 / (time.perf_counter() - start))
    return best


@click.command(help=__doc__)
@click.option("--env", default="hopper-stand", show_default=True)
@click.option("--ratio", "ratios", multiple=True, default=[1, 32, 128], show_default=True)
@click.option("--units", default=256, show_default=True)
@click.option("--batch", default=256, show_default=True)
@click.option("--rounds", default=3, show_default=True)
@click.option("--seconds", default=5.0, show_default=True, help="Roughly, for each timing.")
@click.option("--peer", "peers", multiple=True, default=list(PEERS), type=click.Choice(list(PEERS)))
def main(
    env: str,
    ratios: list[int],
    units: int,
    batch: int,
    rounds: int,
    seconds: float,
    peers: list[str],
) -> None:
    if not all(importlib.util.find_spec(PEERS[peer]) for peer in peers):
        raise click.ClickException('Install the peers: pip install -e ".[peers]"')
    config = hardware.resolve(train_config("sac", env), 0)
    spaces, device = make_environment(config).spaces, config.run.device
    flops = update_flops(spaces.observation_size, spaces.action_size, units, batch)
    rate = product_rate(device, config.learner.precision)
    limit = rate / flops
    print(f"{env}, 2 × {units} units, batch {batch}, {config.learner.precision}")
    print(f"{hardware.describe(device)}, {hardware.free_cores()} cores")
    print(f"limit: {rate / 1e9:.0f} GFLOP/s ÷ {flops / 1e9:.3f} GFLOP = {limit:,.0f} updates/s\n")
    columns = ["replay ratio", "zoo", *peers, *(f"zoo ÷ {peer}" for peer in peers), "zoo ÷ limit"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for ratio in ratios:
        settle = math.ceil(seconds * min(0.6 * limit, 2000) / ratio / 8)
        plan = units, batch, ratio, settle * math.ceil(500 / settle), settle
        rates: dict[str, list[float]] = {name: [] for name in ["zoo", *peers]}
        for _ in range(rounds):
            rates["zoo"].append(ours(config.task, *plan, 8 * settle))
            for peer in peers:
                words = Path(__file__).with_name("peer.py"), PEERS[peer], config.task, *plan
                rates[peer].append(float(output_of(*words, 6 * settle).split()[-1]))
        cells = [str(ratio), *(f"{statistics.median(found):,.0f}" for found in rates.values())]
        for peer in peers:
            ratios_found = [a / b for a, b in zip(rates["zoo"], rates[peer], strict=True)]
            spread = f"{min(ratios_found):.2f}–{max(ratios_found):.2f}"
            cells.append(f"{statistics.median(ratios_found):.2f} ({spread})")
        cells.append(f"{statistics.median(rates['zoo']) / limit:.0%}")
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
