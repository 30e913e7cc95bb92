"""Reads Python source without running it: what it means, and what it imports."""

import ast
import hashlib
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

# An entry point, "package.module:Class", or an environment, "package.module:Id-v0".
MODULE_IN_TEXT = re.compile(r"([^\W\d][\w.]*):[\w./-]+")
IMPORT_BY_NAME = "import_module", "__import__"
LOAD_BY_PATH = "spec_from_file_location", "SourceFileLoader", "run_path", "exec"


class Imports(NamedTuple):
    names: set[str]  # which may be modules; a relative one starts with its dots
    computed: set[str]  # the known start of each name that is only put together at run time
    files: set[str]  # .py files that it may load by their path
    extends_path: bool  # whether it touches sys.path


def short_hash(content: str | bytes) -> str:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:16]


def parse(text: bytes | str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def meaning(node: Any) -> str:
    """A tree without its docstrings and positions.

    Unlike `ast.dump`, this is the same in every Python, since later ones add only empty parts.
    """
    if isinstance(node, list):
        return f"[{','.join(meaning(item) for item in node if not is_filler(item))}]"
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = {name: value for name, value in ast.iter_fields(node) if value not in (None, [])}
    if isinstance(node, ast.JoinedStr):
        fields["values"] = [part for part in node.values if text_of(part) != ""]
    return f"{type(node).__name__}({','.join(f'{k}={meaning(v)}' for k, v in fields.items())})"


def text_of(node: Any) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def is_filler(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (
        isinstance(node, ast.Expr) and text_of(node.value) is not None
    )


def known_start(node: ast.expr) -> str:
    """The fixed text with which an f-string or a sum begins."""
    match node:
        case ast.JoinedStr(values=[first, *_]) | ast.BinOp(left=first, op=ast.Add()):
            return known_start(first)
    return text_of(node) or ""


def called(call: ast.Call) -> str:
    match call.func:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return ""


def imports(tree: ast.Module) -> Imports:
    """Wherever they stand: in a function, under a condition, or as an entry point."""
    names, computed, extends_path, by_path = set[str](), set[str](), False, False
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names |= {alias.name for alias in node.names}
            case ast.ImportFrom():
                base = "." * node.level + (node.module or "")
                start = f"{base}." if node.module else base
                names |= {base, *(start + alias.name for alias in node.names)}
                extends_path |= f"{base}.{node.names[0].name}" == "sys.path"
            case ast.Constant(value=str(text)) if found := MODULE_IN_TEXT.fullmatch(text):
                names.add(found[1])
            case ast.Assign(targets=[ast.Name(id="__all__")]):  # `import *` loads these submodules.
                names |= {f".{text}" for text in texts(node)}
            case ast.Call() if called(node) in IMPORT_BY_NAME:
                for name in [*node.args, *(keyword.value for keyword in node.keywords)][:1]:
                    (computed if text_of(name) is None else names).add(known_start(name))
            case ast.Call() if called(node) in LOAD_BY_PATH:
                by_path = True
            case ast.keyword(arg="entry_point", value=ast.JoinedStr() | ast.BinOp()):
                module, colon, _ = known_start(node.value).partition(":")
                (names if colon else computed).add(module)
            case ast.Attribute(attr="path", value=ast.Name(id="sys")):
                extends_path = True
    files = {text for text in texts(tree) if text.endswith(".py")} if by_path else set()
    return Imports(names, computed, files, extends_path)


def texts(tree: ast.AST) -> Iterator[str]:
    return (text for node in ast.walk(tree) if (text := text_of(node)))
