"""The training loop on a sequence of tasks."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from ..agents.core.recycle import reset_layers
from ..agents.core.seeds import seeded
from ..agents.sac import SAC
from ..config.config import TrainConfig
from ..errors import ZooError
from .evaluation import success_rate
from .job import listing, per_layer
from .progress import Progress
from .runner import Runner


class SequenceRunner(Runner):
    """A task begins with its first step. So at a boundary, the run is still in the earlier one."""

    headers: ClassVar = Runner.headers | {"tasks": "task,return,episodes,step,updates"}
    agent: SAC

    def __init__(self, config: TrainConfig, progress: Progress) -> None:
        if not issubclass(config.recipe.learner, SAC):
            raise ZooError(
                f"{config.agent} is an exported agent, which knows nothing of tasks. On a "
                "sequence, give the built-in agent's name, or your method's own file."
            )
        super().__init__(config, progress)
        self.length = config.run.task_steps or 0
        self.agent.methods.by_period = config.run.task_boundaries == "hidden"
        self.task = 0  # counted from 0
        self.updates_before = 0  # the task
        self.late_returns: list[float] = []  # of the episodes that ended in its second half
        self.late_successes: list[float | None] = []

    def interact(self) -> None:
        if self.step == (self.task + 1) * self.length:
            self.start_task(self.task + 1)
        super().interact()

    @torch.no_grad()
    def start_task(self, task: int) -> None:
        run, agent = self.config.run, self.agent
        self.instances.enter_task(task, self.step)
        self.task, self.updates_before, self.late_returns = task, agent.updates, []
        self.late_successes = []
        self.best_return = None  # Returns on other tasks say nothing of this one.
        self.tell_of_end()
        if not run.task_keeps_buffer:
            agent.buffer.added = 0
        if not run.task_keeps_temperature:
            agent.restarted(agent.actor)
        if not run.task_keeps_heads:
            generator = seeded(run.seed, 9, task)
            for part in agent.parts:
                reset_layers(part, part.network.heads, generator)

    @property
    def acts_at_random(self) -> bool:
        if not self.task:
            return super().acts_at_random
        into = self.step - self.task * self.length
        return self.config.run.task_warmup_random and into < self.pace.pause

    def update(self, count: int) -> None:
        agent = self.agent
        if count > 0 and agent.updates == self.updates_before:
            for method in agent.schedules:
                if self.is_told(method.name) and method.last_intervention != agent.updates:
                    intervene = functools.partial(agent.intervene_now, method)
                    self.measure_intervention(intervene, method)
        super().update(count)

    def is_told(self, label: str | None) -> bool:
        """Whether a method intervenes at each task, and not by its period."""
        named = [m for m in self.agent.schedules if m.name == label] or [*self.agent.schedules]
        return not (self.agent.methods.by_period or named[0].once)

    def schedule(self, label: str | None) -> Sequence[int]:
        if not self.is_told(label):
            return super().schedule(label)
        starts = range(self.length, self.config.run.steps + self.length, self.length)
        return [self.pace.updates_by(x) for x in starts if x + self.pace.pause >= self.pace.step]

    def end_episode(self) -> None:
        if 2 * (self.step - self.task * self.length) > self.length:
            self.late_returns.append(self.env.episode_return)
            self.late_successes.append(self.env.success)
        super().end_episode()

    def review(self) -> dict[str, float] | None:
        ends = self.step == (self.task + 1) * self.length
        with self.harmless():
            measured = self.measure()[1] if ends else []
        row = super().review()
        if ends:
            self.log_task(measured)
        return row

    def log_task(self, measured: list[dict[str, Any]]) -> None:
        returns = self.late_returns
        row = {"return": statistics.fmean(returns) if returns else None}
        row |= {"episodes": len(returns), "step": self.step, "updates": self.agent.updates}
        row |= {"seconds": self.seconds, **success_rate(self.late_successes)}
        factors = self.config.run.physics(self.config.run.seed, self.task)
        figures = factors | self.agent.metrics() | per_layer(measured, named=True)
        self.logs.tables["tasks"].add({"task": self.task + 1, **row, **figures})
        self.logs.scalars(self.step, "task", {"return": row["return"], **factors})
        if not returns and not self.task:
            self.progress.say(
                "Note: no episode ended in the task's second half, so tasks.csv has no return "
                "for it. Raise task_steps."
            )

    def plan(self) -> list[str]:
        run = self.config.run
        count = math.ceil(run.steps / self.length)
        starts = listing(range(self.length, run.steps, self.length))
        line = f"tasks          {count:,} of {self.length:,} steps"
        return [line + f", new ones after steps {starts}" * (count > 1), *super().plan()]

    def own_state(self) -> dict[str, Any]:
        own = {"updates_before": self.updates_before, "late_returns": self.late_returns}
        return super().own_state() | {
            "task": self.task,
            "late_successes": self.late_successes,
            **own,
        }

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.task, self.updates_before = state["task"], state["updates_before"]
        self.late_successes = state["late_successes"]
        self.late_returns, self.instances.task = state["late_returns"], self.task
