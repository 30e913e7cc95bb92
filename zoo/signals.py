"""Turns Ctrl-C and SIGTERM into a stop at a moment when the run can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Stop(BaseException):
    """Unwinds to the code that saves the checkpoint."""


class Signals:
    def __init__(self) -> None:
        self.received = 0
        self.at_once = False

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        earlier = {number: signal.signal(number, self.handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def handle(self, number: int, frame: object) -> None:
        if self.received == number == signal.SIGINT:  # A second Ctrl-C gives up the save.
            raise KeyboardInterrupt
        self.received = self.received or number
        if self.at_once:
            self.at_once = False
            raise Stop

    def check(self) -> None:
        if self.received:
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
