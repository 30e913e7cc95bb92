"""Makes a process import the user's code as it was read, whatever has become of the files."""

import contextlib
import importlib.machinery
import importlib.util
import struct
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import psutil

from . import module_state, sources
from .errors import ZooError
from .functions import definitions
from .sources import Code, Source


class Loader(importlib.machinery.SourceFileLoader):
    """It never uses __pycache__, which misses an edit within the second that keeps the size."""

    def __init__(self, name: str, source: Source) -> None:
        super().__init__(name, str(source.path))
        self.source = source

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__:
            sources.loaded[self.name] = module.__spec__, self.source
        exec(compile(self.source.text, self.path, "exec", dont_inherit=True), vars(module))
        module_state.remember(module)


class Pin:
    """An import finder that serves some sources."""

    pins = True

    def __init__(self, codes: tuple[Code, ...]) -> None:
        self.codes = codes
        self.sources = {
            name: source
            for code in codes
            for name, source in code.sources.items()
            if sources.is_module(name) and source.is_python
        }

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        source = self.sources[name]
        return importlib.util.spec_from_file_location(
            name, source.path, loader=Loader(name, source)
        )

    def forget_other_versions(self) -> None:
        """Unload the modules that were loaded from other code, and all that imported them."""
        stale = set()
        # A class or a factory from Python goes on with the modules that it has.
        kept = {name for code in self.codes if code.classes for name in code.sources}
        for name, source in self.sources.items():
            if spec := getattr(module := sys.modules.get(name), "__spec__", None):
                if not sources.loaded_from(name) and is_made_from(module, source):
                    sources.loaded[name] = spec, source
                was = sources.loaded_from(name)
                same = was and (was.path, was.digest) == (source.path, source.digest)
                if not same and name not in kept:
                    stale.add(name)
        every = {name: source for name, (_, source) in sources.loaded.items()} | self.sources
        while more := {name for name, s in every.items() if s.needs & stale} - stale:
            stale |= more
        for name in stale:
            parent, _, last = name.rpartition(".")
            if sys.modules.pop(name, None) and parent in sys.modules:
                vars(sys.modules[parent]).pop(last, None)

    def taking_turns(self, turns: Iterator[None]) -> Iterator[None]:
        """Between turns, another run of this process may load other modules of the same names."""
        for _ in turns:
            own = {name: sys.modules.get(name) for name in self.sources}
            yield
            if own:
                sys.meta_path.remove(self)
                sys.meta_path.insert(0, self)
            for name, module in own.items():
                if module:
                    sys.modules[name] = module
                else:
                    sys.modules.pop(name, None)


def is_made_from(module: Any, source: Source) -> bool:
    """For a module that the user imported, perhaps before an edit."""
    file, cached = module.__spec__.origin, Path(module.__spec__.cached or "")
    if Path(file or "").absolute() != source.path or not source.path.is_file():
        return False
    now = source.path.stat()
    if max(now.st_mtime, now.st_ctime) < psutil.Process().create_time():
        return True
    codes = (v.__code__ for _, v in module_state.members(module) if isinstance(v, FunctionType))
    if not {code for code in codes if code.co_filename == file} <= {*definitions(source.text)}:
        return False
    if cached.is_file():  # Python noted the file's time and size when it imported it.
        stamp = struct.pack("<2I", int(now.st_mtime) % 2**32, now.st_size)
        return cached.read_bytes()[8:16] == stamp
    # In doubt it is loaded again, unless that would undo what a script has set.
    return bool(module_state.overrides(Code(sources={module.__name__: source})))


@contextlib.contextmanager
def pinned(*codes: Code) -> Iterator[Pin]:
    pin = Pin(codes)
    sources.look_in(tuple(folder for code in codes for folder in code.folders))
    pin.forget_other_versions()
    sys.meta_path.insert(0, pin)
    try:
        yield pin
    finally:
        sys.meta_path.remove(pin)


def held(name: str) -> Code | None:
    """The pinned code of an agent's file, or of an environment's module."""
    finders: list[Any] = sys.meta_path
    codes = (code for pin in finders if isinstance(pin, Pin) for code in pin.codes)
    return next((code for code in codes if code.name == name), None)


def check_unpinnable(*codes: Code) -> None:
    """A compiled extension, and a file that is loaded by its path, always come from the disk."""
    for name, source in (item for code in codes for item in code.sources.items()):
        if name != sources.AGENT_FILE and not (sources.is_module(name) and source.is_python):
            now = sources.read(source.path)
            if not now or now.digest != source.digest:
                raise ZooError(
                    f"{source.path} has changed since these runs were started. "
                    "Change it back, or start them again."
                )
