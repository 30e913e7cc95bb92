"""The training loop of every agent."""

import contextlib
import dataclasses
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..agents.core import measures
from ..agents.core.settings import Report
from ..agents.core.state import plain
from ..config import hardware
from ..config.config import TrainConfig
from ..config.protocol import Agent, Vector, schedules
from ..envs import EnvError
from ..envs.environment import Environment, global_generators_kept
from ..errors import ZooError
from ..store import folder, provenance
from ..usercode.identity import settings_in
from .evaluation import Played, play
from .instances import Instances
from .job import Job, listing
from .pace import KEYS, Pace, evenly_spaced, within
from .progress import Progress

OF_SAC = {"critic_loss", "actor_loss", "mean_q", "entropy", "temperature"}  # in `metrics`


def planned_updates(config: TrainConfig) -> int:
    return Pace.of(config.run).updates_by(config.run.steps)


class Runner(Job):
    headers: ClassVar = {
        "returns": "step,updates,return,std,min,max",
        "interventions": "step,updates,return_before,return_after",
        "plasticity": f"step,updates,{measures.COLUMNS}",
    }
    config: TrainConfig
    agent: Agent

    def __init__(self, config: TrainConfig, progress: Progress) -> None:
        super().__init__(config, progress)
        run = config.run
        self.instances = Instances(config, progress.say)
        self.code.data.add_models(vars(self.env.layers[-1]), Path.cwd())
        inputs, actions = self.env.spaces.observation_size, self.env.spaces.action_size
        reserves = hasattr(config.recipe.learner, "reserve")
        rows = min(config.learner.buffer_size, run.transitions if reserves else math.inf)
        stored = int(rows) * (2 * inputs + actions + 2)
        hardware.check_memory(config, inputs + actions, stored)
        self.agent = config.build(inputs, actions)
        if reserves:
            self.agent.reserve(run.transitions)
        self.agent.observer = self.measure_intervention
        self.pace = Pace.of(run)
        self.step = 0
        self.reviewed = 0  # the last step whose evaluation and logs are done
        self.action: Vector | None = None  # chosen for the next step, which has not succeeded yet
        self.acting = False  # whether that step has begun
        self.unlogged: dict[str, Any] = {}  # an intervention's row, until its return_after
        self.last_return: float | None = None
        self.best_return: float | None = None  # that of best.pt
        self.earlier_seconds: float | None = 0.0  # None if an earlier version did not count them
        self.began = time.monotonic()
        self.clock = time.monotonic(), 0, 0  # time, step and updates at the last log

    @property
    def env(self) -> Environment:
        return self.instances.train

    @property
    def seconds(self) -> float | None:
        """For how long the run has been at work, over all its resumes."""
        before = self.earlier_seconds
        return None if before is None else round(before + time.monotonic() - self.began, 3)

    def work(self) -> Iterator[None]:
        start = self.step
        # A replay of the whole history also brings back a fault that comes with an instance's age.
        may_recur = self.instances.after_fault and self.instances.has_history
        try:
            try:
                yield from self.loop(whole=True)
            except EnvError as error:
                if not may_recur or self.step > start:
                    raise
                self.progress.say(f"Again at {self.failed_at}: {error} Trying new instances.")
                self.intact = False
                self.instances.renew()
                yield from self.loop(whole=False)
        except EnvError:
            # Without progress, the checkpoint on the disk is as good, and has the history.
            self.intact = not may_recur or self.step > start
            self.instances.after_fault = True
            raise

    def loop(self, whole: bool) -> Iterator[None]:
        self.enter_episode(whole)
        if self.unlogged:
            self.log_intervention(self.unlogged, measured=True)
        self.clock = time.monotonic(), self.step, self.agent.updates
        while True:
            self.update(self.pace.updates_by(self.step) - self.agent.updates)
            yield
            if self.reviewed < self.step:
                self.conclude(self.review())
            if self.step >= self.config.run.steps or self.called_off:
                return
            self.pause()
            self.interact()

    def interact(self) -> None:
        env, self.acting = self.env, True
        observation = env.observation
        if self.action is None:
            self.action = self.choose(observation)
        action = self.action
        following, reward, terminated, truncated = env.step(action)
        self.step, self.action, self.acting = self.step + env.repeat, None, False
        self.agent.store(observation, action, reward, following, terminated)
        if terminated or truncated:
            self.end_episode()

    def end_episode(self) -> None:
        figures = {"return": self.env.episode_return, "success": self.env.success}
        self.logs.scalars(self.step, "train", figures)
        self.tell_of_end()
        self.instances.next_episode(self.step)

    def tell_of_end(self) -> None:
        if hasattr(self.agent, "episode_ended"):  # It is optional, as `reserve` is.
            self.agent.episode_ended()

    @property
    def acts_at_random(self) -> bool:
        return self.step < self.config.run.warmup_steps

    def choose(self, observation: Vector) -> Vector:
        agent = self.agent
        generator = getattr(agent, "generator", None) if self.own_agent else None
        drawn = generator and generator.get_state()
        try:
            return agent.random_action() if self.acts_at_random else agent.act(observation)
        except (Exception, SystemExit):
            if generator:  # With its draws taken back, the agent is as before the step.
                generator.set_state(drawn)
                self.intact = True
            raise

    def review(self) -> dict[str, float] | None:
        """What follows a step's updates: checks and logs. Gives the evaluation, if one is due."""
        run, step = self.config.run, self.step
        metrics = self.checked_metrics()
        due = step % run.eval_every < run.action_repeat or step == run.steps
        row = self.evaluate(metrics) if due else None
        if step % run.log_every < run.action_repeat:
            (then, steps, updates), self.clock = (
                self.clock,
                (time.monotonic(), step, self.agent.updates),
            )
            seconds = self.clock[0] - then
            speed = {"steps_per_second": (step - steps) / seconds}
            if self.agent.updates:
                speed["updates_per_second"] = (self.agent.updates - updates) / seconds
                self.logs.scalars(step, "train", {**metrics, **self.agent.counts()})
            self.logs.scalars(step, "speed", speed)
        self.reviewed = step
        return row

    def conclude(self, row: dict[str, float] | None) -> None:
        """With a step's logs complete: the copies that are due, and the user's callback."""
        run, step = self.config.run, self.step
        if row and (self.best_return is None or row["return"] > self.best_return):
            self.best_return = row["return"]
            self.keep(self.path / folder.BEST)
        if run.snapshot_every and step % run.snapshot_every < run.action_repeat:
            self.snapshot(f"step-{step:09d}", run.snapshot_buffer)
        if row and self.callback:
            with self.harmless(), global_generators_kept():
                self.called_off = bool(self.callback(row))

    def play(self, env: Environment, episodes: int) -> Played:
        run = self.config.run
        with self.signals.abandonable():
            return play(self.agent, env, range(episodes), run.seed, run.eval_max_steps)

    def evaluate(self, metrics: dict[str, float]) -> dict[str, float]:
        """Gives the new row of returns.csv."""
        with self.harmless(), self.instances.evaluating(self.step) as env:
            played, measured = self.play(env, self.config.run.eval_episodes), self.measure()
        figures, when = played.figures, {"step": self.step, "updates": self.agent.updates}
        self.last_return = figures["return"]
        figures |= {} if (seconds := self.seconds) is None else {"seconds": seconds}
        own = {name: plain(x) for name, x in (metrics | measured[0]).items() if name not in OF_SAC}
        row = when | figures | {name: x for name, x in own.items() if name not in when | figures}
        self.logs.tables["returns"].add(row)
        self.logs.scalars(self.step, "eval", figures)
        self.log_plasticity(self.step, when, measured)
        self.show(line=True)
        return row

    def measure_intervention(self, intervene: Callable[[], Report], method: Any = None) -> None:
        run, label = self.config.run, method.name if method else ""
        self.checked_metrics()
        planned = within(self.schedule(label), self.pace.updates, self.total_updates)
        measured = self.agent.updates in evenly_spaced(planned, run.measured_interventions)
        row = {"return_before": self.brief_return()} if measured else {}
        self.log_intervention(row | self.intervention(intervene, label), measured)
        self.compile()

    def schedule(self, label: str | None) -> Sequence[int]:
        """That of one method, or of the only one."""
        known = schedules(self.agent)
        return known[label] if label in known else next(iter(known.values()), range(0))

    def brief_return(self) -> float:
        with self.harmless(), self.instances.evaluating(self.step) as env:
            return self.play(env, self.config.run.intervention_episodes).figures["return"]

    def log_intervention(self, row: dict[str, Any], measured: bool) -> None:
        updates, label = self.agent.updates, row.get("method")
        following = within(self.schedule(label), updates + 1, sys.maxsize)[:1]
        if measured:
            self.unlogged = row
            row = {**row, "return_after": self.brief_return()}
            self.unlogged = {}
        self.logs.tables["interventions"].add({"step": self.step, "updates": updates, **row})
        # Several may fall in one step, and a curve has room for one.
        if not following or following[0] >= self.pace.updates_by(self.step):
            own = {f"{label}.{k}" if label and k.startswith("return_") else k: row[k] for k in row}
            self.logs.scalars(self.step, "intervention", own)

    @property
    def position(self) -> str:
        return f"step {self.step:,} of {self.config.run.steps:,}"

    @property
    def failed_at(self) -> str:
        return f"step {self.step + self.acting:,} of {self.config.run.steps:,}"

    @property
    def total_updates(self) -> int:
        return self.pace.updates_by(self.config.run.steps)

    def is_past_its_end(self) -> bool:
        return bool(self.step > self.config.run.steps)

    def result(self) -> str:
        return "" if self.last_return is None else f"return {self.last_return:.1f}"

    def plan(self) -> list[str]:
        run, total = self.config.run, self.total_updates
        updates = f"{total:,} in {run.steps:,} steps, at replay ratio {run.replay_ratio:g}"
        updates += f" after {run.warmup_steps:,} random steps"
        updates += f", with {run.priming_updates:,} at once" * bool(run.priming_updates)
        updates += f"; an action lasts {run.action_repeat} steps" * (run.action_repeat > 1)
        if not total:
            updates = f"none: the run ends before the first, at step {self.pace.step_of(1):,}"
        planned = {label: self.moments(self.schedule(label)) for label in schedules(self.agent)}
        lines = [f"updates        {updates}", *self.intervention_lines(planned)]
        if not self.env.has_time_limit:
            lines.append(
                "note           the environment declares no time limit, so an evaluation episode "
                f"ends after {run.eval_max_steps:,} steps (eval_max_steps)"
            )
        return lines + [f"note           {note}" for note in self.instances.notes]

    def moments(self, schedule: Sequence[int]) -> str:
        if planned := within(schedule, self.agent.updates, self.total_updates):
            steps = listing(planned, lambda done: self.pace.step_of(done + 1))
            return f"{len(planned):,}, at steps {steps}"
        if later := within(schedule, self.total_updates, sys.maxsize):
            return (
                f"none: the run ends before the next, at step {self.pace.step_of(later[0] + 1):,}"
            )
        return "none scheduled"

    def enter_episode(self, whole: bool) -> None:
        self.acting = False
        replaying = self.instances.earlier is not None
        with self.signals.abandonable() if replaying else contextlib.nullcontext():
            goes_on = self.instances.enter(self.step, whole)
        self.instances.arrived()
        if not goes_on:
            self.action = None
        if self.env.episode.over:  # It was the reset that failed.
            self.env.reset()

    def own_state(self) -> dict[str, Any]:
        episode = self.instances.state_dict()
        if episode and self.action is not None and np.isfinite(self.action).all():
            episode["action"] = self.action.tolist()
        return {
            "spaces": dataclasses.asdict(self.env.spaces),
            "step": self.step,
            "reviewed": self.reviewed,
            "pace": dataclasses.asdict(self.pace),
            "episode": episode,
            "unlogged": self.unlogged,
            "last_return": self.last_return,
            "best_return": self.best_return,
            "seconds": self.seconds,
            "observation_axes": self.env.observation_axes,
        }

    def save(self) -> None:
        if self.code.data.found:
            provenance.note_data(self.path, self.code)
        super().save()

    def restore(self, state: dict[str, Any]) -> None:
        check_spaces(state, self.env.spaces)
        super().restore(state)
        run, before = self.config.run, settings_in(state["config"])
        self.step, self.reviewed = state["step"], state["reviewed"]
        self.last_return, self.unlogged = state["last_return"], state.get("unlogged", {})
        self.best_return, self.earlier_seconds = state.get("best_return"), state.get("seconds")
        self.instances.load_state_dict(state["episode"])
        if action := (state["episode"] or {}).get("action"):
            self.action = np.array(action, np.float32)
        self.pace = Pace(**state["pace"])
        if any(getattr(run, key) != before[key] for key in KEYS):
            self.pace = Pace.of(run, self.step, self.agent.updates)

    def close(self) -> None:
        self.instances.close()
        self.code.data.close()


def check_spaces(state: dict[str, Any], spaces: Any) -> None:
    if state["spaces"] != dataclasses.asdict(spaces):
        raise ZooError(
            "The environment's observations or actions are not those that this run was trained "
            "with. Use the environment as it was."
        )
