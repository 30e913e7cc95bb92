"""The training loop of every agent."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from . import hardware, measures, yamlfile
from .catalog import Agent, load_agent
from .config import Config
from .errors import ZooError
from .evaluation import make_environment, play
from .job import Job, listing
from .pace import Pace, evenly_spaced, within
from .progress import Progress


def planned_updates(config: Config) -> int:
    return Pace(config.run.warmup_steps, 0, config.run.replay_ratio).updates_by(config.run.steps)


class Runner(Job):
    headers: ClassVar = {
        "returns": "step,updates,return,std,min,max",
        "interventions": "step,updates,return_before,return_after",
        "plasticity": f"step,updates,{measures.COLUMNS}",
    }
    agent: Agent

    def __init__(self, config: Config, progress: Progress) -> None:
        super().__init__(config, progress)
        run = config.run
        self.env, self.eval_env = make_environment(config), make_environment(config)
        if self.env.env.unwrapped is self.eval_env.env.unwrapped:
            raise ZooError("The factory must make a new environment each time it is called.")
        inputs, actions = self.env.spaces.observation_size, self.env.spaces.action_size
        stored = config.learner.buffer_size * (2 * inputs + actions + 2)
        hardware.check_memory(config, inputs + actions, stored)
        self.agent = config.agent_class(
            inputs, actions, config.learner, seed=run.seed, device=run.device
        )
        self.agent.observer = self.measure_intervention
        self.pace = Pace(run.warmup_steps, 0, run.replay_ratio)
        self.step = 0
        self.reviewed = 0  # the last step whose evaluation and logs are done
        self.episode: dict[str, Any] | None = None  # a checkpoint's, to be played again
        self.last_return: float | None = None
        self.clock = time.monotonic(), 0, 0  # time, step and updates at the last log

    def work(self) -> Iterator[None]:
        self.enter_episode()
        self.clock = time.monotonic(), self.step, self.agent.updates
        while True:
            for _ in range(self.pace.updates_by(self.step) - self.agent.updates):
                self.agent.update()
                self.pause()
            yield
            if self.reviewed < self.step:
                self.review()
            if self.step >= self.config.run.steps:
                return
            self.pause()
            self.interact()

    def interact(self) -> None:
        self.step += 1
        observation = self.env.observation
        warming_up = self.step <= self.config.run.warmup_steps
        action = self.agent.random_action() if warming_up else self.agent.act(observation)
        following, reward, terminated, truncated = self.env.step(action)
        self.agent.store(observation, action, reward, following, terminated)
        if terminated or truncated:
            self.logs.scalars(self.step, "train", {"return": self.env.episode_return})
            self.env.reset()

    def review(self) -> None:
        """What follows a step's updates: checks, and the evaluation and logs that are due."""
        run, step = self.config.run, self.step
        metrics = self.checked_metrics()
        evaluated = step % run.eval_every == 0 or step == run.steps
        if evaluated:
            self.evaluate()
        if step % run.log_every == 0:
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
        if run.snapshot_every and step % run.snapshot_every == 0:
            self.snapshot(f"step-{step:09d}")
        self.reviewed = step

    def returns(self, episodes: int) -> list[float]:
        run = self.config.run
        return play(self.agent, self.eval_env, episodes, run.seed, run.eval_max_steps)

    def evaluate(self) -> None:
        with self.signals.abandonable():
            returns = self.returns(self.config.run.eval_episodes)
        self.last_return = statistics.fmean(returns)
        when = {"step": self.step, "updates": self.agent.updates}
        spread = {"std": statistics.pstdev(returns), "min": min(returns), "max": max(returns)}
        self.logs.tables["returns"].add({**when, "return": self.last_return, **spread})
        self.logs.scalars(self.step, "eval", {"return": self.last_return, **spread})
        self.log_plasticity(self.step, when)
        self.show(line=True)

    def measure_intervention(self, intervene: Callable[[], dict[str, float]]) -> None:
        run, updates = self.config.run, self.agent.updates
        self.checked_metrics()
        schedule = within(self.agent.schedule, self.pace.updates, self.total_updates)
        measured = updates in evenly_spaced(schedule, run.measured_interventions)
        row: dict[str, float] = {}
        if measured:
            with self.signals.abandonable():
                row["return_before"] = statistics.fmean(self.returns(run.intervention_episodes))
        row |= measures.changes(self.agent, run.seed, intervene)
        if measured:
            row["return_after"] = statistics.fmean(self.returns(run.intervention_episodes))
        self.logs.tables["interventions"].add({"step": self.step, "updates": updates, **row})
        # Several may fall in one step, and a curve has room for one.
        if (
            self.pace.step_of(updates + self.agent.schedule.step + 1) > self.step
            or len(schedule) == 1
        ):
            self.logs.scalars(self.step, "intervention", row)
        self.compile()

    @property
    def position(self) -> str:
        return f"step {self.step:,} of {self.config.run.steps:,}"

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
        if not total:
            updates = f"none: the run ends before the first, at step {self.pace.step_of(1):,}"
        schedule = within(self.agent.schedule, self.agent.updates, total)
        if schedule:
            steps = listing(schedule, lambda done: self.pace.step_of(done + 1))
            interventions = f"{len(schedule):,}, at steps {steps}"
        elif later := within(self.agent.schedule, total, self.agent.schedule.stop):
            step = self.pace.step_of(later[0] + 1)
            interventions = f"none: the run ends before the next, at step {step:,}"
        else:
            interventions = "none scheduled"
        lines = [f"updates        {updates}", f"interventions  {interventions}"]
        if not self.env.has_time_limit:
            lines.append(
                "note           the environment declares no time limit, so an evaluation episode "
                f"ends after {run.eval_max_steps:,} steps (eval_max_steps)"
            )
        return lines

    def enter_episode(self) -> None:
        episode, self.episode = self.episode, None
        if episode is None:
            self.env.reset(self.config.run.seed)
        elif not self.env.replay(episode):
            self.progress.say(
                "The environment did not repeat the interrupted episode, so a new one starts. "
                "From here the run differs from an unbroken one."
            )

    def own_state(self) -> dict[str, Any]:
        started = len(self.env.observation) > 0
        return {
            "spaces": dataclasses.asdict(self.env.spaces),
            "step": self.step,
            "reviewed": self.reviewed,
            "pace": dataclasses.asdict(self.pace),
            "episode": self.env.state_dict() if started else self.episode,
            "last_return": self.last_return,
        }

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        check_spaces(state, self.env.spaces)
        run, before = self.config.run, yamlfile.parse(state["config"], "the checkpoint")
        load_agent(self.agent, state["agent"])
        self.step, self.reviewed = state["step"], state["reviewed"]
        self.episode, self.last_return = state["episode"], state["last_return"]
        self.pace = Pace(**state["pace"])
        if (run.replay_ratio, run.warmup_steps) != (before["replay_ratio"], before["warmup_steps"]):
            self.pace = Pace(max(self.step, run.warmup_steps), self.agent.updates, run.replay_ratio)

    def close(self) -> None:
        self.env.env.close()
        self.eval_env.env.close()


def check_spaces(state: dict[str, Any], spaces: Any) -> None:
    if state["spaces"] != dataclasses.asdict(spaces):
        raise ZooError(
            "The environment's observations or actions are not those that this run was trained "
            "with. Use the environment as it was."
        )
