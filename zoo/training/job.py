"""What every run does around its learning loop: its folder, checkpoints, signals and messages."""

import contextlib
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch

from ..agents.core import measures
from ..agents.core.settings import Report
from ..agents.core.state import plain
from ..config import hardware, yamlfile
from ..config.config import Config
from ..envs import EnvError
from ..envs.environment import global_generators_kept
from ..envs.faults import described
from ..errors import Interrupted, ZooError
from ..store import checkpoint, folder, mirror, provenance
from ..store.logs import Logs
from ..usercode import leftovers
from ..usercode.identity import Identity
from . import compiling
from .backups import Backups
from .progress import Progress
from .signals import Signals, Stop

Measured = tuple[dict[str, float], list[dict[str, Any]]]


class Job:
    """Making a job checks all of its input and writes nothing. `run` carries it out."""

    headers: ClassVar[dict[str, str]]  # the first line of each table
    data_checksum: int | None = None
    config: Config
    agent: Any
    folder: Path  # as the user wrote it
    path: Path
    logs: Logs

    def __init__(self, config: Config, progress: Progress) -> None:
        self.config, self.progress = config, progress
        self.signals = Signals()
        self.saved_logs = {"tables": {n: f"{h}\n" for n, h in self.headers.items()}, "events": {}}
        self.branched_from: dict[str, Any] | None = None
        self.new = True
        self.next_save = 0.0
        self.config_is_due = False  # whether config.yaml is to follow the next checkpoint
        self.rechecks = False  # whether the user's code runs between two calls of `update`
        self.saved_at = ""  # the position of the checkpoint on the disk
        self.own_agent = bool(config.recipe.users)
        self.callback: Callable[[dict[str, float]], object] | None = None  # True stops the run.
        self.called_off = False
        self.backups = Backups()
        self.intact = False  # after a fault: whether it has left a state that can be saved
        self.code = Identity(config)
        mirror.check(config)

    # A kind of run supplies these.

    @property
    def position(self) -> str:
        raise NotImplementedError

    @property
    def failed_at(self) -> str:
        """The position to name after a fault."""
        return self.position

    @property
    def total_updates(self) -> int:
        raise NotImplementedError

    def plan(self) -> list[str]:
        """Lines that tell the user what is about to happen."""
        raise NotImplementedError

    def work(self) -> Iterator[None]:
        """The learning loop. It yields while a GPU may be busy, so that others can take a turn."""
        raise NotImplementedError

    def result(self) -> str:
        raise NotImplementedError

    def is_past_its_end(self) -> bool:
        raise NotImplementedError

    def own_state(self) -> dict[str, Any]:
        raise NotImplementedError

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a checkpoint."""
        self.saved_logs = state.get("logs", self.saved_logs)  # A snapshot has none.
        checkpoint.load_agent(self.agent, state)
        if self.compiler:
            self.compiler.retraced_at = state.get("retraced_at")

    def close(self) -> None:
        pass

    # The rest is the same for all.

    @property
    def compiler(self) -> Any:
        return self.agent.compiler if compiling.is_guarded(type(self.agent)) else None

    @property
    def methods(self) -> list[Any]:
        return list(getattr(self.agent, "methods", ()))

    def run(self, callback: Callable[[dict[str, float]], object] | None = None) -> Path:
        """Carry the job out in a folder that the caller owns."""
        if callback and self.config.supervised:
            raise ZooError("A supervised run takes no callback.")
        self.callback = callback
        with self.signals.caught(), global_generators_kept():
            for _ in self.turns():
                pass
        return self.folder

    def turns(self) -> Generator[None, None, None]:
        path = self.folder
        self.path = path.absolute()  # An environment may change the working directory.
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            stack.callback(self.progress.close)
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(int(self.config.run.threads))
            if not self.branched_from:  # Without a checkpoint, a branch would resume from nothing.
                self.write_config()
            self.logs = stack.enter_context(contextlib.closing(Logs(self.path, self.saved_logs)))
            self.next_save = time.monotonic() + 60 * self.config.run.checkpoint_minutes
            self.saved_at = self.position
            self.logs.hyperparameters(self.config.flat())
            if self.new:
                provenance.write(
                    path,
                    self.config,
                    self.code,
                    branched_from=self.branched_from,
                    data_checksum=self.data_checksum,
                )
                self.save()
                self.write_config()
            self.take_over()
            self.introduce(path)
            if self.config.run.wandb:
                service = mirror.Mirror(self.config, self.path, self.progress.say)
                self.logs.listener = stack.enter_context(contextlib.closing(service)).log
            try:
                finished = False
                with contextlib.suppress(Stop):
                    self.compile()
                    yield from self.work()
                    finished = True
                self.save()
            except ZooError:
                raise
            except (EnvError, FloatingPointError) as error:
                raise ZooError(self.stop_for(f"{error} ")) from error
            except SystemExit as error:  # Its status might pass for success.
                raise ZooError(self.stop_for(f"The agent raised {described(error)}. ")) from error
            except Exception as error:  # The user's own code needs its traceback.
                error.add_note(self.stop_for(""))
                raise
        if not finished:
            message = f"Saved at {self.position}. To go on: zoo resume {folder.quoted(path)}"
            raise Interrupted(message, self.signals.received)
        end = f"Your callback stopped it at {self.position}" if self.called_off else "Finished"
        self.progress.say(f"{end}: {self.result()}. The run is in {path}")

    def stop_for(self, cause: str) -> str:
        """After a fault: save what is healthy, and say where things stand."""
        stopped = f"Stopped at {self.failed_at}. {cause}"
        if self.intact:
            try:
                self.save()
            except Exception as error:  # noqa: BLE001 - it must not hide the first fault
                stopped += f"It could not be saved there ({error}) "
        return (
            f"{stopped}The last good checkpoint is from {self.saved_at}. "
            f"To go on from it: zoo resume {folder.quoted(self.folder)}"
        )

    @contextlib.contextmanager
    def harmless(self) -> Iterator[None]:
        """For work that changes nothing, so that the run can be saved after a fault in it."""
        try:
            yield
        except (Exception, SystemExit):
            self.intact = True
            raise

    def intervention(self, intervene: Callable[[], Report], label: str) -> dict[str, Any]:
        """Its report. Where a user's method fails halfway, the agent is put back as it was."""
        before = self.backups.take(self.agent) if self.own_agent else None
        try:
            report = measures.changes(self.agent, self.config.run.seed, intervene)
        except (Exception, SystemExit):
            with contextlib.suppress(Exception):  # It may have changed the networks' shape.
                if before:
                    self.agent.load_state_dict(before)
                    self.intact = True
            raise
        if len(self.methods) < 2:
            return report
        return {"method": label, **{f"{label}.{name}": x for name, x in report.items()}}

    def introduce(self, path: Path) -> None:
        run, learner = self.config.run, self.config.learner
        speed = "compiled" if learner.compile else "uncompiled"
        machine = f"{hardware.describe(run.device)}; threads: {run.threads}"
        lines = [
            f"{self.config.agent} on {self.config.title}, seed {run.seed}",
            f"folder         {path}",
            f"device         {run.device} ({machine})",
            f"precision      {learner.precision}, {speed}",
            *self.plan(),
            *(f"note           {note}" for note in self.notes_on_agent()),
        ]
        for line in lines:
            self.progress.say(line)

    def intervention_lines(self, planned: dict[str, str]) -> list[str]:
        """For the plan, from each method's own words."""
        named = len(self.methods) > 1
        texts = [f"{label}: {text}" if named else text for label, text in planned.items()]
        return [f"interventions  {text}" for text in texts or ["none scheduled"]]

    def notes_on_agent(self) -> Iterator[str]:
        yield from getattr(self.agent, "notes", list)()
        if not self.compiler:
            yield compiling.UNGUARDED
        s = self.config.flat()
        if (s.get("decay_updates") or math.inf) < self.total_updates:
            yield (
                f"the learning rate stays at {s['final_learning_rate']:g} after "
                f"{s['decay_updates']:,} updates (decay_updates)"
            )

    def write_config(self) -> None:
        """A file that already says the same is left alone, with any comments added to it."""
        path, text = self.path / folder.CONFIG, yamlfile.dump(self.config.flat())
        if not path.exists() or yamlfile.read(path) != yamlfile.parse(text, "the settings"):
            folder.write_text(path, text)

    def compile(self) -> None:
        """Compile here, not inside an update, so that a signal can cut it short."""
        if self.agent.updates < self.total_updates:
            with self.signals.abandonable():
                self.agent.prepare()

    def take_over(self) -> None:
        if self.compiler:
            self.compiler.on_fallback = self.note_fallback
        self.rechecks = compiling.spare_checks(self.agent)

    def note_fallback(self, message: str, code_changed: bool) -> None:
        if self.signals.received and not code_changed:  # The signal may have ended the compiler.
            return
        self.progress.say(message)
        self.config = self.config.changed(compile=False)
        if self.new or code_changed:
            self.config_is_due, self.next_save = True, 0
        else:  # config.yaml still asks for compiling, for the next machine's sake.
            self.progress.say("No longer bit-exact with an unbroken run, which was compiled.")

    def update(self, count: int) -> None:
        if self.rechecks and count > 0:
            self.agent.prepare()
        for _ in range(count):
            self.agent.update()
            self.pause()

    def pause(self) -> None:
        """A moment at which the run's state is complete, so that it can be saved."""
        self.signals.check()
        if time.monotonic() >= self.next_save:
            self.save()
        if self.progress.due:
            self.show(line=False)

    def show(self, line: bool) -> None:
        updates = self.agent.updates
        self.progress.show(self.position, updates, self.total_updates, self.result(), line)

    def state(self) -> dict[str, Any]:
        try:
            checkpoint.check_keys(agent := self.agent.state_dict())
        except TypeError as error:
            raise ZooError(f"{self.config.agent} cannot be saved: {error}.") from error
        beside = {
            "retraced_at": getattr(self.compiler, "retraced_at", None),
            "method_labels": [method.name for method in self.methods],
            "outline": leftovers.outline(self.agent) if self.own_agent else {},
        }
        return {**self.identity(), "agent": agent, **beside, **self.own_state()}

    def identity(self) -> dict[str, Any]:
        return {
            "config": yamlfile.dump(self.config.flat()),
            "machine": hardware.fingerprint(self.config),
            **self.code.state(),
        }

    def checked_metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = self.agent.metrics()
        for name, figure in metrics.items():
            if not math.isfinite(figure):
                raise FloatingPointError(
                    f"{name} is {figure}: check the learning rate, and the scale of the data."
                )
        return metrics

    def save(self) -> None:
        self.checked_metrics()
        weights = (weight for part in self.agent.parts for weight in part.network.parameters())
        if not all(weight.isfinite().all() for weight in weights):
            raise FloatingPointError("The weights hold NaN or infinity.")
        state = {**self.state(), "logs": self.logs.state_dict()}
        checkpoint.save(self.path / folder.CHECKPOINT, state)
        if self.config_is_due:
            self.write_config()
            self.config_is_due = False
        self.saved_at = self.position
        self.next_save = time.monotonic() + 60 * self.config.run.checkpoint_minutes

    def snapshot(self, name: str, whole: bool = False) -> None:
        (self.path / folder.SNAPSHOTS).mkdir(exist_ok=True)
        self.keep(self.path / folder.SNAPSHOTS / f"{name}.pt", whole)

    def keep(self, path: Path, whole: bool = False) -> None:
        """Save the agent as it is now. A branch needs it `whole`, with its buffer and its logs."""
        state = self.state()
        if whole:
            state["logs"] = self.logs.state_dict()
        else:
            state["agent"].pop("buffer", None)
        checkpoint.save(path, state)

    def measure(self) -> Measured:
        """The counts of a method that works during the updates, and the plasticity measures."""
        counts = {name: plain(count) for name, count in self.agent.counts().items()}
        return counts, measures.plasticity(self.agent, self.config.run.seed)

    def log_plasticity(self, at: int, when: dict[str, int], measured: Measured) -> None:
        counts, rows = measured
        if counts:
            self.logs.tables["interventions"].add({**when, **counts})
        for row in rows:
            self.logs.tables["plasticity"].add({**when, **row})
            layer = f"{row['network']}.{row['layer']}"
            for name in measures.NAMES:
                self.logs.scalars(at, name, {layer: row[name]})


def per_layer(rows: list[dict[str, Any]], named: bool = False) -> dict[str, float]:
    """The plasticity measures as one row, with the networks' names or without."""
    return {
        f"{row['network']}_" * named + f"{name}_layer{row['layer']}": row[name]
        for row in rows
        for name in measures.NAMES
        if row[name] is not None
    }


def listing(numbers: Sequence[int], convert: Callable[[int], int] = int) -> str:
    """All of a few numbers, or the first few and the last."""
    shown = numbers if len(numbers) <= 8 else [*numbers[:4], None, numbers[-1]]
    return "; ".join("..." if number is None else f"{convert(number):,}" for number in shown)
