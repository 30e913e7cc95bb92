"""A classifier that takes the place of SAC under any agent, so that methods are written once."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .adam import Adam
from .bounds import Count, Decay
from .convolution import Convolution, Dropout
from .learner import Learner, Part, Probe, Report, seeded
from .networks import Layer, Network, hidden_stack

# An agent's settings that mean nothing to a classifier.
UNUSED = "discount buffer_size target_retention initial_temperature entropy_per_action"
UNUSED += " period networks actor_budget"


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings:
    optimizer: Literal["adam", "sgd"] = "sgd"
    conv_channels: tuple[Count, ...] = ()  # each is a convolution with 2 × 2 max pooling
    kernel_size: Count = 5
    dropout: Decay = 0.0  # of the last convolution's channels, and of the dense units


class SGD(Adam):
    """Keeps Adam's layout with moments of zero, so that methods treat both alike."""

    def changes(self, gradients: Iterable[Tensor]) -> Iterable[Tensor]:
        return (self.numbers[0] * gradient for gradient in gradients)


# At run time the base comes with the agent. That of an exported file is not our `Learner`.
if TYPE_CHECKING:
    Base = Learner
else:
    Base = object


class Classifier(Base):
    """`shape` is that of one input, and `capacity` the size of the largest task."""

    settings: Any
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
        modules: list[nn.Module] = []
        shape = self.shape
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
        self.dropouts: list[tuple[Dropout, Tensor]] = []  # each with its uniform draws
        modules += self.dropout(shape[0], 1, 1) if s.conv_channels else []
        modules.append(nn.Flatten())
        for layer in hidden_stack(math.prod(shape), s):
            modules += [layer, *self.dropout(layer.outputs)]
        network = Network(*modules, Layer(layer.outputs, action_size))
        for layer in network.layers:
            layer.gains = ()  # PyTorch's usual initial weights, instead of SAC's
        network = network.initialize(s, generator).to(device)
        optimizer = (Adam if s.optimizer == "adam" else SGD)(network.named_parameters(), s)
        self.classifier = Part("classifier", network, optimizer)

        self.x = torch.zeros(self.capacity, *self.shape, device=device)
        if s.conv_channels:
            self.x = self.x.contiguous(memory_format=torch.channels_last)
        self.y = torch.zeros(self.capacity, dtype=torch.long, device=device)
        # An epoch's batches, with -1 where the last is short, and which of them comes next.
        batches = math.ceil(self.capacity / s.batch_size)
        self.order = torch.zeros(batches, s.batch_size, dtype=torch.long, device=device)
        self.cursor = torch.zeros(1, dtype=torch.long, device=device)
        self.correct = torch.zeros((), dtype=torch.long, device=device)  # so far in this task
        self.latest = torch.zeros((), device=device)

    def dropout(self, *shape: int) -> list[Dropout]:
        if not self.settings.dropout:
            return []
        uniform = torch.zeros(self.settings.batch_size, *shape, device=self.device)
        self.dropouts.append((Dropout(), uniform))
        return [self.dropouts[-1][0]]

    @property
    def schedule(self) -> range:
        """The runner intervenes between tasks."""
        return range(0)

    @property
    def chosen(self) -> list[Part]:
        return self.parts

    def set_task(self, x: Tensor, y: Tensor) -> None:
        self.stored = len(y)
        self.x[: len(y)], self.y[: len(y)] = x, y

    def start_epoch(self, task: int, epoch: int, batch: int = 0) -> None:
        """The order depends only on the seed, so every method sees the same batches."""
        order = torch.randperm(self.stored, generator=seeded(self.seed, 6, task, epoch))
        self.order.view(-1).fill_(-1)[: self.stored].copy_(order)
        self.cursor.fill_(batch)

    def draw(self) -> None:
        for _, uniform in self.dropouts:
            uniform.uniform_(generator=self.generator)

    def learn(self) -> None:
        rows, rate = self.order[self.cursor % len(self.order)][0], self.settings.dropout
        self.cursor.add_(1)
        x = self.x[rows.clamp(min=0)]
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


@functools.cache
def classifier_for(agent: Any) -> Any:
    """A classifier with the method and the settings of this agent's class."""
    fields = [f for f in dataclasses.fields(agent.Settings) if f.name in UNUSED.split()]
    hidden: list[Any]
    hidden = [(f.name, f.type, dataclasses.field(default=f.default, init=False)) for f in fields]
    if agent.once:  # It comes before this task, counted from 1.
        own = Literal["auto"] | Annotated[int, ">= 2"]
        hidden.append(("injection_task", own, dataclasses.field(default="auto")))
    settings = dataclasses.make_dataclass(
        "Settings", hidden, bases=(agent.Settings, ClassifierSettings), frozen=True, kw_only=True
    )
    data = "shape", "capacity", "dropouts", "stored", "x", "y", "order", "cursor"
    members = {"Settings": settings, "unsaved": (*agent.unsaved, *data)}
    return type(f"{agent.__name__}Classifier", (Classifier, agent), members)
