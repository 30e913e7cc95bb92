"""Joins an agent's file with those that it imports, into one file that stands alone."""

import ast
import importlib.resources
import re
import sys
from collections import defaultdict
from pathlib import Path

from ..agents import AGENTS
from ..config.catalog import built_in
from ..errors import ZooError
from ..store.folder import write_text

HEADER = """\
# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.11", "numpy>=2", "gymnasium>=1.2"]
# ///
"""
USAGE = """\
    settings = {name}.Settings(learning_rate=3e-4)
    agent = {name}(observation_size, action_size, settings, seed=0, device="cpu")
    action = agent.act(observation)  # in [-1, 1]
    agent.store(observation, action, reward, next_observation, terminated)
    agent.update()

From Plasticity Zoo, under the MIT licence. The sections are in the order in which they build on
each other, so the method comes last, just before a short training loop.
"""


class Source:
    """One module, split into its docstring, its imports and the rest."""

    def __init__(self, package: str, name: str) -> None:
        text = importlib.resources.files(package).joinpath(f"{name}.py").read_text("utf-8")
        self.name, self.lines, self.tree = name, text.splitlines(), ast.parse(text)
        self.about = ast.get_docstring(self.tree) or ""
        self.imports = [n for n in self.tree.body if isinstance(n, ast.Import | ast.ImportFrom)]

    def siblings(self) -> list[str]:
        return [str(n.module) for n in self.imports if isinstance(n, ast.ImportFrom) and n.level]

    def section(self, unwanted: set[str]) -> str:
        lines = dict(enumerate(self.lines, 1))
        dropped = [n for n in self.tree.body if getattr(n, "name", None) in unwanted]
        for node in [self.tree.body[0], *self.imports, *dropped]:
            for number in range(node.lineno, (node.end_lineno or 0) + 1):
                del lines[number]
        about = re.sub(r"\s*(With SAC, as|As) one file: .*", "", self.about, flags=re.DOTALL)
        comment = "\n".join(f"# {line}".rstrip() for line in about.splitlines())
        body = re.sub(r"\n{4,}", "\n\n\n", "\n".join(lines.values()).strip())
        gap = "\n\n\n" if re.match(r"def |class |@", body) else "\n\n"
        return f"# {'=' * 78}\n{comment}{gap}{body}"


def in_import_order(name: str, found: dict[str, Source]) -> list[Source]:
    if name not in found:
        source = Source("zoo.agents", name)
        for sibling in source.siblings():
            in_import_order(sibling, found)
        found[name] = source
    return list(found.values())


def unused_agents(sources: list[Source], wanted: str) -> set[str]:
    """The other agents in these files, unless the wanted one inherits from them."""
    classes = (n for source in sources for n in source.tree.body if isinstance(n, ast.ClassDef))
    bases = {n.name: ast.unparse(n.bases[0]) if n.bases else "" for n in classes}
    unused = {"Periodic", *(entry.name for entry in AGENTS.values())}
    while wanted:
        unused.discard(wanted)
        wanted = bases.get(wanted, "")
    return unused


def import_block(sources: list[Source], code: str) -> str:
    """The outside imports that `code` uses, merged, and sorted as isort would."""
    used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    plain, named = set(), defaultdict(set)
    for node in (node for source in sources for node in source.imports):
        for alias in (a for a in node.names if (a.asname or a.name.partition(".")[0]) in used):
            if isinstance(node, ast.Import):
                plain.add(ast.unparse(alias))
            elif not node.level:
                named[node.module, alias.asname or ""].add(ast.unparse(alias))
    lines = [f"import {name}" for name in sorted(plain)]
    for (module, _), names in sorted(named.items()):
        ordered = sorted(names, key=lambda name: (name[0].islower(), name.lower()))
        lines.append(f"from {module} import {', '.join(ordered)}")
    standard = [x for x in lines if re.split(r"[ .]", x)[1] in sys.stdlib_module_names]
    return "\n".join([*standard, "", *(line for line in lines if line not in standard)])


def exported(agent: str) -> str:
    agent = built_in(agent)
    entry = AGENTS[agent]
    sources = [*in_import_order(entry.module, {}), Source("zoo", "export_script")]
    unwanted = unused_agents(sources, entry.name)
    sections = [source.section(unwanted) for source in sources]
    code = "\n\n\n".join([*sections, f'if __name__ == "__main__":\n    main({entry.name})\n'])
    about = f'"""The agent {agent}, in one file.\n\n{USAGE.format(name=entry.name)}"""'
    return f"{HEADER}{about}\n\n{import_block(sources, code)}\n\n{code}"


def write_export(agent: str, path: Path, force: bool = False) -> None:
    text = exported(agent)
    if path.suffix != ".py":
        raise ZooError(f"{path} must end in .py.")
    if path.exists() and not force and path.read_bytes() != text.encode():
        raise ZooError(f"{path} is already there. Choose another name, or add --force.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, text)
