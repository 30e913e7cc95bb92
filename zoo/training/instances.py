"""A run's instances of its environment: the one that trains, and the one that evaluates."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from ..config.config import TrainConfig
from ..envs import EnvError, probes, replay
from ..envs.environment import FINITE, LEARNABLE, Environment, global_generators_kept
from ..envs.episodes import Episode, packed, unpacked
from ..envs.faults import OldApi
from ..envs.probes import Habit
from ..envs.replay import Moment
from ..errors import ZooError, explained
from .env_globals import Globals
from .evaluation import make_environment

SINGLE = (
    "evaluation uses the training instance (single_env), and then plays the interrupted episode "
    "again. If the environment counts steps or episodes, it counts those too"
)
HABITS = {
    Habit.UNREPEATABLE: (
        "the environment ignores the seed, so runs, resumes and evaluations do not repeat. Its "
        "reset should call super().reset(seed=seed), and it should draw only from self.np_random; "
        "docs/environments.md has a wrapper that may help. Whether it has a schedule or its "
        "instances share a world cannot be checked: if they do, set single_env=true"
    ),
    Habit.IGNORES_SEED: (
        "the environment ignores the seed of reset, so the zoo seeds its np_random instead, and "
        "then it repeats. In an environment of your own, call super().reset(seed=seed)"
    ),
    Habit.REMEMBERS: (
        "the environment gives another episode for the same seed the second time. If it has a "
        "schedule of its own, evaluation is at another point of it than training. If it ignores "
        "the seed, call super().reset(seed=seed) in its reset, and draw from self.np_random"
    ),
    Habit.SHARES_WORLD: "the environment's instances share a world, so the run uses only one",
}
SCHEDULED = (
    "by step {step:,}, an episode of {whose} gives {difference} in a newer instance. If the "
    "environment has a schedule of its own, evaluation is at another point of it than training: "
    "returns.csv and `zoo eval` may score another task, and TensorBoard's train/return has "
    "training's. If it only has a random generator of its own, draw from self.np_random instead"
)
SHARED = (
    "the environment keeps {names} in a global or on its class, so evaluations change that for "
    "training too. The run cannot check whether it is a schedule. {outcome}"
)


class Instances:
    """`notes` says what is known of the environment's habits, and `say` gets what is found later.

    The bundled simulators have none. Any other environment is probed, and its whole history is
    kept for a resume, because a schedule that has not shown yet cannot be found by any test.
    """

    alone: ClassVar[weakref.WeakSet["Instances"]] = weakref.WeakSet()  # running with one instance

    def __init__(self, config: TrainConfig, say: Callable[[str], None]) -> None:
        self.config, self.say = config, say
        self.notes: list[str] = []
        self.made: list[Environment] = []
        self.single = config.run.single_env
        self.witness: Environment | None = None  # plays some of the others' episodes again
        self.finished: Episode | None = None  # training's last whole one, until that has it
        self.episodes, self.next_comparison = 0, 4
        self.earlier: Moment | None = None  # where training stands, while `train` is elsewhere
        self.evaluated: list[Episode] | None = None  # likewise, the history of `evaluation`
        self.task = 0  # of a sequence
        self.schedule_note = ""
        self.after_fault = False
        self.spares: list[Environment] = []
        self.touched: dict[str, bool] = {}  # the globals that a spare changed, and if they are back
        self.expected: dict[str, str] | None = None  # the changed globals at `earlier`
        self.by_last_evaluation: list[str] = []  # changed by the one that only the run's end brings
        try:
            self.make()
            self.globals = Globals(self.train.layers, config.env_code) if self.checked else None
            if self.checked and not self.single:
                self.probe()
        except BaseException:
            self.close()
            raise
        if self.single:
            self.notes.append(SINGLE)

    def another(self) -> Environment:
        self.made.append(make_environment(self.config))
        return self.made[-1]

    def make(self) -> None:
        self.close()
        self.train = self.evaluation = self.another()
        with explained(self.config.task):
            self.bundled = self.train.is_bundled()
        self.checked = self.config.run.check_env and not self.bundled
        if not self.single:
            try:
                self.evaluation = self.another()
            except ZooError as error:
                self.single = True
                self.notes.append(f"the environment allows no second instance. {error}")
            else:
                if self.train.env.unwrapped is self.evaluation.env.unwrapped:
                    raise ZooError(
                        "The factory must make a new environment each time it is called. "
                        "If there can be only one, pass single_env=True."
                    )
        self.train.limits = LEARNABLE
        if self.checked:
            self.train.history, self.evaluation.history = [], []

    def probe(self) -> None:
        """The spares stay open, because closing one may end what all instances depend on."""
        try:
            with self.without_trace():
                for _ in range(2):
                    self.spares.append(make_environment(self.config))
                habits = probes.habits(self.spares[0], self.spares[1], self.config.run.seed)
            self.notes += [HABITS[habit] for habit in habits]
            self.single = Habit.SHARES_WORLD in habits
            self.witness = None if Habit.UNREPEATABLE in habits else self.spares[1]
        except OldApi as error:
            raise ZooError(f"{self.config.task}: {error}") from error
        except (EnvError, ZooError) as error:  # If training meets it too, that names the step.
            self.notes.append(f"the environment's habits could not be checked. {error}")
        if self.single:
            self.make()
        elif self.touched:
            self.notes.append(self.give_up_witness())

    def without_trace(self) -> contextlib.AbstractContextManager[None]:
        """Around all that a spare does."""
        return self.globals.kept(self.touched) if self.globals else contextlib.nullcontext()

    def give_up_witness(self) -> str:
        self.witness = None
        outcome = "What its tests changed there was put back"
        if left := sorted(name for name, is_back in self.touched.items() if not is_back):
            outcome = f"Its tests changed {', '.join(left)} for good; check_env=false skips them"
        return SHARED.format(names=", ".join(sorted(self.touched)), outcome=outcome)

    def changed_globals(self) -> dict[str, str]:
        return self.globals.changed(self.globals.at_start) if self.globals else {}

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self.say(f"Note: {text}.")

    def close(self) -> None:
        self.alone.discard(self)
        self.witness = None
        while self.spares:
            with contextlib.suppress(Exception, SystemExit), self.without_trace():
                self.spares.pop().env.close()
        while self.made:
            with contextlib.suppress(Exception, SystemExit):  # It must not hide why the run ends.
                self.made.pop().env.close()

    # Training

    def next_episode(self, step: int) -> None:
        self.finished, self.episodes = self.train.episode, self.episodes + 1
        if self.episodes >= self.next_comparison:
            self.next_comparison += self.next_comparison // 2
            self.compare_training(step)
        self.train.reset()

    def enter_task(self, task: int, step: int) -> None:
        """If this fails, a checkpoint keeps the moment before it."""
        self.earlier = Moment.of(self.train)
        self.train.enter(task)
        self.start_anew(step)
        self.earlier, self.task = None, task

    def compare_training(self, step: int) -> None:
        if self.finished:
            self.compare(self.finished, "training", step)
        self.finished = None

    def compare(self, episode: Episode, whose: str, step: int) -> None:
        """Find out whether an instance has become another task than one that has played less."""
        if self.witness and not self.schedule_note:
            difference = ""
            with contextlib.suppress(EnvError), global_generators_kept(), self.without_trace():
                difference = self.witness.play_again(episode)
            if self.touched:
                self.note(self.give_up_witness())
            elif difference:
                self.schedule_note = SCHEDULED.format(step=step, whose=whose, difference=difference)
                self.note(self.schedule_note)

    @contextlib.contextmanager
    def evaluating(self, step: int) -> Iterator[Environment]:
        """Gives the instance for it. An evaluation that is cut short is in no checkpoint."""
        self.expected = before = self.changed_globals()
        if self.single:
            self.earlier = moment = Moment.of(self.train)
            self.train.limits = FINITE
            yield self.train
            self.train.limits = LEARNABLE
            if replay.replay_episode(self.train, moment):
                self.start_anew(step)
                self.note("the episode that an evaluation interrupts does not repeat, so it ends")
            replay.restore_generators(self.train, moment, after_fault=False)
        else:
            self.evaluated = list(self.evaluation.history or [])
            self.evaluation.enter(self.task)
            yield self.evaluation
            self.compare_training(step)
            self.compare(self.evaluation.episode, "evaluation", step)
        self.earlier = self.evaluated = self.expected = None
        if step == self.config.run.steps and step % self.config.run.eval_every >= self.train.repeat:
            changes = self.changed_globals().items() ^ before.items()
            self.by_last_evaluation = sorted({name for name, _ in changes})

    def start_anew(self, step: int) -> None:
        """With a new seed, or a generator that a replay cannot set would repeat its episodes."""
        seeds = np.random.SeedSequence(self.config.run.seed, spawn_key=(7, step))
        self.train.reset(int(seeds.generate_state(1)[0]))

    # Checkpoints

    def state_dict(self) -> dict[str, Any] | None:
        if not self.earlier and not len(self.train.observation):
            return None
        evaluated = self.evaluation.history if self.evaluated is None else self.evaluated
        return {
            **(self.earlier or Moment.of(self.train)).state_dict(self.config.run.seed),
            "evaluated": packed(evaluated) if evaluated and not self.single else None,
            "after_fault": self.after_fault,
            "schedule_note": self.schedule_note,
            "globals": self.changed_globals() if self.expected is None else self.expected,
            "by_last_evaluation": self.by_last_evaluation,
        }

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        """`enter` does the work."""
        if state:
            self.earlier = Moment.from_state(state)
            self.evaluated = unpacked(state["evaluated"]) if state.get("evaluated") else []
            self.after_fault = state.get("after_fault", False)
            self.expected = state.get("globals", {})
            self.by_last_evaluation = state.get("by_last_evaluation", [])
            self.schedule_note = state.get("schedule_note", "")
            if self.schedule_note and self.schedule_note not in self.notes:
                self.notes.append(self.schedule_note)

    @property
    def has_history(self) -> bool:
        return bool(self.checked and self.earlier and self.earlier.history)

    def enter(self, step: int, whole: bool = True) -> bool:
        """Start, or return to the checkpoint's moment. Gives whether its episode goes on."""
        if self.single:
            if any(o is not self and o.config.task == self.config.task for o in self.alone):
                raise ZooError(
                    f"{self.config.task} allows one instance in a process, and another run has "
                    "it. Start each run with a command of its own."
                )
            self.alone.add(self)
        moment, goes_on = self.earlier, True
        if not moment:
            self.train.enter(self.task)
            self.train.reset(self.config.run.seed)
        elif not (whole and self.has_history and self.replay_history(moment)):
            goes_on = self.replay_episode(moment, step)
        if moment:
            replay.restore_generators(self.train, moment, self.after_fault and goes_on)
            self.compare_globals(step)
        return goes_on

    def compare_globals(self, step: int) -> None:
        """Each instance plays its history alone, while in the run they took turns."""
        if self.globals and step < self.config.run.steps:
            now = self.globals.digests()
            other = {name for name, was in (self.expected or {}).items() if now.get(name) != was}
            if names := sorted({*other, *self.by_last_evaluation}):
                self.say(
                    "No longer bit-exact with an unbroken run, if the environment depends on "
                    f"{', '.join(names)}: there that global or class attribute has another value."
                )
            self.by_last_evaluation = []

    def arrived(self) -> None:
        """Until this call, a checkpoint keeps the moment that `enter` is on its way to."""
        self.earlier = self.evaluated = self.expected = None
        self.after_fault = False

    def replay_history(self, moment: Moment) -> bool:
        trained, evaluated = moment.history, [] if self.single else self.evaluated or []
        steps = sum(len(e.actions) for e in trained + evaluated) // self.train.spaces.action_size
        self.say(f"Playing the environment's {steps:,} steps again (check_env: false skips this).")
        if difference := replay.replay_history(self.evaluation, evaluated):
            self.say(
                f"The evaluation's instance gave {difference}, so from here the evaluations may "
                "differ from an unbroken run's."
            )
        self.train.limits = FINITE  # A single instance has played evaluations too.
        if difference := replay.replay_history(self.train, trained):
            self.say(f"The environment did not repeat its history: it gave {difference}.")
        self.train.limits = LEARNABLE
        return not difference

    def replay_episode(self, moment: Moment, step: int) -> bool:
        self.train.enter(self.task)
        if moment.episode.seed is None:  # Some make their generator at the first seeded reset.
            self.train.reset(self.config.run.seed)
        if difference := replay.replay_episode(self.train, moment):
            self.start_anew(step)
            self.say(
                f"The environment did not repeat the interrupted episode ({difference}), so a new "
                "one starts. From here the run differs from an unbroken one."
            )
        elif not self.bundled:
            self.say(
                "Only the interrupted episode was restored, and it repeated. If the environment "
                "keeps anything between episodes, such as a schedule, that starts anew, and then "
                "the run differs from an unbroken one."
            )
        return not difference

    def renew(self) -> None:
        """After a fault: new instances, which `enter` brings to the same moment."""
        self.after_fault = True
        state = self.state_dict()
        self.make()
        self.load_state_dict(state)
