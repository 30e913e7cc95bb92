"""Writes an agent as one file that stands alone, from the package's own sources."""

import ast
import collections
import dataclasses
import json
import subprocess
import sys
import textwrap
from collections.abc import Collection
from pathlib import Path

from ..agents.modern import MODERN_KEYS, ModernSAC
from ..config import catalog
from ..config.methods import combined
from ..errors import ZooError, unknown
from ..store.folder import write_text
from . import features, sources
from .agent import SHARED, agent_class
from .edits import Code, defined, identifiers
from .merging import merge
from .pruning import Without, returned, shake, unchecked, untyped

HEADER = '''\
# /// script
# requires-python = ">=3.12"
# dependencies = {dependencies}
# ///
# ruff: noqa: RUF009, RUF100
"""{about}"""
'''
DEPENDENCIES = ["torch>=2.11", "numpy>=2", "gymnasium>=1.2"]
# The file's order: these, the methods, the learner, all that is not named here, and the last
FIRST = ["zoo.agents.core.settings", "zoo.agents.core.stateful", "zoo.agents.method"]
LEARNER = ["zoo.agents.core.learner", "zoo.agents.sac"]
# What modern.py needs. These extend classes of the others, and so come after them.
EXTENSIONS = [f"zoo.agents.{x}" for x in ("core.values", "core.experience", "nets.modes")]
LAST = ["zoo.export.script", "zoo.agents.compiler.backends", "zoo.export.compiler"]
# These keep their headings, as the methods do.
TITLED = ["zoo.agents.sac", "zoo.agents.nets.dense", "zoo.export.script", "zoo.export.compiler"]
# What the zoo's runner, its measures and `zoo inspect` call, and what PyTorch does
CALLED = (
    "Settings Methods name schedules parts probe probe_rows stored metrics counts notes prepare "
    "setup update random_action act store state_dict load_state_dict layers stack record "
    "episode_ended recording by_unit forward backward extra_repr"
)


def exported(agent: str, keep: Collection[str] = ()) -> str:
    """`keep` names settings that would otherwise be left out, as they are off by default."""
    optional = [*features.SETTINGS, *MODERN_KEYS]
    for key in {*keep} - {*optional}:
        hint = f"Choose from {', '.join(optional)}. The others are always there."
        raise unknown("optional setting", key, optional, hint)
    recipe = catalog.find(agent)
    if not recipe.learner.__module__.startswith("zoo.agents.") or recipe.architecture:
        raise ZooError(
            f"{agent} cannot be exported: a file holds SAC or a baseline, its usual networks and "
            "any methods. Export it without your own learner or architecture, and edit the file."
        )
    later = later_modules(recipe.learner, keep)
    fields = (x for kind in recipe.methods.values() for x in dataclasses.fields(kind.Settings))
    for key in {*keep} - {*SHARED, *MODERN_KEYS} - {x.name for x in fields}:
        raise ZooError(f"{agent} has no setting {key!r}. Leave out --with {key}.")
    combined(kind(name=label) for label, kind in recipe.methods.items())
    users = [sources.users_file(path) for path in dict.fromkeys(recipe.files)]
    own, needed = [code for code, _ in users], [name for _, names in users for name in names]
    dependencies = DEPENDENCIES + [name for code in own for name in sources.requirements(code)]
    bases = (x.__module__ for kind in recipe.methods.values() for x in reversed(kind.__mro__))
    homes = [x for x in dict.fromkeys(bases) if x.startswith("zoo.agents.") and x not in FIRST]
    ours = sources.gather([*homes, *reversed(LEARNER), *needed, *FIRST, *LAST, *later], {})
    imports = [line for code in [*ours.values(), *own] for line in sources.take_imports(code)]

    groups = FIRST, homes, LEARNER, later, LAST
    first, methods, learner, extensions, last = ([*map(ours.pop, x)] for x in groups)
    base = recipe.learner.__name__ if later else "SAC"
    name, text = agent_class(base, recipe.methods, [*methods, *own])
    rest, joined = list(ours.values()), Code("", text)
    rest = [*rest, *extensions, joined] if later else [joined, *rest]
    codes = [*first, *methods, *own, *learner, *rest, *last]
    signs = {*keep, features.SEVERAL} if len(recipe.methods) > 1 else {*keep}
    if later:
        signs |= {*features.FOR_MODERN.split(), *identifiers(extensions[-1].tree)}
        signs |= {"Residual"} if "Block" in signs else set()
    prune(codes, name, methods, own, signs)

    label = catalog.short_name(recipe.name)
    about = f"The agent {label}, from Plasticity Zoo (MIT licence). `train` shows its use."
    header = HEADER.format(dependencies=json.dumps(dependencies), about=textwrap.fill(about, 94))
    body = (section(x, x in (*methods, *own, *extensions) or x.name in TITLED) for x in codes)
    end = f'if __name__ == "__main__":\n    main({name})\n'
    return formatted("\n".join([header, *imports, "", *body, end]), label)


def later_modules(learner: type, keep: Collection[str]) -> list[str]:
    """Those of a learner that is more than sac.py, in the order in which they can run."""
    if learner is ModernSAC and not {*keep} & {*MODERN_KEYS}:
        return []
    own = [x.__module__ for x in reversed(learner.__mro__) if issubclass(x, ModernSAC)]
    return [*EXTENSIONS, *["zoo.agents.nets.residual"] * (learner is not ModernSAC), *own]


def prune(
    codes: list[Code], agent: str, methods: list[Code], own: list[Code], signs: set[str]
) -> None:
    """`methods` are the zoo's, and `own` a user's files, of which only whole definitions go."""
    roots = {agent, "main", *(f".{word}" for word in CALLED.split())}
    # A decorator or an assignment may have an effect, though nothing names what it defines.
    effects = (x for code in own for x in code.tree.body if getattr(x, "decorator_list", True))
    roots |= {name for node in effects for name in defined(node)}
    shake(codes, roots, own)
    # A method of ours names its optional settings. It asks only for those that are SAC's.
    signs |= identifiers(*(x.tree for x in methods)) - (features.SETTINGS.keys() - SHARED)
    signs |= {features.OWN_CODE, *identifiers(*(x.tree for x in own))} if own else set()
    # as in `change_settings(weight_decay=0.1)`
    signs |= {x.arg for code in own for x in code.nodes if isinstance(x, ast.keyword) and x.arg}
    leave_out([code for code in codes if code not in own], signs)
    for code in codes:
        code.rewrite(*[untyped] if code in own else [untyped, unchecked, returned])
    shake(codes, roots, own)
    for base in () if features.OWN_CODE in signs else features.MERGED.split():
        merge(codes, base)
    shake(codes, roots, own)
    refuse_clashes(codes)


def leave_out(codes: list[Code], signs: set[str]) -> None:
    unused = [feature for feature in features.FEATURES if not signs & {*feature.signs.split()}]
    plain, wanted = sources.read("zoo.export.plain"), {feature.plain for feature in unused}
    forms = {name: plain.source(x) for x, name in plain.functions().items() if name in wanted}
    known = {old: new for feature in unused for old, new in feature.known.items()}
    without = Without((word for feature in unused for word in feature.words.split()), known)
    for code in codes:
        functions = code.functions().items()
        code.apply(code.replace(x, forms[name]) for x, name in functions if name in forms)
        without.prune(code)


def refuse_clashes(codes: list[Code]) -> None:
    counts = collections.Counter(
        name for code in codes for name in {x for node in code.tree.body for x in defined(node)}
    )
    if twice := [name for name, count in counts.items() if count > 1]:
        raise ZooError(f"The export would define {twice[0]} twice. Give yours another name.")


def section(code: Code, titled: bool) -> str:
    """A module. If it is `titled`, its docstring becomes a heading."""
    if not any(map(defined, code.tree.body)):
        return ""
    if not (title := ast.get_docstring(code.tree)):
        return code.text
    lines = filter(None, title.splitlines()) if titled else ()
    comment = "".join(f"# {line}\n" for line in lines)
    return f"\n{comment}{code.data[code.lines(code.tree.body[0])[1] :].decode().lstrip()}"


def formatted(text: str, agent: str) -> str:
    """Ruff merges the imports, finds any name that is missing, and lays out the lines."""
    ruff = [sys.executable, "-m", "ruff"]
    options = ["--isolated", "--no-cache", "--line-length=100", "--target-version=py312", "-"]
    for words in (
        ["check", "--select=F401,F811,F821,I", "--fix", "--output-format=concise"],
        ["format", "--config=format.skip-magic-trailing-comma=true"],
    ):
        result = subprocess.run([*ruff, *words, *options], input=text.encode(), capture_output=True)
        if result.returncode:
            raise ZooError(
                f"{agent} cannot be made into one file. Ruff says: {result.stderr.decode().strip()}"
            )
        text = result.stdout.decode()
    return text


def write_export(agent: str, path: Path, force: bool = False, keep: Collection[str] = ()) -> None:
    text = exported(agent, keep)
    if path.suffix != ".py":
        raise ZooError(f"{path} must end in .py.")
    if path.exists() and any(map(path.samefile, catalog.find(agent).files)):
        raise ZooError(f"{path} is the source of your method. Choose another name.")
    if path.exists() and not force and path.read_bytes() != text.encode():
        raise ZooError(f"{path} is already there. Choose another name, or add --force.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, text)
