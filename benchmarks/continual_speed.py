"""Updates a second of `zoo continual` and of a plain eager PyTorch loop, taking turns.

Both learn whole tasks from the same tensors in memory, and measure the same three accuracies. The
zoo's time also holds its plasticity measures and logs. The images are random, of the real sizes.
"""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from race import chosen, table
from torch import nn

from zoo.config.assembly import continual_config
from zoo.config.listing import packaged_names
from zoo.training import launch
from zoo.training.progress import Progress

SHAPES = {"mnist": ((28, 28), 10), "cifar10": ((32, 32, 3), 10), "cifar100": ((32, 32, 3), 100)}


def write_noise(dataset: str, file: Path) -> None:
    """10,000 + 2,000 random images of this data set's size."""
    (shape, classes), rng = SHAPES[dataset], np.random.default_rng(0)
    x, y = rng.integers(256, size=(12_000, *shape), dtype=np.uint8), np.arange(12_000) % classes
    np.savez(file, x_train=x[2000:], y_train=y[2000:], x_test=x[:2000], y_test=y[:2000])


def plain_network(job: Any) -> nn.Module:
    s, layers = job.config.learner, []
    *hidden, head = job.agent.classifier.network.layers
    for layer in hidden:
        units, inputs, *kernel = layer.weight.shape
        if kernel:
            layers += [nn.Conv2d(inputs, units, kernel[0]), nn.MaxPool2d(2), nn.ReLU()]
        else:
            layers += (
                [nn.Dropout2d(s.dropout)]
                if s.dropout and layer is hidden[len(s.conv_channels)]
                else []
            )
            layers += [nn.Flatten(), nn.Linear(inputs, units), nn.ReLU()]
            layers += [nn.Dropout(s.dropout)] if s.dropout else []
    return nn.Sequential(*layers, nn.Linear(*reversed(head.weight.shape))).to(job.agent.device)


def plain_task(job: Any, network: nn.Module, optimizer: Any, index: int) -> list[float]:
    task, correct = job.stream.task(index), 0
    network.train()
    for _ in range(job.config.run.epochs):
        for rows in torch.randperm(len(task.y)).split(job.config.learner.batch_size):
            logits, y = network(task.x[rows]), task.y[rows]
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, y).backward()
            optimizer.step()
            correct += (logits.argmax(1) == y).sum()
    network.eval()
    with torch.no_grad():
        splits = [(task.x, task.y), *filter(None, [task.test])]
        guesses = [(torch.cat([network(x) for x in xs.split(256)]), y) for xs, y in splits]
    return [float(correct), *(float((logits.argmax(1) == y).sum()) for logits, y in guesses)]


def compare(benchmark: str, updates: int, rounds: int, folder: Path) -> list[object]:
    full = continual_config("none", benchmark)
    write_noise(full.run.dataset, folder / "data.npz")
    size = min(full.run.train_size or 10_000, 500 if full.run.change == "classes" else 10_000)
    epochs = min(full.run.epochs, max(1, round(updates * full.learner.batch_size / size)))
    settings = {"data": folder / "data.npz", "tasks": rounds + 2, "epochs": epochs, "compile": True}
    config = full.changed(**settings)
    job: Any
    with launch.started(config, folder / "run", Progress(quiet=True)) as job:
        network, s = plain_network(job), config.learner
        kind = torch.optim.Adam if s.optimizer == "adam" else torch.optim.SGD
        optimizer, pairs = kind(network.parameters(), s.learning_rate), []
        every_core = torch.get_num_threads()
        with contextlib.closing(job.turns()) as turns:
            for index in range(rounds + 1):  # The first round compiles, and is left out.
                start, before = time.perf_counter(), job.agent.updates
                while job.done <= index:
                    next(turns)
                middle, made = time.perf_counter(), job.agent.updates - before
                torch.set_num_threads(every_core)
                plain_task(job, network, optimizer, index)
                own = job.starts[index + 1] - job.starts[index]
                pairs.append((made / (middle - start), own / (time.perf_counter() - middle)))
                torch.set_num_threads(job.config.run.threads)
    ours, plain = (statistics.median(rates) for rates in zip(*pairs[1:], strict=True))
    ratio = statistics.median(a / b for a, b in pairs[1:])
    return [f"`{benchmark}`", s.batch_size, f"{ours:,.0f}", f"{plain:,.0f}", f"{ratio:.2f}"]


def benchmarks(only: list[str], rounds: int, seconds: float) -> Iterator[str]:
    def row(benchmark: str) -> list[object]:
        with tempfile.TemporaryDirectory() as folder:
            return compare(benchmark, round(400 * seconds), min(rounds, 3), Path(folder))

    columns = ["updates/s", "batch", "zoo", "plain loop", "ratio"]
    yield from table(columns, map(row, chosen(only, packaged_names("benchmarks"))))
