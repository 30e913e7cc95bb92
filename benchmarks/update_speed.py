"""Updates a second over whole steps (acting, simulating, storing, updating), after compiling."""

import contextlib
import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import torch
from race import (
    BASE,
    INTERFACES,
    Contestant,
    alternate,
    chosen,
    ratios,
    seconds_of,
    table,
    turn,
    with_range,
)
from torch.utils.flop_counter import FlopCounterMode

from zoo.agents import AGENTS
from zoo.agents.core import measures
from zoo.config import hardware, neighbours
from zoo.config.assembly import train_config
from zoo.config.config import TrainConfig
from zoo.training import launch
from zoo.training.evaluation import make_environment
from zoo.training.pace import within
from zoo.training.progress import Progress

ENV = "hopper-stand"
PER_CORE = "one run on each core, summed"
MOST_CORES = 8  # in that case, which keeps four processes alive for each
# Each case changes one thing in hopper-stand with BASE.
CASES: dict[str, dict[str, Any]] = {
    "replay ratio 128": {"replay_ratio": 128},
    PER_CORE: {"replay_ratio": 128, "threads": 1},
    "replay ratio 8": {},
    "replay ratio 1": {"replay_ratio": 1},
    **{env: {"env": env} for env in ("Pendulum-v1", "walker-run", "humanoid-run", "dog-run")},
    "64 units": {"hidden_units": 64},
    "1,024 units": {"hidden_units": 1024},
    "batch 64": {"batch_size": 64},
    "batch 1,024": {"batch_size": 1024},
    "64 units, batch 64": {"hidden_units": 64, "batch_size": 64},
    "full buffer": {"warmup_steps": 1_000_000},
}


def update_flops(config: TrainConfig) -> float:
    """The multiplications and additions in the matrix products of one plain SAC update."""
    spaces, s = make_environment(config).spaces, config.learner
    inputs, actions, units = spaces.observation_size, spaces.action_size, s.hidden_units
    actor_in, critic_in = inputs * units, (inputs + actions) * units
    actor, critic = actor_in + units**2 + units * 2 * actions, critic_in + units**2 + units
    forward = 2 * actor + 3 * 2 * critic
    weight_gradients = actor + 2 * critic
    input_gradients = actor - actor_in + 2 * 2 * (critic - critic_in) + 2 * actions * units
    return 2 * s.batch_size * (forward + weight_gradients + input_gradients)


def product_rate(config: TrainConfig) -> float:
    """The best rate, in FLOP a second, that PyTorch reaches on square products of any size."""
    device, dtype = config.run.device, getattr(torch, config.learner.precision)

    def rate(size: int) -> float:
        a, repeats = torch.randn(2, size, size, device=device).to(dtype), max(2, 2**30 // size**3)

        def products() -> None:
            for _ in range(repeats):
                product = a @ a
            product[0, 0, 0].item()

        return repeats * 4 * size**3 / min(seconds_of(products) for _ in range(3))

    return max(map(rate, (256, 512, 1024) if device == "cpu" else (4096,)))


def size_row(case: str, rounds: int, seconds: float) -> list[object]:
    settings = BASE | CASES[case]
    env = settings.pop("env", ENV)
    config = hardware.resolve(train_config("sac", env, settings))
    settings["threads"] = config.run.threads  # The waiting contestants are not neighbours.
    free = hardware.free_cores()
    cores = sorted(neighbours.affinity())[: min(free, MOST_CORES)] if case == PER_CORE else [None]
    ways = [*INTERFACES, "SBX", *["SB3"] * case.startswith("replay ratio")]
    with contextlib.ExitStack() as stack:
        teams = {}
        for wave in (ways[:1], ways[1:]):  # The first one compiles for the others.
            for way in wave:
                teams[way] = [Contestant(stack, way, "sac", env, settings, c) for c in cores]
            for member in (member for way in wave for member in teams[way]):
                member.answer()
        timers = {way: functools.partial(turn, team, seconds) for way, team in teams.items()}
        flops = update_flops(config) * (free / len(cores) if case == PER_CORE else 1)
        rates = alternate({"limit": lambda: product_rate(config) / flops, **timers}, rounds)
    figures = [
        f"{median(rates[w]):,.0f}" if w in rates else "–" for w in (*INTERFACES, "SBX", "SB3")
    ]
    share = median(ratios(rates["command"], rates["limit"]))
    return [case, *figures, with_range(ratios(rates["command"], rates["SBX"])), f"{share:.0%}"]


def sizes(only: list[str], rounds: int, seconds: float) -> Iterator[str]:
    config = hardware.resolve(train_config("sac", ENV))
    rate, flops = product_rate(config), update_flops(config)
    yield f"Limit: {rate / 1e9:.0f} GFLOP/s ÷ {flops / 1e9:.3f} GFLOP = {rate / flops:,.0f}\n"
    cases = [case for case in CASES if case != PER_CORE or config.run.device == "cpu"]
    columns = ["updates/s of `sac`", *INTERFACES, "SBX", "SB3", "÷ SBX", "÷ limit"]
    yield from table(columns, (size_row(c, rounds, seconds) for c in chosen(only, cases)))


def busy(only: list[str], rounds: int, seconds: float) -> Iterator[str]:
    """The default threads against one thread, alone and beside a process that never rests."""
    threads = hardware.resolve(train_config("sac", ENV)).run.threads
    ways: list[tuple[int | str, dict[str, str]]] = [
        (1, {}),
        (threads, {}),
        (threads, {"GOMP_SPINCOUNT": "300000"}),  # PyTorch's own
    ]

    def row(name: str, rivals: int) -> list[object]:
        with contextlib.ExitStack() as stack:
            for _ in range(rivals):
                rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                stack.callback(stack.enter_context(rival).kill)
            timers = {}
            for count, variables in ways:
                settings = {"threads": count, "replay_ratio": 32}
                member = Contestant(stack, "command", "sac", ENV, settings, **variables)
                member.answer()
                timers[repr((count, variables))] = functools.partial(turn, [member], seconds)
            one, *others = alternate(timers, rounds).values()
        return [name, *(with_range(ratios(rates, one)) for rates in others)]

    rows = map(row, ["idle machine", "beside one busy process"], [0, 1])
    yield from table(["speed ÷ one thread", "default threads", "if they always spin"], rows)


def inside(agent: str) -> tuple[float, float, int]:
    """An update's FLOP. Of a whole run: the seconds of interventions and measures; the updates."""
    config = train_config(agent, ENV, {"warmup_steps": 500, "compile": False})
    total = launch.planned_updates(train_config(agent, ENV))
    job: Any
    with (
        tempfile.TemporaryDirectory() as out,
        launch.started(config, Path(out), Progress(quiet=True)) as job,
        contextlib.closing(job.turns()) as turns,
    ):
        run, learner = config.run, job.agent
        while not learner.updates:
            next(turns)
        extra = seconds_of(lambda: measures.plasticity(learner, 0)) * (run.steps // run.eval_every)
        if count := sum(len(within(x, 0, total)) for x in learner.schedules.values()):
            extra += count * seconds_of(lambda: job.measure_intervention(learner.intervene_now))
            episodes = seconds_of(job.brief_return)
            extra += 2 * min(count, run.measured_interventions) * episodes
        with FlopCounterMode(display=False) as counter:
            learner.update()
    return counter.get_total_flops(), extra, total


def agents(only: list[str], rounds: int, seconds: float) -> Iterator[str]:
    common = {"threads": hardware.resolve(train_config("sac", ENV)).run.threads}

    def rows(sac: Contestant) -> Iterator[list[object]]:
        sac.answer()
        base_flops = inside("sac")[0]
        for agent in chosen(only, AGENTS):
            settings = common | ({"period": 1} if agent.startswith("injection") else {})
            with contextlib.ExitStack() as stack:
                teams = {"sac": [sac]}
                for way in INTERFACES:
                    teams[way] = [Contestant(stack, way, agent, ENV, settings)]
                    teams[way][0].answer()
                timers = {w: functools.partial(turn, t, seconds / 2) for w, t in teams.items()}
                rates = alternate(timers, rounds)
            flops, extra, updates = inside(agent)
            share = extra / (extra + updates / median(rates["command"]))
            speeds = [f"{median(ratios(rates[way], rates['sac'])):.2f}" for way in INTERFACES]
            yield [f"`{agent}`", *speeds, f"{flops / base_flops:.2f}", f"{share:.2%}"]

    columns = ["speed ÷ `sac`", *INTERFACES, "products ÷ `sac`", "interventions and measures"]
    with contextlib.ExitStack() as outer:
        yield from table(columns, rows(Contestant(outer, "command", "sac", ENV, common)))
