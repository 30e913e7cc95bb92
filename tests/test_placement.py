"""Runs are placed by the memory that they need, on emulated machines."""

import dataclasses
from pathlib import Path

import pytest
from fake_gpus import report_gpus
from helpers import (
    TINY,
    TOY,
    assert_same_run,
    flags,
    refused,
    train,
)

import zoo
from zoo.config import hardware, memory
from zoo.config.assembly import train_config
from zoo.errors import OutOfMemory
from zoo.sweeps import placement, pool, worker
from zoo.sweeps.orders import Order
from zoo.training.signals import Signals

GB = 10**9
BIG = "train", "sac", TOY, *flags(buffer_size="1e8", steps="1e8", device="cpu")  # 3.6 GB


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/", "memory.max"),
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("4:memory:/slurm/job", "memory/slurm/job/memory.limit_in_bytes"),
    ],
)
def test_a_buffer_beyond_a_control_groups_limit_is_refused(line, file, monkeypatch):
    Path("groups", file).parent.mkdir(parents=True)
    Path("groups", file).write_text(f"{3 * GB}\n")
    Path("own").write_text(f"1:cpu:/\n{line}\n")
    monkeypatch.setattr(memory, "CGROUPS", Path("groups"))
    monkeypatch.setattr(memory, "OWN_CGROUPS", Path("own"))
    assert "limit of this job or container" in refused(*BIG)


def orders_for(count, **settings):
    configs = [train_config("sac", TOY, TINY, settings, {"seed": seed}) for seed in range(count)]
    orders = [Order(c.flat(), Path(f"out/seed-{c.run.seed}"), "label") for c in configs]
    return orders, {order.folder: config for order, config in zip(orders, configs, strict=True)}


def test_only_usable_gpus_get_runs(monkeypatch):
    report_gpus(monkeypatch, (6, 1), (8, 9), (11, 0), (13, 0))
    assert hardware.find_device("auto") == "cuda:1"
    assert placement.slots(orders_for(4, device="auto")[0]) == (["cuda:1", "cuda:3"], 2)


def test_runs_for_a_gpu_are_checked_without_using_it(monkeypatch):
    report_gpus(monkeypatch, (9, 0), gigabytes=1)
    started = []
    monkeypatch.setattr(pool, "run_locally", lambda orders: started.extend(orders))
    settings = {"device": "cuda", "buffer_size": 10**7, "steps": 10**7}
    orders, configs = orders_for(2, **settings)
    placement.check(orders, configs, local=True)
    pool.start(list(configs.values()), Path("out"), nested=True)
    row = 4 * (3 + 1 + 1 + 3 + 1)
    assert [o.need.parts["buffer_size"] for o in orders + started] == [row * 10**7] * 4
    with pytest.raises(zoo.ZooError, match=r"the GPU cuda has 1\.0 GB"):
        placement.check(*orders_for(2, device="cuda", buffer_size=10**8, steps=10**8), local=True)


def needing(gigabytes, orders):
    return [
        dataclasses.replace(o, need=memory.Need({"buffer_size": gigabytes * GB})) for o in orders
    ]


def count_runs_at_once(monkeypatch, capacity):
    """Gives the number of live runs at each start. More than `capacity` run out of memory."""
    turns, live, counts = worker.turns, set(), []

    def counted(order, signals):
        counts.append(len(live) + 1)
        if len(live) == capacity:
            raise OutOfMemory("full")
        live.add(order.folder)
        yield from turns(order, signals)
        live.remove(order.folder)

    monkeypatch.setattr(worker, "turns", counted)
    return counts


@pytest.mark.parametrize(("estimate", "most"), [(10, 2), (1, 3)])
@pytest.mark.slow
def test_runs_that_share_a_device_wait_for_its_memory(estimate, most, monkeypatch):
    """With too low an estimate, a run tries, fails and comes back later."""
    monkeypatch.setattr(memory, "room", lambda device: 24 * GB)
    counts = count_runs_at_once(monkeypatch, capacity=2)
    orders = needing(estimate, orders_for(4)[0])
    assert dict(worker.take_turns(orders, Signals())) == {o.folder: None for o in orders}
    assert max(counts) == most
    assert_same_run("out/seed-3", train(seed=3))


def test_runs_with_a_single_instance_go_one_after_the_other():
    orders, configs = orders_for(3, single_env=True)
    placement.check(orders, configs, local=True)
    assert dict(worker.take_turns(orders, Signals())) == {o.folder: None for o in orders}


def test_a_run_that_does_not_fit_alone_fails(monkeypatch):
    count_runs_at_once(monkeypatch, capacity=0)
    outcomes = dict(worker.take_turns(orders_for(3)[0], Signals()))
    assert list(outcomes.values()) == ["full"] * 3


def test_no_more_processes_start_than_the_main_memory_holds(monkeypatch):
    monkeypatch.setattr(hardware, "free_cores", lambda: 16)
    monkeypatch.setattr(memory, "room", lambda device: 32 * GB)
    assert placement.slots(needing(10, orders_for(16)[0])) == (["cpu"] * 3, 1)
