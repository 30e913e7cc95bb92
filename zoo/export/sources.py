"""Gathers the modules of an export, and turns their imports into one block."""

import ast
import functools
import importlib
import importlib.metadata
import importlib.resources
import importlib.util
import sys
from pathlib import Path

from ..errors import ZooError
from .edits import Code

installed = functools.cache(importlib.metadata.packages_distributions)
STAND_INS = {"zoo.agents.compiler.compiler": "zoo.export.compiler"}
UNNEEDED = {"zoo.agents.nets.architecture"}  # It is never reached, and imports much.


def imports_of(code: Code) -> list[ast.Import | ast.ImportFrom]:
    return [x for x in code.tree.body if isinstance(x, ast.Import | ast.ImportFrom)]


def is_ours(node: ast.Import | ast.ImportFrom) -> bool:
    return packages_of(node)[0] in ("", "zoo")


def packages_of(node: ast.Import | ast.ImportFrom) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return ["" if node.level else str(node.module).partition(".")[0]]
    return [alias.name.partition(".")[0] for alias in node.names]


def read(name: str) -> Code:
    package, _, module = name.rpartition(".")
    return Code(
        name, importlib.resources.files(package).joinpath(f"{module}.py").read_text("utf-8")
    )


def gather(names: list[str], found: dict[str, Code]) -> dict[str, Code]:
    """These modules of the zoo and all that they import, each before what it builds on."""
    for name in names:
        name = STAND_INS.get(name, name)
        if name not in found and name not in UNNEEDED:
            package, code = name.rpartition(".")[0], found.setdefault(name, read(name))
            relative = (x for x in imports_of(code) if isinstance(x, ast.ImportFrom) and x.level)
            paths = ("." * x.level + str(x.module) for x in relative)
            gather([importlib.util.resolve_name(path, package) for path in paths], found)
    return found


def users_file(path: Path) -> tuple[Code, list[str]]:
    """A user's module, and the modules of the zoo that it imports from."""
    code, modules = Code(path.name, path.read_text("utf-8").rstrip() + "\n"), []
    for node in (x for x in code.nodes if isinstance(x, ast.Import | ast.ImportFrom)):
        where = f"{path.name} cannot be exported: line {node.lineno}, `{code.source(node)}`,"
        if not all(name == "zoo" or is_installed(name) for name in packages_of(node)):
            raise ZooError(f"{where} needs another file of yours. Move that code into this one.")
        if "zoo" in packages_of(node):
            if not (homes := homes_of(node)) or node not in code.tree.body:
                raise ZooError(
                    f"{where} needs the zoo. Import only classes and functions of zoo.agents, at "
                    "the top of the file and by their own names: `from zoo.agents.method import "
                    "Periodic`."
                )
            modules += homes
    scripts = (x for x in code.tree.body if isinstance(x, ast.If))
    code.apply(code.remove(x) for x in scripts if "__name__" in code.source(x.test))
    return code, modules


def is_installed(package: str) -> bool:
    return package in sys.stdlib_module_names or bool(distributions(package))


def distributions(package: str) -> list[str]:
    return list(installed().get(package, []))[:1]


def homes_of(node: ast.Import | ast.ImportFrom) -> list[str]:
    """The modules of zoo.agents that define the imported names, or none if some name has none."""
    if isinstance(node, ast.Import) or any(alias.asname for alias in node.names):
        return []
    module, homes = importlib.import_module(str(node.module)), []
    for value in (getattr(module, alias.name, module) for alias in node.names):
        home = getattr(value, "__module__", "")
        homes.append(home if home.startswith("zoo.") else module.__name__)
        if isinstance(value, type(module)) or not homes[-1].startswith("zoo.agents."):
            return []
    return homes


def take_imports(code: Code) -> list[str]:
    """Remove a module's imports, and give those that are not the zoo's."""
    nodes = imports_of(code)
    outside = [
        code.source(x) for x in nodes if not is_ours(x) and "__future__" not in packages_of(x)
    ]
    code.apply(map(code.remove, nodes))
    return outside


def requirements(code: Code) -> list[str]:
    """The distributions that a user's module imports."""
    nodes = (x for x in code.nodes if isinstance(x, ast.Import | ast.ImportFrom))
    packages = {name for node in nodes for name in packages_of(node)}
    packages -= {"zoo", "torch", "numpy", "gymnasium", *sys.stdlib_module_names}
    return [name for package in sorted(packages) for name in distributions(package)]
