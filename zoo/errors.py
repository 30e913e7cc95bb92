"""Errors that are shown to the user as one message."""

import contextlib
import difflib
import importlib.util
import re
from collections.abc import Iterable, Iterator

# PyTorch and the system's loader have no class of their own for a failed allocation.
NO_MEMORY = re.compile(
    "allocate memory|out of memory|not enough memory|bad_alloc|map segment", re.I
)


class ZooError(Exception):
    """Bad input, or a run that cannot go on. The message names the cause and the remedy."""


class OutOfMemory(ZooError):
    """A run does not fit, or an allocation failed."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, after a checkpoint. The message gives the command that resumes it."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message, signal)
        self.signal = signal

    def __str__(self) -> str:
        return str(self.args[0])


def unknown(kind: str, name: object, known: Iterable[str], otherwise: str) -> ZooError:
    """The error for a misspelt name, with the nearest valid ones."""
    spellings = {word.lower(): word for word in known}
    near = difflib.get_close_matches(str(name).lower(), spellings, n=3, cutoff=0.5)
    hint = f"Did you mean {' or '.join(spellings[word] for word in near)}? " if near else ""
    return ZooError(f"There is no {kind} {name!r}. {hint}{otherwise}")


def need(module: str, extra: str, what: str) -> None:
    if not importlib.util.find_spec(module):
        raise ZooError(f'{what} needs an extra. In your clone: pip install -e ".[{extra}]"')


@contextlib.contextmanager
def memory_explained() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ImportError, OSError) as error:
        if not isinstance(error, MemoryError) and not NO_MEMORY.search(str(error)):
            raise
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise OutOfMemory(
            f"There is not enough memory ({cause}). Lower buffer_size, batch_size or "
            "hidden_units, or give the process more memory."
        ) from error


@contextlib.contextmanager
def explained(context: str = "") -> Iterator[None]:
    """Report the faults of environments, of the file system and of memory as a ZooError."""
    from .envs import EnvError

    try:
        with memory_explained():
            yield
    except (EnvError, OSError) as error:
        raise ZooError(f"{context}: {error}" if context else str(error)) from error
