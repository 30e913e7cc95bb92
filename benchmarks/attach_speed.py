"""What `zoo.attach` adds to a plain training step between interventions.

python benchmarks/attach_speed.py [METHOD ...]

Two copies of a model take turns, so that the machine's load falls on both alike. The figure is the
median ratio of their times. `none` attaches nothing, and shows the noise.
"""

import statistics
import sys
import time

import torch
from torch import nn

import zoo
from zoo.agents.nets.resnet import ResNet18

ROUNDS = 200


def mlp(inputs, units):
    hidden = nn.Linear(inputs, units), nn.ReLU(), nn.Linear(units, units), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(units, 10))


class Critic(nn.Module):
    """Several arguments are remembered in a slower way than one tensor."""

    def __init__(self):
        super().__init__()
        self.layers = mlp(40, 64)

    def forward(self, observation, action):
        return self.layers(torch.cat([observation, action], 1))


def transformer():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 256, batch_first=True), 2)
    return nn.Sequential(encoder, nn.Flatten(), nn.Linear(16 * 64, 10))


# Each with the shape of a batch, and the steps in one turn
MODELS = {
    "MLP 2 × 64, batch 32": (lambda: mlp(20, 64), (32, 20), 20),
    "the same with two arguments": (Critic, (32, 20), 20),
    "MLP 2 × 512, batch 256": (lambda: mlp(784, 512), (256, 784), 2),
    "transformer 2 × 64, batch 32": (transformer, (32, 16, 64), 1),
    "ResNet-18, 64 wide, batch 16": (lambda: ResNet18((3, 32, 32), 10, 64), (16, 3, 32, 32), 1),
}


def trainer(make, shape, steps, name):
    """A function that makes `steps` steps, and gives the seconds that each took."""
    torch.manual_seed(0)
    model, x, y = make(), torch.randn(shape), torch.randint(10, shape[:1])
    optimizer = torch.optim.Adam(model.parameters(), 1e-5)
    methods = None if name == "none" else zoo.attach(model, optimizer, name, quiet=True)
    inputs = (x, x) if make is Critic else (x,)
    penalizes = methods and methods.penalizes

    def turn():
        start = time.thread_time()
        for _ in range(steps):
            loss = nn.functional.cross_entropy(model(*inputs), y)
            optimizer.zero_grad()
            (loss + methods.penalty() if penalizes else loss).backward()
            optimizer.step()
            if methods:
                methods.step()
        return (time.thread_time() - start) / steps

    turn()
    return turn


def main():
    torch.set_num_threads(1)
    for title, model in MODELS.items():
        figures = []
        for name in sys.argv[1:] or ["none", "redo", "l2-init", "cbp"]:
            plain, attached = trainer(*model, "none"), trainer(*model, name)
            times = [(plain(), attached()) for _ in range(ROUNDS)]
            ratio = statistics.median(second / first for first, second in times)
            figures.append(f"{name} {ratio - 1:+.1%}")
        step = statistics.median(first for first, _ in times)
        print(f"{title}: {step * 1000:.2f} ms a step; {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
