"""Reads from Python source the values that a module starts with, and which ones it changes."""

import ast
import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

UNKNOWN: Any = object()  # a value that only running the code gives
LITERAL = (
    *(ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Load),
    *(ast.UnaryOp, ast.unaryop, ast.BinOp, ast.operator),
)
SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
CHANGING_METHODS = "append", "extend", "insert", "add", "setdefault", "update", "pop", "clear"


class Attributes(dict[str, Any]):
    """Those of a module, a class or an instance."""


class Variables(NamedTuple):
    constants: Attributes
    # What it assigns to, as in "helper.CFG.gain". Its own globals start with a colon, and a
    # star stands for any item.
    changed: set[str]


def variables(tree: ast.Module) -> Variables:
    roots = {name: f":{name}" for name in bound(tree)}
    changed = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                roots |= {a.asname: a.name for a in names if a.asname}
                roots |= {top: top for a in names if not a.asname for top in a.name.split(".")[:1]}
            case ast.ImportFrom(names=names, module=module, level=level):
                start = "." * level + (f"{module}." if module else "")
                roots |= {a.asname or a.name: start + a.name for a in names}
            case ast.Global(names=declared):
                changed |= {f":{name}" for name in declared}
    changed |= set(changes(tree, roots))
    return Variables(attributes(tree, {}), changed)


def bound(node: ast.AST) -> Iterator[str]:
    """The names that a module or a class assigns to, each as often as it does."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, SCOPES):
            yield child.name
        elif isinstance(child, ast.Name) and not isinstance(child.ctx, ast.Load):
            yield child.id
        elif isinstance(child, ast.comprehension):  # Its variable is its own.
            continue
        elif isinstance(child, ast.alias):
            yield child.asname or child.name
        else:
            yield from bound(child)


def attributes(scope: ast.Module | ast.ClassDef, classes: dict[str, Attributes]) -> Attributes:
    """`classes` gathers those whose instances are no more than their fields."""
    counts, found = Counter(bound(scope)), Attributes()
    for node in scope.body:
        match node:
            case ast.ClassDef(name=name):
                found[name] = attributes(node, classes)
                if not {"__init__", "__post_init__"} & {*bound(node)} and not node.bases:
                    classes[name] = found[name]
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=ast.expr() as given)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as given)
            ):
                found[name] = value(given, classes)
            case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
                pairs = zip(names, values, strict=True) if len(names) == len(values) else ()
                found |= {k.id: value(v, classes) for k, v in pairs if isinstance(k, ast.Name)}
    return Attributes({k: v for k, v in found.items() if counts[k] == 1 and k[:2] != "__"})


def value(node: ast.expr, classes: dict[str, Attributes]) -> Any:
    match node:
        case ast.Dict(keys=keys) if all(isinstance(key, ast.Constant) for key in keys):
            items: Any = zip(keys, node.values, strict=True)
            return {key.value: value(item, classes) for key, item in items}
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[]):
            given = {word.arg or "": value(word.value, classes) for word in node.keywords}
            if name == "dict" and "" not in given:
                return given
            if name in (*classes, "SimpleNamespace", "Namespace") and "" not in given:
                return Attributes(classes.get(name, {}) | given)
        case _ if all(isinstance(part, LITERAL) for part in ast.walk(node)):
            with contextlib.suppress(ArithmeticError, TypeError, ValueError):
                return eval(compile(ast.Expression(node), "", "eval"))
    return UNKNOWN


def changes(node: ast.AST, roots: dict[str, str]) -> Iterator[str]:
    """`roots` has the full names of the variables that are visible here."""
    match node:
        case ast.ClassDef(name=name):
            roots = roots | dict.fromkeys(("self", "cls"), roots.get(name, ""))
        case ast.FunctionDef():
            names = (n for n in ast.walk(node) if isinstance(n, ast.Name))
            local = {name.id for name in names if isinstance(name.ctx, ast.Store)}
            local |= {n.arg for n in ast.walk(node.args) if isinstance(n, ast.arg)}
            roots = roots | dict.fromkeys(local - {"self", "cls"}, "")
        case ast.Attribute(value=ast.Name(id="self")):  # It only hides the class's attribute.
            pass
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store()):
            yield dotted(node, roots)
        case ast.Call(func=ast.Attribute(value=owner, attr=name)) if name in CHANGING_METHODS:
            yield f"{dotted(owner, roots)}.*"
    for child in ast.iter_child_nodes(node):
        yield from changes(child, roots)


def dotted(node: ast.expr, roots: dict[str, str]) -> str:
    """What starts at a local variable gets a name that no module has."""
    match node:
        case ast.Name(id=name):
            return roots.get(name) or "?"
        case ast.Attribute(value=owner, attr="__class__") | ast.Call(ast.Name("type"), [owner]):
            return dotted(owner, roots)
        case ast.Attribute(value=owner, attr=name):
            return f"{dotted(owner, roots)}.{name}"
        case ast.Subscript(value=owner, slice=key):
            item: object = key.value if isinstance(key, ast.Constant) else "*"
            return f"{dotted(owner, roots)}.{item}"
    return "?"
