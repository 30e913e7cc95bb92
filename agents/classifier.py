"""The learner of the supervised benchmarks."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .core.adam import SGD, Adam
from .core.learner import Learner
from .core.part import Part, Probe
from .core.seeds import seeded
from .core.settings import Count, Decay, LearnerSettings, Report, setting
from .method import Method
from .nets.architecture import built
from .nets.convolution import Convolution, Dropout
from .nets.dense import Dense, hidden_stack, initialized
from .nets.network import Network


class Classifier(Learner):
    """`shape` is that of one input, and `capacity` the size of the largest task."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(LearnerSettings):
        batch_size: Count = setting(256, "samples in each update", "fixed")
        optimizer: Literal["adam", "sgd"] = setting("sgd", "SGD has no momentum")
        conv_channels: tuple[Count, ...] = setting(
            (), "for each, a convolution with 2 × 2 max pooling", "shape"
        )
        kernel_size: Count = setting(5, "of the convolutions", "shape")
        dropout: Decay = setting(0.0, "of the last channels and of the dense units", "shape")

    settings: Settings
    unsaved = ("shape", "capacity", "dropouts", "stored", "x", "y", "order", "cursor")
    stored = 0  # inputs in the current task

    def __init__(
        self, shape: tuple[int, ...], classes: int, capacity: int, settings: Any, **options: Any
    ) -> None:
        self.shape, self.capacity = shape, capacity
        super().__init__(math.prod(shape), classes, settings, **options)

    def build(self, observation_size: int, action_size: int, generator: torch.Generator) -> None:
        s, device = self.settings, self.device
        if device.type == "cuda":  # cuDNN's fastest gradients add in no fixed order.
            torch.backends.cudnn.deterministic = True
            torch.backends.cudnn.allow_tf32 = False  # `precision` alone says what is rounded.
        self.dropouts: list[tuple[Dropout, Tensor]] = []  # each with its uniform draws
        if self.architecture:
            network = built(self.architecture, self.shape, action_size, s, generator).to(device)
        else:
            network = self.plain_network(action_size, generator).to(device)
        optimizer = (Adam if s.optimizer == "adam" else SGD)(network.named_parameters(), s)
        self.classifier = Part("classifier", network, optimizer)

        self.x = torch.zeros(self.capacity, *self.shape, device=device)
        if s.conv_channels:
            self.x = self.x.contiguous(memory_format=torch.channels_last)
        self.y = torch.zeros(self.capacity, dtype=torch.long, device=device)
        # An epoch's batches, and which of them comes next. A short last one is filled with other
        # rows, as −1 − row, which count for batch norm but not for the loss.
        batches = math.ceil(self.capacity / s.batch_size)
        self.order = torch.zeros(batches, s.batch_size, dtype=torch.long, device=device)
        self.cursor = torch.zeros(1, dtype=torch.long, device=device)
        self.correct = torch.zeros((), dtype=torch.long, device=device)  # so far in this task
        self.latest = torch.zeros((), device=device)

    def plain_network(self, classes: int, generator: torch.Generator) -> Network:
        s, shape = self.settings, self.shape
        modules: list[nn.Module] = []
        for channels in s.conv_channels:
            sides = [(side - s.kernel_size + 1) // 2 for side in shape[1:]]
            if len(sides) != 2 or min(sides) < 1:
                raise ValueError(
                    f"inputs of shape {self.shape} do not fit {len(s.conv_channels)} convolutions "
                    f"of size {s.kernel_size}. Lower kernel_size, or set conv_channels to []"
                )
            convolution = Convolution(shape[0], channels, s.kernel_size, s)
            modules.append(convolution)
            shape = convolution.outputs, *sides
        modules += self.dropout(shape[0], 1, 1) if s.conv_channels else []
        modules.append(nn.Flatten())
        for layer in hidden_stack(math.prod(shape), s):
            modules += [layer, *self.dropout(layer.outputs)]
        modules.append(Dense(layer.outputs, classes, None))
        for module in modules:
            if isinstance(module, Dense):
                module.like_torch = True
        return initialized(modules, s, generator)

    def dropout(self, *shape: int) -> list[Dropout]:
        if not self.settings.dropout:
            return []
        uniform = torch.zeros(self.settings.batch_size, *shape, device=self.device)
        self.dropouts.append((Dropout(), uniform))
        return [self.dropouts[-1][0]]

    def due(self) -> list[Method]:
        """The runner intervenes between tasks."""
        return []

    def set_task(self, x: Tensor, y: Tensor) -> None:
        self.stored = len(y)
        self.x[: len(y)], self.y[: len(y)] = x, y

    def start_epoch(self, task: int, epoch: int, batch: int = 0) -> None:
        """The order depends only on the seed, so every method sees the same batches."""
        order = torch.randperm(self.stored, generator=seeded(self.seed, 6, task, epoch))
        filler = -1 - order[torch.arange(self.order.numel() - self.stored) % self.stored]
        self.order.view(-1).copy_(torch.cat([order, filler]))
        self.cursor.fill_(batch)

    def draw(self) -> None:
        for _, uniform in self.dropouts:
            uniform.uniform_(generator=self.generator)

    def learn(self) -> None:
        rows, rate = self.order[self.cursor % len(self.order)][0], self.settings.dropout
        self.cursor.add_(1)
        x = self.x[torch.where(rows < 0, -1 - rows, rows)]
        y = torch.where(rows < 0, -1, self.y[rows.clamp(min=0)])
        try:
            for dropout, uniform in self.dropouts:
                dropout.mask = (uniform >= rate) / (1 - rate)
            logits = self.classifier.network(x)
        finally:
            for dropout, _ in self.dropouts:
                dropout.mask = None
        loss = F.cross_entropy(logits, y, ignore_index=-1)
        self.descend(self.classifier, loss)
        self.correct.add_((logits.argmax(1) == y).sum())
        self.latest.copy_(loss.detach())

    @torch.no_grad()
    def accuracy(self, x: Tensor, y: Tensor) -> float:
        guesses = torch.cat([self.classifier.network(piece).argmax(1) for piece in x.split(256)])
        return int((guesses == y).sum()) / len(y)

    def metrics(self) -> Report:
        return {"loss": self.latest.item()}

    def probe(self, part: Part, size: int, generator: torch.Generator | None = None) -> Probe:
        generator = generator or self.reset_generator
        return self.probe_rows(
            part, torch.randperm(self.stored, generator=generator)[:size], generator
        )

    def probe_rows(self, part: Part, rows: Tensor, generator: torch.Generator) -> Probe:
        x, y = self.x[rows.to(self.device)], self.y[rows.to(self.device)]
        return Probe(x, lambda: F.cross_entropy(part.network(x), y))
