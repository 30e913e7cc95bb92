"""Makes a process import the user's code as it was read, whatever has become of the files."""

import contextlib
import importlib.machinery
import importlib.util
import marshal
import struct
import sys
import weakref
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import psutil

from ..errors import ZooError
from . import module_state, script_settings, sources
from .describe import Data
from .functions import definitions
from .script_settings import Keys
from .sources import Code, Source

# Modules that were unloaded, by name and file, with what each was loaded from if that is known.
# A script may still hold one, so the next import of its file runs in the same object.
set_aside: dict[tuple[str, Path], tuple[ModuleType, Source | None]] = {}
outdated: weakref.WeakSet[ModuleType] = weakref.WeakSet()  # They imported an earlier version.


class Loader(importlib.machinery.SourceFileLoader):
    """It never uses __pycache__, which misses an edit within the second that keeps the size."""

    def __init__(self, name: str, source: Source) -> None:
        super().__init__(name, str(source.path))
        self.source = source

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.source.text, self.path, "exec", dont_inherit=True), vars(module))
        if module.__spec__:
            sources.loaded[self.name] = module.__spec__, self.source
        module_state.remember(module)


class Reloader(Loader):
    """Runs a source in a module that was set aside, and keeps what a script had set there."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module, self.earlier = set_aside[self.name, self.source.path]
        self.globals = dict(vars(module))
        self.settings: dict[Keys, Any] = {}
        self.doubtful: dict[Keys, Any] = {}  # which either the script or the edit has changed
        if self.earlier:
            self.settings = script_settings.all_set(module, self.earlier)
        else:
            self.doubtful = script_settings.all_set(module, self.source)
            with contextlib.suppress(Exception):  # The earlier code may be gone, or may fail.
                first = as_imported(module)
                edited = dict(script_settings.differences(self.source.variables.constants, first))
                self.settings = {
                    keys: value
                    for keys, value in self.doubtful.items()
                    if keys not in edited or Data()(edited[keys]) != Data()(value)
                }
                self.doubtful = {}
        return module

    def exec_module(self, module: ModuleType) -> None:
        module_state.at_import.pop(module, None)
        try:
            super().exec_module(module)
        except BaseException:
            vars(module).update(self.globals)
            raise
        del set_aside[self.name, self.source.path]
        outdated.discard(module)
        past = script_settings.history(module)
        kept = {k: v for k, v in self.settings.items() if script_settings.put(module, k, v)}
        past.replaced = script_settings.replaced(module)
        script_settings.look({self.name: self.source}, by_runs=False)
        lost = {k: v for k, v in (self.settings | self.doubtful).items() if k not in kept}
        if kept or lost or not self.earlier or self.earlier.digest != self.source.digest:
            words = f"Loaded {self.source.path.name} again."
            for start, values in ("Still set", kept), ("No longer set", lost):
                named = [
                    f"{script_settings.name_of(self.name, k)}={Data()(values[k])}" for k in values
                ]
                words += f" {start}: {', '.join(named)}." if named else ""
            print(words, file=sys.stderr)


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
        kind = Reloader if (name, source.path) in set_aside else Loader
        return importlib.util.spec_from_file_location(name, source.path, loader=kind(name, source))

    def unload_other_versions(self, in_use: bool) -> None:
        """And all that imported them. Those `in_use` by other runs are left to these runs."""
        stale = set()
        # A class or a factory from Python goes on with the modules that it has.
        kept = {name for code in self.codes if code.classes for name in code.sources}
        for name, source in self.sources.items():
            if spec := getattr(module := sys.modules.get(name), "__spec__", None):
                if not sources.loaded_from(name) and (made := made_from(module, source)):
                    sources.loaded[name] = spec, made
                was = sources.loaded_from(name)
                same = was and (was.path, was.digest) == (source.path, source.digest)
                if (not same or module in outdated) and name not in kept:
                    stale.add(name)
        every = {name: source for name, (_, source) in sources.loaded.items()} | self.sources
        while more := {name for name, s in every.items() if s.needs & stale} - stale:
            stale |= more
        for name in stale & sys.modules.keys():
            outdated.add(module := sys.modules[name])
            if name in self.sources and name not in kept:
                if not in_use and module.__file__:
                    place = name, Path(module.__file__).absolute()
                    set_aside[place] = module, sources.loaded_from(name)
                del sys.modules[name]
                parent, _, last = name.rpartition(".")
                if parent in sys.modules:
                    vars(sys.modules[parent]).pop(last, None)

    def load_again(self) -> None:
        for name, source in sorted(self.sources.items()):
            if (name, source.path) in set_aside:
                with contextlib.suppress(Exception):  # The run's own import reports a fault.
                    importlib.import_module(name)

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


def made_from(module: Any, source: Source) -> Source | None:
    """The source of a module that the user imported. None if an edit has since replaced it."""
    file, cached = module.__spec__.origin, Path(module.__spec__.cached or "")
    if Path(file or "").absolute() != source.path or not source.path.is_file():
        return None
    now = source.path.stat()
    if max(now.st_mtime, now.st_ctime) < psutil.Process().create_time():
        return source
    codes = (v.__code__ for _, v in module_state.members(module) if isinstance(v, FunctionType))
    if not {code for code in codes if code.co_filename == file} <= {*definitions(source.text)}:
        return None
    if cached.is_file():  # Python noted the file's time and size when it imported it.
        stamp = struct.pack("<2I", int(now.st_mtime) % 2**32, now.st_size)
        return source if cached.read_bytes()[8:16] == stamp else None
    _, earlier = sources.loaded.get(module.__name__, (None, source))
    for version in source, earlier:
        written = version.variables.constants
        if written.keys() <= vars(module).keys() and not script_settings.all_set(module, version):
            return version
    # In doubt it stays, and a constant that differs from the file's counts as the script's.
    return source if source.variables.constants.keys() <= vars(module).keys() else None


def as_imported(module: Any) -> ModuleType:
    """A new module, from the code that Python cached when it imported this one."""
    cached = Path(module.__spec__.cached)
    first = importlib.util.module_from_spec(module.__spec__)
    exec(marshal.loads(cached.read_bytes()[16:]), vars(first))
    return first


def active() -> list[Pin]:
    finders: list[Any] = sys.meta_path
    return [pin for pin in finders if isinstance(pin, Pin)]


def look(pin: Pin) -> None:
    """A value that changes while any code is pinned is changed by a run."""
    codes = (code for each in (pin, *active()) for code in each.codes)
    files = {k: sources.loaded_from(k) or v for code in codes for k, v in code.sources.items()}
    script_settings.look(files, by_runs=bool(active()))


@contextlib.contextmanager
def pinned(*codes: Code) -> Iterator[Pin]:
    pin = Pin(codes)
    sources.look_in(tuple(folder for code in codes for folder in code.folders))
    look(pin)
    pin.unload_other_versions(in_use=bool(active()))
    sys.meta_path.insert(0, pin)
    try:
        pin.load_again()
        yield pin
    finally:
        look(pin)
        sys.meta_path.remove(pin)
        for name, source in pin.sources.items():
            if name not in sys.modules and (name, source.path) in set_aside:  # It failed to load.
                sys.modules[name], _ = set_aside.pop((name, source.path))


def held(name: str) -> Code | None:
    """The pinned code of an agent's file, or of an environment's module."""
    codes = (code for pin in active() for code in pin.codes)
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
