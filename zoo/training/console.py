"""The standard streams: a run outlives their reader, and a result has stdout to itself."""

import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

# A closed pipe, a closed terminal, and a closed pipe on Windows.
NO_READER = (errno.EPIPE, errno.EIO, errno.EINVAL)


class Forgiving:
    """A text stream that discards what is written once its reader is gone."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        with self.reader_optional():
            self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self.reader_optional():
            self.stream.flush()

    @contextlib.contextmanager
    def reader_optional(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in NO_READER:
                raise
            with open(os.devnull, "wb") as nowhere:  # for C code, and for Python's last flush
                os.dup2(nowhere.fileno(), self.stream.fileno())


@contextlib.contextmanager
def forgiving() -> Iterator[None]:
    """Inside, no `print` fails because of `| head` or a closed terminal, whoever calls it."""
    with contextlib.ExitStack() as stack:
        for stream, redirect in (
            (sys.stdout, contextlib.redirect_stdout),
            (sys.stderr, contextlib.redirect_stderr),
        ):
            if stream is not None:
                stand_in: Any = Forgiving(stream)
                stack.enter_context(redirect(stand_in))
                stack.callback(last_flush, stand_in)
        yield


def last_flush(stream: Forgiving) -> None:
    with contextlib.suppress(OSError):  # Python reports a full disk itself, as it exits.
        stream.flush()


def use_utf8() -> None:
    """On Windows, a pipe or a file would get an encoding with no β."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


@contextlib.contextmanager
def stdout_reserved() -> Iterator[TextIO]:
    """Gives the only way to stdout. All else goes to stderr until the process ends, because C
    code and child processes may print, or empty their buffers, as late as that."""
    with contextlib.ExitStack() as stack:
        result = sys.stdout
        if getattr(result, "stream", result) is sys.__stdout__:  # and not a caller's capture
            result.flush()
            result = stack.enter_context(open(os.dup(1), "w", encoding="utf-8"))
            os.dup2(2, 1)
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield result
