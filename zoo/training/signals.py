"""Turns Ctrl-C, SIGTERM and SIGHUP into a stop at a moment when the run can be saved."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

from . import watchdog


class Stop(BaseException):
    """Unwinds to the code that saves the checkpoint."""


def stops() -> list[signal.Signals]:
    """The signals that stop a run. Under `nohup`, SIGHUP stays ignored."""
    return [
        number
        for number in watchdog.STOPS
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
    ]


class Signals:
    """The first signal asks for a stop. A second one ends the process without saving.

    `leader` is the id of the process that this one works for, and must not outlive for long.
    """

    def __init__(self, leader: int | None = None) -> None:
        self.leader = leader
        self.received = 0
        self.since: float | None = None  # when the first signal from outside came
        self.repeated = False
        self.waking = False  # whether a signal from `ask` is on its way
        self.at_once = False
        self.tell: Callable[[int], object] | None = None  # sends a word to the watchdog

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                if watchdog.is_wanted():
                    self.tell = stack.enter_context(watchdog.watching(self.leader))
                for number in stops():
                    earlier = signal.signal(number, self.handle)
                    stack.callback(signal.signal, number, earlier or signal.SIG_DFL)
            try:
                yield
            finally:
                self.tell = None

    def handle(self, number: int, frame: object) -> None:
        self.received = self.received or number
        if self.waking and number == signal.SIGTERM:
            self.waking = False
        elif self.since is None:
            self.since = time.monotonic()
        elif time.monotonic() - self.since > watchdog.ECHO_SECONDS:
            self.repeated = True
            # This handler may run late, so the watchdog judges the kinds that come in pairs.
            if number == signal.SIGINT:
                raise KeyboardInterrupt
        if self.at_once:
            self.at_once = False
            self.check()

    def ask(self) -> None:
        """Stop as for SIGTERM, from any thread. This never counts as a second signal."""
        earlier, self.received = self.received, self.received or signal.SIGTERM
        if earlier or not self.at_once:
            return
        self.waking = True
        if tell := self.tell:
            tell(watchdog.OWN)
        if hasattr(signal, "pthread_kill"):  # This also wakes the main thread from a wait.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        else:
            signal.raise_signal(signal.SIGTERM)

    def ask_after(self, wait: Callable[[], object]) -> None:
        """Ask for a stop once `wait` returns, which it may take for ever to do."""

        def follow() -> None:
            wait()
            self.ask()

        threading.Thread(target=follow, daemon=True).start()

    def check(self) -> None:
        if self.received:
            if self.tell:
                self.tell(watchdog.SAVING)
            raise Stop

    @contextlib.contextmanager
    def abandonable(self) -> Iterator[None]:
        """For slow work that changes nothing, and can be done again after a resume."""
        try:
            self.at_once = True
            self.check()
            yield
        finally:
            self.at_once = False
            self.check()
