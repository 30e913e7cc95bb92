"""Writes the class that joins SAC with its methods."""

import ast
import dataclasses
import json
from typing import Any

from ..agents.core.settings import about
from ..agents.method import Method
from ..agents.sac import SAC
from .edits import Code, Edit, is_docstring
from .merging import classes, rename

SHARED = {field.name for field in dataclasses.fields(SAC.Settings)}
AGENT = """\
class {name}({learner}):
    Methods = ({methods},)
"""
SETTINGS = """
    @dataclass(frozen=True, kw_only=True)
    class Settings({bases}):
        {body}
"""
BOTH = '''"""The method's and SAC's, side by side."""

        def __post_init__(self):
            {method}.Settings.__post_init__(self)
            {learner}.Settings.__post_init__(self)'''


def agent_class(
    learner: str, methods: dict[str, type[Method]], codes: list[Code]
) -> tuple[str, str]:
    """Its name and its source. The methods' classes in `codes` make room for that name."""
    if not methods:
        return learner, ""
    for kind in methods.values():
        explain(kind, codes)
    names = [labelled(kind, label, codes) for label, kind in methods.items()]
    name = "".join(name.removesuffix("Method") for name in names)
    name += "SAC" * (name == "AdaLin")  # That is the activation's name.
    name = name if learner.endswith("SAC") else learner + name
    text = AGENT.format(name=name, learner=learner, methods=", ".join(names))
    if len(names) == 1:
        bases = f"{names[0]}.Settings, {learner}.Settings"
        body = BOTH.format(method=names[0], learner=learner)
        return name, text + SETTINGS.format(bases=bases, body=body)
    fields = (x for kind in methods.values() for x in dataclasses.fields(kind.Settings))
    changed = {x.name: x.default for x in fields if x.name in SHARED}
    lines = [
        f"{key}: {annotation(key, codes)} = {declared(repr(value), SAC.Settings, key)}"
        for key, value in changed.items()
    ]
    own = SETTINGS.format(bases=f"{learner}.Settings", body="\n        ".join(lines))
    return name, text + own * bool(lines)


def annotation(key: str, codes: list[Code]) -> str:
    fields = ((code, x) for code in codes for x in code.nodes if isinstance(x, ast.AnnAssign))
    return next(code.source(x.annotation) for code, x in fields if code.source(x.target) == key)


def declared(default: str, settings: Any, key: str) -> str:
    found = about(settings, key)
    words = (json.dumps(word, ensure_ascii=False) for word in (found["meaning"], *found["roles"]))
    return f"setting({default}, {', '.join(words)})" if found["meaning"] else default


def explain(kind: type[Method], codes: list[Code]) -> None:
    """Where a class only changes a default, write out the meaning that the field inherits."""
    family = {base.__name__ for base in kind.__mro__}

    def rule(code: Code, node: Any) -> Edit | None:
        match node:
            case ast.AnnAssign(target=ast.Name(id=key), value=ast.Constant() as value):
                outer = code.parents.get(code.parents[node])
                if isinstance(outer, ast.ClassDef) and outer.name in family:
                    settings = SAC.Settings if key in SHARED else kind.Settings
                    return code.replace(value, declared(code.source(value), settings, key))
        return None

    for code in codes:
        code.rewrite(rule)


def labelled(kind: type[Method], label: str, codes: list[Code]) -> str:
    """Rename a method's class, give it its label, and return the new name."""
    name = kind.__name__.removesuffix("Method") + "Method"
    rename(codes, kind.__name__, name)
    for node, code in classes(codes).items():
        if node.name == name:
            place = code.lines(node.body[0])[is_docstring(node.body[0])]
            code.apply([Edit(place, place, f'    name = "{label}"\n')])
    return name
