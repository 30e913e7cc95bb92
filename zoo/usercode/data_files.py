"""Notices the files other than code that a user's agent and environment read."""

import functools
import hashlib
import os
import re
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from .sources import AGENT_FILE, Code, is_library

Digests = dict[str, str | None]  # by absolute path; None for a file that the run itself writes

# Simulators open these from C, which Python does not hear of.
MODELS = ".xml", ".mjcf", ".mjb", ".urdf", ".sdf"
QUOTED = re.compile(r"""(?<=["'])[^"'\n<>]+\.\w+(?=["'])""")
SYSTEM = "/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/"
# What these open is their own business, even if the user's code has called them.
MACHINERY = "zoo.", "importlib._", "_frozen_importlib", "torch._inductor.", "torch._dynamo."

# A module is imported once for all runs of a process, so these go by the module's file.
at_import: dict[str, Digests] = defaultdict(dict)
listening: weakref.WeakSet["DataFiles"] = weakref.WeakSet()


@functools.cache
def listen() -> None:
    """Python cannot remove the hook, so only a process with the user's code gets it."""
    sys.addaudithook(heard)


def heard(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "exec" and getattr(arguments[0], "co_name", "") == "<module>":
        at_import.pop(arguments[0].co_filename, None)
    if event != "open" or isinstance(arguments[0], int):
        return
    name = os.fsdecode(arguments[0])
    if name.endswith((".py", ".pyc")):
        return
    users = list(users_frames(sys._getframe().f_back))
    writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if not (users or writes):
        return
    path = os.path.abspath(name)
    for frame in users:
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            found = at_import[frame.f_code.co_filename]
            if writes or path not in found:
                found[path] = None if writes else digest(path)
    for files in listening:
        if writes:
            files.found[path] = None
        elif path not in files.found:
            files.add([path], Path())


def users_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame and not (module := str(frame.f_globals.get("__name__"))).startswith(MACHINERY):
        if is_users(module, frame.f_globals.get("__file__")):
            yield frame
        frame = frame.f_back


@functools.cache
def is_users(module: str, file: str | None) -> bool:
    return not is_library(module, file)


def digest(path: str) -> str | None:
    """None for what is no file of the user's."""
    if path.startswith(SYSTEM) or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    if is_library("", path):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]


def texts(value: Any, depth: int = 4) -> Iterator[str]:
    if isinstance(value, str | Path):
        yield str(value)
    elif depth and isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item, depth - 1)


def roots(agent: Code) -> list[Path]:
    """Files are named from these folders, so that the project may be moved."""
    file = agent.sources.get(AGENT_FILE)
    return [file.path.parent, Path.cwd()] if file else [Path.cwd()]


def on_disk(name: str, folders: list[Path]) -> list[str]:
    return [found for folder in folders if (found := digest(str(folder / name)))]


def edited(before: Mapping[str, str], agent: Code) -> list[str]:
    return [name for name, was in before.items() if was not in on_disk(name, roots(agent))]


class DataFiles:
    """Each file that a run reads, as it was when the run first did."""

    def __init__(self, agent: Code, env: Code, env_kwargs: Mapping[str, Any]) -> None:
        self.roots = roots(agent)
        self.found: Digests = {}
        self.add(texts(env_kwargs), Path.cwd())
        for name, source in (agent.sources | env.sources).items():
            if name.startswith(AGENT_FILE) or name in sys.modules:
                self.found |= at_import.get(str(source.path), {})
            for folder in source.path.parent, Path.cwd():
                self.add_models(QUOTED.findall(source.text.decode("utf-8", "replace")), folder)
        if self.found or any(code.sources or code.classes for code in (agent, env)):
            listen()
            listening.add(self)

    def close(self) -> None:
        listening.discard(self)

    def add(self, names: Iterable[str], folder: Path) -> None:
        for name in names:
            path = os.path.abspath(folder / os.path.expanduser(name))
            if path not in self.found and (found := digest(path)):
                self.found[path] = found
                if path.endswith(MODELS):  # It may include other files.
                    text = Path(path).read_text("utf-8", "replace")
                    self.add(QUOTED.findall(text), Path(path).parent)

    def add_models(self, values: Any, folder: Path) -> None:
        self.add((name for name in texts(values) if name.endswith(MODELS)), folder)

    def name(self, path: Path) -> str:
        inside = (path.relative_to(root) for root in self.roots if path.is_relative_to(root))
        return next(inside, path).as_posix()

    def digests(self) -> dict[str, str]:
        return {self.name(Path(path)): d for path, d in sorted(self.found.items()) if d}

    def edited(self, before: Mapping[str, str]) -> list[str]:
        """Of a checkpoint's files. They count as this run's too, though it has yet to open some."""
        for root in self.roots:
            known = self.digests()
            self.add([name for name in before if name not in known], root)
        now = self.digests()
        return [name for name, was in before.items() if now.get(name) != was]
