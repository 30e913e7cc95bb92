"""Renames classes, and joins a base with its only subclass."""

import ast
import re
from typing import Any

from .edits import Code, Edit, defined, is_docstring
from .pruning import emptied


def rename(codes: list[Code], old: str, new: str) -> None:
    for code in codes:
        names = (x for x in code.nodes if is_name(x, old))
        edits = [code.replace(name, new) for name in names]
        for node in code.tree.body:
            if isinstance(node, ast.ClassDef) and node.name == old:
                start = code.data.index(old.encode(), code.span(node)[0] + len("class"))
                edits.append(Edit(start, start + len(old.encode()), new))
        code.apply(edits)


def classes(codes: list[Code]) -> dict[ast.ClassDef, Code]:
    return {x: code for code in codes for x in code.nodes if isinstance(x, ast.ClassDef)}


def merge(codes: list[Code], name: str) -> None:
    """Move a class's members into its subclass, if it has just one, which needs no `super`."""
    found = classes(codes)
    bases = [x for x in found if x.name == name]
    subclasses = [x for x in found if name in map(ast.unparse, x.bases)]
    if len(bases) != 1 or len(subclasses) != 1:
        return
    if any(is_needed(code, node) for code in codes for node in code.nodes if is_name(node, name)):
        return
    [base], [subclass] = bases, subclasses
    code, origin = found[subclass], found[base]
    text = merged(code, subclass, origin, base)
    if text is None:
        return
    edits = {code: [Edit(*code.lines(subclass), text)]}
    edits.setdefault(origin, []).append(origin.remove(base))
    for changed, own in edits.items():
        changed.apply(own)
        changed.rewrite(emptied)
    rename(codes, name, subclass.name)


def is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def is_needed(code: Code, use: ast.Name) -> bool:
    """Whether the subclass could not stand there, as it can among bases and in `isinstance`."""
    parent = code.parents[use]
    if isinstance(parent, ast.Call) and is_name(parent.func, "isinstance"):
        return False
    while isinstance(parent, ast.expr):
        parent = code.parents[parent]
    return not isinstance(parent, ast.ClassDef)


def merged(code: Code, subclass: ast.ClassDef, origin: Code, base: ast.ClassDef) -> str | None:
    """The subclass with what it inherits: attributes and `__init__` first, other functions last."""
    indent = subclass.col_offset + 4
    own = {name: node for node in subclass.body for name in defined(node)}
    inherited = {defined(node)[0]: node for node in base.body if defined(node)}
    parents = ", ".join(
        name
        for x in subclass.bases
        for name in (map(origin.source, base.bases) if is_base(x, base) else [code.source(x)])
    )
    first, last = code.span(subclass)[0], code.starts[subclass.lineno]
    edits = [Edit(first, last, f"class {subclass.name}({parents}):\n")]
    for name in own.keys() & inherited.keys():
        ours, theirs = own[name], inherited.pop(name)
        if (both := joined(code, ours, origin, theirs)) is None:
            return None
        edits.append(Edit(*code.lines(ours), both))

    functions = [x for x in inherited.values() if isinstance(x, ast.FunctionDef)]
    late = [x for x in functions if x.name != "__init__"]
    early = "".join(origin.block([x], indent) for x in inherited.values() if x not in late)
    head = [x for x in subclass.body if not isinstance(x, ast.FunctionDef)]
    place, end = code.lines(head[-1])[1] if head else last, code.lines(subclass)[1]
    about = ast.get_docstring(base) if late else None
    title = "".join(f"{' ' * indent}# {line}\n" for line in (about or "").splitlines())
    rest = "\n".join(origin.block([x], indent) for x in late)
    edits += [Edit(place, place, early), Edit(end, end, f"\n{title}{rest}")]
    pieces, done = [], code.lines(subclass)[0]
    for start, stop, text in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [code.data[done:start].decode(), text]
        done = stop
    return "".join(pieces)


def is_base(node: ast.expr, base: ast.ClassDef) -> bool:
    return ast.unparse(node).rpartition(".")[2] == base.name


def joined(code: Code, ours: Any, origin: Code, theirs: Any) -> str | None:
    """A member that both classes have."""
    if isinstance(ours, ast.ClassDef) and isinstance(theirs, ast.ClassDef):
        return merged(code, ours, origin, theirs)
    text = code.block([ours], ours.col_offset)
    if defined(ours) == ["unsaved"]:  # Each class names only its own.
        names = (*ast.literal_eval(theirs.value), *ast.literal_eval(ours.value))
        return f"    unsaved = {names}\n"
    if isinstance(ours, ast.FunctionDef):
        body = [x for x in theirs.body if not is_docstring(x)]
        inner = origin.block(body, ours.col_offset + 4) if body else ""
        if "return" not in inner:
            text = re.sub(
                rf"(?m)^ {{{ours.col_offset + 4}}}super\(\)\.{ours.name}\(\)\n",
                lambda _: inner,
                text,
            )
    return None if "super()" in text else text
