"""The training loop of the supervised benchmarks."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, ClassVar

from ..agents.classifier import Classifier
from ..agents.core import measures
from ..agents.method import Method
from ..config import hardware
from ..config.config import ContinualConfig
from ..envs import datasets
from ..envs.streams import Stream, Task
from ..errors import ZooError, explained
from .job import Job, listing, per_layer
from .progress import Progress

OFFICIAL_SIZES = {"mnist": (60_000, 10), "cifar10": (50_000, 10), "cifar100": (50_000, 100)}


def planned_updates(config: ContinualConfig) -> int:
    """This downloads nothing, and takes the classes to be of equal size."""
    run = config.run
    size, classes = OFFICIAL_SIZES[run.dataset]
    if run.data:
        data = datasets.load(run.dataset, run.data)
        size, classes = len(data.y_train), data.classes
    sizes = [size] * run.tasks
    if run.change == "classes":
        kept = range(1, run.tasks + 1) if run.keep_classes else [1] * run.tasks
        sizes = [size // classes * run.classes_per_task * groups for groups in kept]
    batches = (math.ceil(min(n, run.train_size or n) / config.learner.batch_size) for n in sizes)
    return int(run.epochs * sum(batches))


def middle(tasks: int) -> int:
    """The first task of the second half, counted from 1."""
    return max(1, tasks // 2) + 1


class ContinualRunner(Job):
    headers: ClassVar = {
        "tasks": "task,online_accuracy,train_accuracy,test_accuracy",
        "interventions": "task,updates",
        "plasticity": f"task,updates,{measures.COLUMNS}",
    }
    config: ContinualConfig
    agent: Classifier

    def __init__(self, config: ContinualConfig, progress: Progress) -> None:
        super().__init__(config, progress)
        run, batch_size = config.run, config.learner.batch_size
        with explained():
            data = datasets.load(run.dataset, run.data)
            inputs = data.x_train[0].size
            hardware.check_memory(
                config, inputs, inputs * (2 * len(data.y_train) + len(data.y_test))
            )
            self.stream = self.stream_of(data)
            self.sizes = [self.stream.size(index) for index in range(run.tasks)]
        self.data, self.data_checksum = data, data.checksum
        self.notes = list[str]()
        if run.train_size and max(self.sizes) < run.train_size:
            self.notes.append(f"the data has fewer inputs than train_size, {run.train_size:,}")
        self.batches = [math.ceil(size / batch_size) for size in self.sizes]
        self.starts = [0, *itertools.accumulate(run.epochs * count for count in self.batches)]
        self.agent = config.build(data.x_train.shape[1:], data.classes, max(self.sizes))
        self.done = 0  # finished tasks
        self.loaded: tuple[int, Task] | None = None
        self.summary = ""

    def stream_of(self, data: datasets.Dataset) -> Stream:
        run = self.config.run
        options = run.train_size, run.classes_per_task, run.keep_classes, run.device
        return Stream(data, run.change, run.seed, *options)

    def resets(self, method: Method) -> range:
        """The tasks, counted from 0, that start with this method's intervention."""
        tasks = self.config.run.tasks
        if method.once:
            return range(getattr(method.settings, "injection_task", middle(tasks)) - 1, tasks)[:1]
        return range(1, tasks)

    def load_task(self, index: int) -> Task:
        if not self.loaded or self.loaded[0] != index:
            self.loaded = index, self.stream.task(index)
            self.agent.set_task(*self.loaded[1][:2])
        return self.loaded[1]

    def work(self) -> Iterator[None]:
        agent = self.agent
        while self.done < self.config.run.tasks:
            index, start = self.done, self.starts[self.done]
            for method in agent.schedules:
                if (
                    index in self.resets(method)
                    and agent.updates == start != method.last_intervention
                ):
                    self.intervene(method)
            task = self.load_task(index)
            while agent.updates < self.starts[index + 1]:
                epoch, batch = divmod(agent.updates - start, self.batches[index])
                agent.start_epoch(index, epoch, batch)
                self.update(self.batches[index] - batch)
                yield
                self.checked_metrics()
            self.finish_task(task)
            self.pause()

    def intervene(self, method: Method) -> None:
        """Methods look at the task just finished, unless they ask for the new one."""
        self.load_task(self.done if method.looks_ahead else self.done - 1)
        report = self.intervention(lambda: self.agent.intervene_now(method), method.name)
        when = {"task": self.done + 1, "updates": self.agent.updates}
        self.logs.tables["interventions"].add({**when, **report})
        self.logs.scalars(self.done + 1, "intervention", report)
        self.compile()

    def finish_task(self, task: Task) -> None:
        agent, run = self.agent, self.config.run
        accuracies = {
            "online_accuracy": int(agent.correct) / (run.epochs * len(task.y)),
            "train_accuracy": agent.accuracy(task.x, task.y),
            "test_accuracy": agent.accuracy(*task.test) if task.test else None,
        }
        with self.harmless():
            measured = self.measure()
        agent.correct.zero_()
        self.done += 1
        when = {"task": self.done, "updates": agent.updates}
        self.log_plasticity(self.done, when, measured)
        self.logs.tables["tasks"].add({**when, **accuracies, **per_layer(measured[1])})
        self.logs.scalars(self.done, "eval", accuracies)
        self.logs.scalars(self.done, "train", {**agent.metrics(), **agent.counts()})
        self.logs.scalars(self.done, "speed", {"updates_per_second": self.progress.rate})
        known = {
            name.split("_")[0]: share for name, share in accuracies.items() if share is not None
        }
        self.summary = "accuracy " + ", ".join(
            f"{share:.1%} {name}" for name, share in known.items()
        )
        if run.snapshot_every and self.done % run.snapshot_every == 0:
            self.snapshot(f"task-{self.done:09d}")
        self.show(line=self.done % math.ceil(run.tasks / 50) == 0)

    @property
    def position(self) -> str:
        return f"{self.done:,} of {self.config.run.tasks:,} tasks"

    @property
    def total_updates(self) -> int:
        return self.starts[-1]

    def result(self) -> str:
        return self.summary

    def is_past_its_end(self) -> bool:
        return bool(self.agent.updates > self.total_updates)

    def plan(self) -> list[str]:
        run, planned = self.config.run, {}
        size = f"{run.tasks:,} tasks of {run.epochs:,} epochs over {max(self.sizes):,} inputs"
        for method in self.agent.schedules:
            if resets := [index + 1 for index in self.resets(method) if index >= self.done]:
                planned[method.name] = f"{len(resets):,}, before tasks {listing(resets)}"
        return [
            f"updates        {self.total_updates:,} in {size}",
            *self.intervention_lines(planned),
            *(f"note           {note}" for note in self.data.notes + self.notes),
        ]

    def own_state(self) -> dict[str, Any]:
        return {"task": self.done, "summary": self.summary, "data_checksum": self.data_checksum}

    def restore(self, state: dict[str, Any]) -> None:
        if state["data_checksum"] == self.data.unscaled_checksum:
            self.data = self.data._replace(scale=1, notes=["as before, the pixels are not scaled"])
            self.stream, self.data_checksum = self.stream_of(self.data), state["data_checksum"]
        if state["data_checksum"] != self.data_checksum:
            raise ZooError(
                "This is not the data that the run was trained on. Name that with --data."
            )
        super().restore(state)
        self.done, self.summary = state["task"], state["summary"]
