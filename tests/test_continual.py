"""The supervised benchmarks."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    assert_same_run,
    cli,
    curves,
    differing,
    flags,
    images,
    quick_but_the_newer,
    quick_only,
    refused,
    rows,
    saved,
    tensors,
    train,
    train_with_crashes,
    weights,
)
from torch import nn

import zoo
from zoo.agents.nets.convolution import max_pool
from zoo.agents.r3 import ridge_reset
from zoo.config import yamlfile
from zoo.config.assembly import continual_config
from zoo.config.listing import method_names, packaged_names
from zoo.envs import datasets
from zoo.envs.streams import Stream
from zoo.training import launch
from zoo.training.progress import Progress

BENCHMARKS = packaged_names("benchmarks")
TINY = {"tasks": 3, "epochs": 2, "train_size": 21, "batch_size": 8, "hidden_units": 12}
TINY |= {"classes_per_task": 2, "device": "cpu", "data": "images.npz"}
BUSY = {"redo": {"threshold": 0.9}, "cbp": {"replacement_rate": 0.05, "maturity": 1}}
BUSY |= {"regrama": {"threshold": 0.9}, "weight-clip": {"kappa": 0.5}}


@pytest.fixture(autouse=True)
def data():
    return datasets.load("mnist", images())


def run(method="none", benchmark="continual-mnist", **settings):
    return zoo.train_continual(method, benchmark, **{**TINY, **BUSY.get(method, {}), **settings})


def job(method="none", benchmark="continual-mnist", **settings):
    config = continual_config(method, benchmark, {**TINY, **BUSY.get(method, {}), **settings})
    made = launch.checked_job(config, Progress(quiet=True))
    made.load_task(0)
    made.agent.start_epoch(0, 0)
    return made


def renaming(before, after):
    pairs = set(zip(before.tolist(), after.tolist(), strict=True))
    assert len(pairs) == len(set(before.tolist())) == len(set(after.tolist()))
    return pairs


def test_permuted_labels_keep_the_images_and_rename_both_splits_alike(data):
    first, second = (Stream(data, "labels", 0, 50).task(index) for index in (0, 1))
    assert torch.equal(first.x, second.x) and len(first.x) == 50 and first.x.max() <= 1
    assert not torch.equal(first.y, second.y)
    assert renaming(first.y, second.y) == renaming(first.test[1], second.test[1])


def test_permuted_pixels_keep_the_labels_and_move_all_images_alike(data):
    tasks = [Stream(data, "pixels", 0).task(index) for index in (0, 1)]
    assert torch.equal(tasks[0].y, tasks[1].y) and not torch.equal(tasks[0].x, tasks[1].x)
    columns = [torch.cat([task.x, task.test[0]]).flatten(1).T.tolist() for task in tasks]
    assert sorted(columns[0]) == sorted(columns[1])


def test_random_labels_keep_the_images_ignore_the_classes_and_have_no_test(data):
    stream = Stream(data, "random_labels", 0)
    first, second = stream.task(0), stream.task(1)
    assert torch.equal(first.x, second.x) and first.test is None
    assert (first.y == second.y).float().mean() < 0.3
    assert len(set(zip(stream.y.tolist(), first.y.tolist(), strict=True))) > 30


@pytest.mark.parametrize("keep", [False, True])
def test_class_splits_bring_new_classes(data, keep):
    stream, seen = Stream(data, "classes", 0, None, 2, keep), set()
    for index in range(4):
        task = stream.task(index)
        classes = set(task.y.tolist())
        assert len(classes - seen) == 2 and classes & seen == (seen if keep else set())
        assert set(task.test[1].tolist()) == classes and len(task.y) == 15 * len(classes)
        seen |= classes


@pytest.mark.parametrize("benchmark", BENCHMARKS)
def test_all_methods_see_the_same_tasks_and_batches_and_another_seed_does_not(benchmark):
    def seen(method, seed=0):
        made = job(method, benchmark, seed=seed)
        made.agent.update()
        if method != "none":
            made.agent.intervene_now()
        made.load_task(2)
        made.agent.start_epoch(2, 1)
        return tensors([made.agent.x, made.agent.y, made.agent.order])

    assert not any(differing(seen("none"), seen(method)) for method in method_names())
    assert differing(seen("none"), seen("none", seed=1)) == {"0", "1", "2"}


@pytest.mark.parametrize(
    ("benchmark", "expected"),
    [
        ("continual-mnist", {"epochs": 40, "conv_channels": [10, 20], "hidden_units": 50}),
        ("continual-mnist", {"dropout": 0.5, "optimizer": "adam", "learning_rate": 1e-3}),
        ("permuted-mnist", {"tasks": 400, "train_size": 10_000, "epochs": 1, "batch_size": 16}),
        ("permuted-mnist", {"optimizer": "sgd", "learning_rate": 0.01, "hidden_units": 100}),
        ("random-label-mnist", {"tasks": 50, "train_size": 1200, "epochs": 400, "strength": 0.01}),
        ("random-label-cifar10", {"tasks": 50, "epochs": 400, "conv_channels": [16, 16]}),
        ("shuffle-cifar10", {"tasks": 100, "train_size": 5000, "epochs": 20, "change": "labels"}),
        ("class-split-cifar100", {"tasks": 20, "epochs": 20, "classes_per_task": 5}),
    ],
)
def test_the_protocols(benchmark, expected):
    printed = yamlfile.parse(cli("config", "l2-init", benchmark), "output")
    assert {key: printed[key] for key in expected} == expected and "discount" not in printed


@pytest.mark.parametrize("size", [6, 7])
def test_max_pooling_is_pytorchs_ties_included(size):
    x = torch.randint(3, (2, 3, size, size), generator=torch.Generator().manual_seed(0))
    x = x.float().requires_grad_()
    ours, theirs = max_pool(x), nn.functional.max_pool2d(x, 2)
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(y.exp().sum(), x)[0] for y in (ours, theirs)))


@pytest.mark.parametrize(
    ("optimizer", "compiled"),
    [("sgd", False), ("adam", False), pytest.param("adam", True, marks=pytest.mark.slow)],
)
def test_an_epoch_equals_a_plain_loop(optimizer, compiled, device):
    agent = job(optimizer=optimizer, compile=compiled, device=device, adam_eps=1e-4).agent
    layers = [nn.Conv2d(1, 10, 5), nn.Conv2d(10, 20, 5), nn.Linear(20, 12), nn.Linear(12, 8)]
    for theirs, ours in zip(layers, agent.classifier.network.layers, strict=True):
        theirs.load_state_dict(ours.state_dict())
    block = nn.ReLU(), nn.MaxPool2d(2)
    features = nn.Sequential(layers[0], *block, layers[1], *block)
    parameters = [p for layer in layers for p in layer.parameters()]
    plain = (
        torch.optim.Adam(parameters, eps=1e-4)
        if optimizer == "adam"
        else torch.optim.SGD(parameters)
    )
    correct, batches = 0, agent.order.cpu().flatten()[:21]
    assert sorted(batches.tolist()) == list(range(21))
    for batch in batches.split(8):  # The last has 5.
        agent.update()
        channels, units = (2 * (u[: len(batch)].cpu() >= 0.5) for _, u in agent.dropouts)
        hidden = layers[2]((features(agent.x.cpu()[batch]) * channels).flatten(1)).relu()
        logits, y = layers[3](hidden * units), agent.y.cpu()[batch]
        plain.zero_grad()
        nn.functional.cross_entropy(logits, y).backward()
        plain.step()
        correct += (logits.argmax(1) == y).sum().item()
    assert agent.correct == correct and bool(agent.compiler.compiled) == compiled
    tolerance = 1e-6 if device == "cpu" else 2e-4  # cuDNN multiplies in TF32.
    for ours, theirs in zip(agent.classifier.network.parameters(), parameters, strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=tolerance)


def test_r3_resets_the_dense_layer_on_the_finished_tasks_inputs_without_dropout():
    made = job("r3-init", change="pixels", tasks=2, beta=10)
    made.folder, changed = Path("run"), []
    made.folder.mkdir()
    [method] = made.agent.methods
    intervene = method.intervene

    def watched():
        network = copy.deepcopy(made.agent.classifier.network)
        inputs = network[1](network[0](made.stream.task(0).x)).flatten(1)
        ridge_reset(network[4], made.agent.classifier.initial[4], inputs, beta=10)
        report = intervene()
        torch.testing.assert_close(made.agent.classifier.network.state_dict(), network.state_dict())
        changed.append(made.agent.updates)
        return report

    method.__class__ = type("Watched", (type(method),), {"intervene": lambda _: watched()})
    made.run()
    assert changed == [6]


def test_redo_recycles_a_channel_and_keeps_the_outputs():
    agent = job("redo", threshold=0, kernel_size=3).agent
    network = agent.classifier.network
    network[0].bias.data[3] = network[1].bias.data[5] = -100
    before = network(agent.x)
    agent.intervene_now()
    torch.testing.assert_close(network(agent.x), before)
    assert not network[1].weight[:, 3].any() and not network[4].weight[:, 20:24].any()
    assert network[0].bias[3] == network[1].bias[5] == 0 and network[4].weight.any()


def test_injection_keeps_the_loss_under_dropout():
    injected, plain = job("injection").agent, job("none").agent
    injected.intervene_now()
    injected.update()
    plain.update()
    assert injected.metrics() == plain.metrics()


@pytest.mark.parametrize("method", quick_but_the_newer(method_names()))
@pytest.mark.parametrize("benchmark", quick_only(BENCHMARKS, "permuted-mnist", "shuffle-cifar10"))
def test_every_method_runs_on_every_benchmark(method, benchmark):
    folder, plain = run(method, benchmark, tasks=4), run("none", benchmark, tasks=4)
    table = rows(folder, "tasks")
    assert list(table[0])[:4] == ["task", "online_accuracy", "train_accuracy", "test_accuracy"]
    assert [row["task"] for row in table] == list("1234") and float(table[3]["srank_layer1"]) > 0
    assert (table[0]["test_accuracy"] == "") == benchmark.startswith("random")
    networks = [tensors(saved(path)["agent"]["classifier"]["network"]) for path in (folder, plain)]
    assert bool(differing(*networks)) == (method != "none")
    when = {
        "injection": "3",
        "cbp": "1234",
        **dict.fromkeys(["none", "adalin", "l2-init", "wasserstein"], ""),
        **dict.fromkeys(["nap", "spectral", "parseval", "weight-clip"], ""),
    }
    assert [row["task"] for row in rows(folder, "interventions")] == list(when.get(method, "234"))
    if method not in when or method == "injection":
        assert table[0] == {**dict.fromkeys(table[0], ""), **rows(plain, "tasks")[0]}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["full-reset", "redo", "injection", "adalin", "cbp"])
def test_compiled_equals_eager_across_interventions(method, device):
    compiled, eager = (
        run(method, "shuffle-cifar10", compile=c, device=device) for c in (True, False)
    )
    assert "compile: true" in (compiled / "config.yaml").read_text()
    ours, theirs = weights(compiled), weights(eager)
    for name in (name for name in ours if "/network/" in name):
        torch.testing.assert_close(ours[name], theirs[name], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("method", quick_but_the_newer(method_names()))
def test_resuming_is_exact(method, device, monkeypatch):
    def start(**more):
        return run(method, change="pixels", device=device, **more)

    assert_same_run(start(), train_with_crashes(monkeypatch, start))


def test_a_longer_run_keeps_its_one_injection():
    folder = zoo.resume(run("injection", tasks=4), tasks=8)
    assert_same_run(folder, run("injection", tasks=8, injection_task=3))


def test_a_run_learns_goes_on_to_more_tasks_and_knows_its_data():
    settings = {**TINY, "tasks": 1, "epochs": 15, "train_size": 999, "learning_rate": 0.1}
    del settings["data"]
    words = "continual", "r3", "permuted-mnist", *flags(**settings), "--data", "images.npz"
    assert "fewer inputs than train_size" in cli(*words, "--out", "run")
    Path("images.npz").rename("moved.npz")
    assert "images.npz" in refused("resume", "run")
    assert "not the data" in refused("resume", "run", "--data", images(seed=1))
    assert "no --steps" in refused("resume", "run", "--steps", 5)
    assert "tasks.csv" in refused("eval", "run")
    cli("resume", "run", "--data", "moved.npz", "--tasks", 2)
    assert [value > 0.8 for _, value in curves("run")["eval/test_accuracy"]] == [True, True]


def test_a_users_method_file_and_several_seeds():
    Path("mine.py").write_text("from zoo.agents.r3 import R3New\nclass Mine(R3New): pass")
    cli(
        "continual",
        "mine.py",
        "continual-mnist",
        *flags(**TINY),
        "--seed=0",
        "--seed=1",
        "--out=all",
    )
    assert_same_run("all/seed-1", run("r3-new", seed=1))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("r3-int continual-mnist", "r3-init"),
        ("none permuted-mist", "permuted-mnist"),
        ("r3-init continual-mnist --set period=5", "period"),
        ("none continual-mnist --set kernel_size=9", "conv_channels"),
        ("none continual-mnist --set conv_channels=[0]", "conv_channels"),
        ("none class-split-cifar100", "enough for 1 tasks"),
    ],
)
def test_bad_arguments_are_refused(words, message):
    assert message in refused("continual", *words.split(), "--data", "images.npz")


def test_inspect_measures_what_autograd_gives():
    folder = run("none", "permuted-mnist", snapshot_every=1, batch_size=21)
    cli("inspect", folder, "--at", 1, "--at", 3, "--out", "look")
    flow, units = pd.read_csv("look/gradient_flow.csv"), pd.read_csv("look/units.csv")
    assert list(flow.checkpoint.unique()) == ["task 1", "task 3"]
    state = torch.load(folder / "snapshots/task-000000001.pt", weights_only=True)
    p = {k: v.requires_grad_() for k, v in state["agent"]["classifier"]["network"].items()}
    task = job("none", "permuted-mnist").stream.task(0)
    first = (task.x.flatten(1) @ p["1.weight"].T + p["1.bias"]).relu()
    second = (first @ p["2.weight"].T + p["2.bias"]).relu()
    loss = nn.functional.cross_entropy(second @ p["3.weight"].T + p["3.bias"], task.y)
    expected = [
        t.norm().item() for t in (second, *torch.autograd.grad(loss, [p["2.weight"], second]))
    ]
    assert flow.iloc[1, -3:].tolist() == pytest.approx(expected, rel=1e-4)
    means = second.mean(0).detach().numpy()
    chosen = units.query("checkpoint == 'task 1' and layer == 2")
    np.testing.assert_allclose(chosen.score, means / means.mean(), rtol=1e-4)
    assert len(list(Path("look").glob("*.png"))) == 5
    assert "It has 1, 2, 3" in refused("inspect", folder, "--at", 9, "--out", "look")


@pytest.mark.slow
def test_inspect_compares_agents():
    first, second = train(snapshot_every=20, out="a"), train("injection-both", period=5, out="b")
    cli("inspect", first / "snapshots/step-000000020.pt", second, "--out", "look")
    flow = pd.read_csv("look/gradient_flow.csv")
    assert set(flow.checkpoint) == {"a, step 20", "b, step 40"} and flow.batch.max() == 40 // 8
    assert set(flow.network) == {"actor", "critic1", "critic2"} and (flow.gradient_norm > 0).all()


def test_a_label_names_the_injections_task_only_where_the_user_chose_it():
    runs = [run("injection", tasks=2), run("injection", tasks=4)]
    runs.append(run("injection", tasks=4, injection_task=2))
    assert {*zoo.curves(runs)["report_label"]} == {
        "injection, tasks=2",
        "injection, tasks=4",
        "injection, tasks=4, injection_task=2",
    }
