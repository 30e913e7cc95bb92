"""Sequences of supervised tasks. A task depends only on the data, the seed and its number."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import EnvError
from .datasets import Array, Dataset

Change = Literal["labels", "pixels", "random_labels", "classes"]


class Task(NamedTuple):
    x: Tensor
    y: Tensor
    test: tuple[Tensor, Tensor] | None  # Random labels have nothing to test.


class Stream:
    """Holds the data on the device. But for `classes`, every task has the same images."""

    def __init__(
        self,
        data: Dataset,
        change: Change,
        seed: int,
        train_size: int | None = None,
        classes_per_task: int = 5,
        keep_classes: bool = False,
        device: str = "cpu",
    ) -> None:
        self.change, self.seed, self.classes, self.device = change, seed, data.classes, device
        self.train_size, self.per_task, self.keep = train_size, classes_per_task, keep_classes
        chosen = self.generator(0).permutation(len(data.y_train))
        chosen = chosen if change == "classes" else chosen[:train_size]
        self.x, self.x_test = (
            self.tensor(x.astype(np.float32, order="C")).div_(data.scale)
            for x in (data.x_train[chosen], data.x_test)
        )
        self.y, self.y_test = self.tensor(data.y_train[chosen]), self.tensor(data.y_test)

    def generator(self, *key: int) -> np.random.RandomState:
        """NumPy keeps this generator's numbers the same in all its versions."""
        return np.random.RandomState([self.seed, *key])

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def rows(self, index: int) -> tuple[Tensor, Tensor]:
        """Which training and test inputs belong to a task of new classes."""
        first, last = 0 if self.keep else index * self.per_task, (index + 1) * self.per_task
        if last > self.classes:
            raise EnvError(
                f"The data has {self.classes} classes, enough for {self.classes // self.per_task} "
                f"tasks of {self.per_task}. Lower tasks or classes_per_task."
            )
        classes = self.tensor(self.generator(1).permutation(self.classes)[first:last])
        train, test = (torch.isin(y, classes).nonzero()[:, 0] for y in (self.y, self.y_test))
        if not len(train):
            raise EnvError(f"The classes of task {index + 1} have no training inputs.")
        return train[: self.train_size], test

    def size(self, index: int) -> int:
        return len(self.rows(index)[0] if self.change == "classes" else self.y)

    def task(self, index: int) -> Task:
        random = self.generator(2, index)
        match self.change:
            case "labels":
                renamed = self.tensor(random.permutation(self.classes))
                return Task(self.x, renamed[self.y], (self.x_test, renamed[self.y_test]))
            case "pixels":
                order = self.tensor(random.permutation(self.x[0].numel()))
                x, x_test = (
                    x.flatten(1).gather(1, order.expand(len(x), -1)).view_as(x)
                    for x in (self.x, self.x_test)
                )
                return Task(x, self.y, (x_test, self.y_test))
            case "random_labels":
                return Task(
                    self.x, self.tensor(random.randint(self.classes, size=len(self.y))), None
                )
            case "classes":
                train, test = self.rows(index)
                held = (self.x_test[test], self.y_test[test]) if len(test) else None
                return Task(self.x[train], self.y[train], held)
