"""Finds and reads the user's modules that a file or a module imports, without running them."""

import dataclasses
import functools
import importlib.machinery
import importlib.util
import pkgutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from . import syntax
from .variables import Variables, variables

AGENT_FILE = "the agent's file"
STANDARD_LIBRARY = sysconfig.get_path("stdlib"), f"{sys.base_prefix}/DLLs"

added_folders: set[str] = set()  # the entries of sys.path that are the zoo's doing
# For each of the user's modules that this process has loaded, what it was loaded from
loaded: dict[str, tuple[ModuleSpec, "Source"]] = {}


@dataclass(frozen=True)
class Source:
    """One file, as it was when it was read."""

    path: Path
    text: bytes = field(repr=False)
    needs: frozenset[str] = field(default=frozenset(), compare=False)  # the modules it imports

    @property
    def is_python(self) -> bool:
        return self.path.suffix == ".py"

    @property
    def digest(self) -> str:
        return analysed(self.text)[0] if self.is_python else syntax.short_hash(self.text)

    @property
    def imports(self) -> syntax.Imports:
        return analysed(self.text if self.is_python else b"")[1]

    @property
    def variables(self) -> Variables:
        return analysed(self.text if self.is_python else b"")[2]


@dataclass(frozen=True)
class Code:
    """The user's part in an agent, or in an environment. A built-in one has none."""

    name: str = ""  # the agent's file, or the environment's module
    folders: tuple[str, ...] = ()  # where its imports are looked for, after sys.path
    sources: dict[str, Source] = field(default_factory=dict)  # by module
    classes: dict[str, str] = field(default_factory=dict)  # digests of what came from Python
    arguments: dict[str, Any] = field(default_factory=dict)  # of an environment from a factory

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """By names that stay the same when the project is moved."""
        files = {file_name(name, s): s.digest for name, s in sorted(self.sources.items())}
        return files | self.classes


def is_module(name: str) -> bool:
    """Whether a key of `Code.sources` can be imported, as files loaded by their path cannot."""
    return not name.startswith((AGENT_FILE, "./"))


def file_name(name: str, source: Source) -> str:
    if not is_module(name):
        return name.removeprefix("./")
    inner = "/__init__" * (source.path.stem == "__init__")
    return f"{name.replace('.', '/')}{inner}{source.path.suffix}"


@functools.lru_cache(maxsize=4096)
def analysed(text: bytes) -> tuple[str, syntax.Imports, Variables]:
    tree = syntax.parse(text)
    if tree is None:  # Python reports the fault, if the run ever imports this file.
        return syntax.short_hash(text), *analysed(b"")[1:]
    return syntax.short_hash(syntax.meaning(tree)), syntax.imports(tree), variables(tree)


def is_library(module: str, file: str | None) -> bool:
    """Whether a module is the zoo's, Python's or an installed package's."""
    if module.partition(".")[0] == "zoo" or module in sys.builtin_module_names:
        return True
    path = Path(file or "")
    installed = {"site-packages", "dist-packages"} & {*path.parts}
    return bool(installed) or any(map(path.is_relative_to, STANDARD_LIBRARY))


def search_path(folders: Iterable[str]) -> list[str]:
    """`folders` follow Python's own entries, and precede those that earlier runs needed."""
    own = [entry for entry in sys.path if entry not in added_folders]
    return own + [entry for entry in dict.fromkeys([*folders, *sys.path]) if entry not in own]


def look_in(folders: tuple[str, ...]) -> None:
    added_folders.update(set(folders) - set(sys.path))
    sys.path[:] = search_path(folders)


def loaded_from(name: str) -> Source | None:
    spec, source = loaded.get(name, (None, None))
    return source if spec is getattr(sys.modules.get(name), "__spec__", None) else None


@dataclass
class Tracer:
    """Collects files. Those that it is given are not read again."""

    sources: dict[str, Source]
    as_loaded: bool  # whether a module that is already in memory stays as it is
    specs: dict[str, ModuleSpec | None] = field(default_factory=dict)
    known: Mapping[str, Source] = field(default_factory=dict)

    def find(self, name: str) -> ModuleSpec | None:
        """The user's module or package of this name. Its parents are not imported."""
        if name not in self.specs:
            self.specs[name] = self.search(name)
        return self.specs[name]

    def search(self, name: str) -> ModuleSpec | None:
        parent, _, last = name.rpartition(".")
        outer = self.find(parent) if parent else None
        places = outer and outer.submodule_search_locations
        if not last or name == "__main__" or ("." in name and not places):
            return None
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if source := self.known.get(name):
            spec = importlib.util.spec_from_file_location(name, source.path)
        elif not (spec and spec.has_location) or (loaded_from(name) and not self.as_loaded):
            # A namespace package's path looks for its parent in sys.modules, so ask by `last`.
            finders: list[Any] = [f for f in sys.meta_path if not getattr(f, "pins", False)]
            if places:
                finders = [importlib.machinery.PathFinder]
            found = (finder.find_spec(last, places and list(places)) for finder in finders)
            spec = next(filter(None, found), spec)
        if not spec or not (spec.has_location or spec.submodule_search_locations):
            return None
        place = spec.origin or next(iter(spec.submodule_search_locations or []))
        return None if is_library(name, place) else spec

    def add(self, name: str) -> Iterator[str]:
        """Read a module and the packages around it. Yields those that are the user's files."""
        parts = name.split(".")
        for module in (".".join(parts[: end + 1]) for end in range(len(parts))):
            spec = self.find(module)
            if spec and spec.origin and module not in self.sources:
                source = self.known.get(module) or (self.as_loaded and loaded_from(module))
                if source or (source := read(Path(spec.origin))):
                    self.sources[module] = source
            if module in self.sources:
                yield module

    def follow(self, name: str) -> None:
        source = self.sources[name]
        package = name if source.path.stem == "__init__" else name.rpartition(".")[0]
        package = package if is_module(name) else ""
        wanted = {package, *(absolute(other, package) for other in source.imports.names)}
        for start in source.imports.computed:
            wanted |= self.candidates(absolute(start, package) if start else package, source)
        needs = {module for other in sorted(wanted) for module in self.add(other)}
        self.sources[name] = dataclasses.replace(source, needs=frozenset(needs - {name}))
        for file in source.imports.files:
            places = source.path.parent / file.lstrip("/"), Path(file).absolute()
            key = f"./{Path(file).name}"
            if other := self.known.get(key) or next(filter(None, map(read, places)), None):
                self.sources.setdefault(key, other)

    def candidates(self, start: str, source: Source) -> set[str]:
        """All that a computed name may come to: what begins with `start`, or lies beside it."""
        package = start.rpartition(".")[0]
        spec = self.find(package) if package else None
        places = [*(spec.submodule_search_locations or [])] if spec else []
        if not package:
            depth = source.path.parent.name == start  # a top-level package's own file
            places = [str(source.path.parents[depth])]
        found = set()
        for module in pkgutil.iter_modules(places, f"{package}." if package else ""):
            if module.name.startswith(start):
                found.add(module.name)
                if module.ispkg:
                    found |= self.candidates(f"{module.name}.", source)
        return found


def absolute(name: str, package: str) -> str:
    """A relative name in full. An import from beyond the top gives one that nothing has."""
    level = len(name) - len(name.lstrip("."))
    if not level:
        return name
    base = package.split(".")[: max(0, package.count(".") + 2 - level)]
    return ".".join([*base, name[level:]])


def read(path: Path) -> Source | None:
    return Source(path.absolute(), path.read_bytes()) if path.is_file() else None


def traced(
    code: Code,
    modules: Iterable[str] = (),
    known: Mapping[str, Source] | None = None,
    as_loaded: bool = False,
) -> Code:
    """`code` with `modules`, and with all of the user's that any of them imports."""
    look_in(code.folders)
    importlib.invalidate_caches()
    tracer = Tracer(dict(code.sources), as_loaded, known={**(known or {}), **code.sources})
    for module in modules:
        list(tracer.add(module))
    followed: set[str] = set()
    while waiting := tracer.sources.keys() - followed:
        for name in sorted(waiting):
            tracer.follow(name)
        followed |= waiting
    return dataclasses.replace(code, sources=tracer.sources)
