"""Random labels in a plain PyTorch loop, at the size of the experiment `random-label-reduced`.

python benchmarks/attach_random_labels.py DIGITS [METHOD ...]

Prints the online accuracy in the first task and in the last five, for seeds 0 to 2.
"""

import statistics
import sys

import torch
from torch import nn

import zoo
from zoo.envs import datasets

TASKS, EPOCHS, DIGITS, BATCH = 20, 100, 600, 16


def accuracies(images, name, seed):
    torch.manual_seed(seed)
    x = images[torch.randperm(len(images))[:DIGITS]]
    hidden = nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU()
    model = nn.Sequential(*hidden, nn.Linear(100, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    methods = None if name == "none" else zoo.attach(model, optimizer, name, seed=seed, quiet=True)
    for task in range(TASKS):
        y, correct = torch.randint(10, (DIGITS,)), 0
        if task and methods and any(method.schedule for method in methods.methods):
            methods.intervene()
        for _ in range(EPOCHS):
            for rows in torch.randperm(DIGITS).split(BATCH):
                logits = model(x[rows])
                loss = nn.functional.cross_entropy(logits, y[rows])
                optimizer.zero_grad()
                (loss + methods.penalty() if methods else loss).backward()
                optimizer.step()
                if methods:
                    methods.step()
                correct += int((logits.argmax(1) == y[rows]).sum())
        yield 100 * correct / (EPOCHS * DIGITS)


def main():
    torch.set_num_threads(1)
    images = torch.tensor(datasets.load("mnist", sys.argv[1]).x_train).flatten(1) / 255
    for name in sys.argv[2:] or ["none", "redo"]:
        for seed in range(3):
            curve = list(accuracies(images, name, seed))
            late = statistics.mean(curve[-5:])
            figures = f"first {curve[0]:.1f}, best {max(curve):.1f}, late {late:.1f}"
            print(f"{name}, seed {seed}: {figures}", flush=True)


if __name__ == "__main__":
    main()
