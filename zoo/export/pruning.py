"""Leaves out what an agent does not use: features by their names, and all that is unreached."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from .edits import Code, Edit, defined, has_fields, identifiers, is_docstring


class Without:
    """Removes whatever names one of `words`, as `Feature` describes."""

    def __init__(self, words: Iterable[str], known: dict[str, str]) -> None:
        self.words, self.known = set(words), known

    def named(self, *nodes: ast.AST) -> bool:
        return bool(identifiers(*nodes) & self.words)

    def in_conditions(self, code: Code, node: Any) -> Edit | None:
        parent = code.parents.get(node)
        tested = isinstance(parent, ast.If | ast.IfExp) and node is parent.test
        operand = isinstance(parent, ast.BoolOp)
        if (tested or operand) and not isinstance(node, ast.BoolOp) and self.named(node):
            return code.replace(node, "False")
        return None

    def in_lists(self, code: Code, node: Any) -> Edit | None:
        match node, code.parents.get(node):
            case ast.arg(arg=name), ast.arguments() as given if name in self.words:
                defaults: dict[ast.arg, Any] = {}
                defaults |= zip(given.args[::-1], given.defaults[::-1], strict=False)
                defaults |= zip(given.kwonlyargs, given.kw_defaults, strict=True)
                return code.remove_item(node, defaults.get(node))
            case ast.keyword(arg=name), _ if name in self.words:
                return code.remove_item(node)
            case ast.Constant(value=name), ast.Tuple() if name in self.words:
                return code.remove_item(node)
        return None

    def in_statements(self, code: Code, node: Any) -> Edit | None:
        owner = getattr(code.parents.get(node), "name", "")
        if any(f"{owner}.{name}" in self.words for name in defined(node)):
            return code.remove(node)
        match node:
            case ast.FunctionDef() | ast.ClassDef():
                unwanted = node.name in self.words or self.named(*node.decorator_list)
                return code.remove(node) if unwanted else None
            case ast.For():
                return code.remove(node) if self.named(node.iter) else None
            case ast.match_case() if self.named(node.pattern):
                return without_case(code, node)
            case ast.stmt() if not hasattr(node, "body") and not hasattr(node, "cases"):
                return code.remove(node) if self.named(node) else None
        return None

    def prune(self, code: Code) -> None:
        text = code.text
        for old, new in self.known.items():
            text = text.replace(old, new)
        code.read(text)
        code.rewrite(folded, self.in_conditions, self.in_lists, self.in_statements)
        code.rewrite(emptied)


def without_case(code: Code, node: ast.match_case) -> Edit:
    return Edit(code.starts[node.pattern.lineno - 1], code.lines(node.body[-1])[1], "")


def folded(code: Code, node: Any) -> Edit | None:
    """Decides the conditions that have become constant."""
    match node:
        case ast.IfExp(test=ast.Constant(value=value)):
            return code.replace(node, code.source(node.body if value else node.orelse))
        case ast.If(test=ast.Constant(value=value)):
            return decided(code, node, bool(value))
        case ast.BoolOp(op=op, values=values):
            is_or = isinstance(op, ast.Or)
            texts = [code.source(x) for x in values]
            if str(is_or) in texts:
                return code.replace(node, str(is_or))
            if str(not is_or) in texts:
                rest = (f"({text})" if " or " in text else text for text in texts)
                joined = (" or " if is_or else " and ").join(x for x in rest if x != str(not is_or))
                return code.replace(node, joined or str(not is_or))
    return None


def decided(code: Code, node: ast.If, value: bool) -> Edit:
    (start, end), indent = code.lines(node), node.col_offset
    taken = node.body if value else node.orelse
    if code.source(node).startswith("elif"):
        if value:
            return Edit(start, end, f"{' ' * indent}else:\n{code.block(taken, indent + 4)}")
        return Edit(start, code.lines(node.body[-1])[1], "")
    text = code.block(taken, indent) if taken else code.remove(node).text
    if taken and code.source(taken[0]).startswith("elif"):
        text = text.replace("elif", "if", 1)
    return Edit(start, end, text)


def emptied(code: Code, node: Any) -> Edit | None:
    """Clears away each `pass`, and the blocks that hold nothing else."""
    match node:
        case ast.If(body=[ast.Pass()], orelse=[]) | ast.For(body=[ast.Pass()], orelse=[]):
            return code.remove(node)
        case ast.match_case(body=[ast.Pass()]):
            return without_case(code, node)
        case ast.With(items=[ast.withitem(context_expr=opened, optional_vars=ast.Name(id=name))]):
            if "ExitStack" in identifiers(opened) and name not in identifiers(*node.body):
                return Edit(*code.lines(node), code.block(node.body, node.col_offset))
        case ast.Pass():
            parent = code.parents[node]
            block = parent.body if node in parent.body else getattr(parent, "orelse", [])
            others = [x for x in block if not isinstance(x, ast.Pass)]
            if block and (others or node is not block[0] or parent is code.tree):
                return Edit(code.starts[node.lineno - 1], code.starts[node.lineno], "")
    return None


def untyped(code: Code, node: Any) -> Edit | None:
    """Leaves out the annotations, which may name what the file defines later."""
    parent = code.parents.get(node)
    match node:
        case ast.arg(annotation=ast.expr()):
            return code.replace(node, node.arg)
        case ast.FunctionDef(returns=ast.expr() as returns):
            start, end = code.span(returns)
            return Edit(code.data.rindex(b"->", 0, start), code.data.index(b":", end), "")
        case ast.AnnAssign() if not (isinstance(parent, ast.ClassDef) and has_fields(parent)):
            if not node.value:
                return code.remove(node)
            end = code.data.index(b"=", code.span(node.annotation)[1])
            return Edit(code.span(node.target)[1], end, " ")
    return None


def unchecked(code: Code, node: Any) -> Edit | None:
    """Leaves out what the zoo's own code has for the type checker alone."""
    match node:
        case ast.Call(func=ast.Name(id="cast"), args=[_, value]):
            return code.replace(node, code.source(value))
        case ast.FunctionDef(body=[*_, ast.Return(ast.Constant(None)) as last]):
            if sum(isinstance(x, ast.Return) for x in ast.walk(node)) == 1:
                return code.remove(last)
        case ast.Assert(test=ast.Compare(ops=[ast.IsNot()]), msg=None):
            return code.remove(node)
    return None


def returned(code: Code, node: Any) -> Edit | None:
    """Leaves out a variable that only carried a type, or a dropped change, to the `return`."""
    match node:
        case ast.FunctionDef(body=[*_, ast.Assign([ast.Name(name)], value) as first, last]):
            uses = [x for x in ast.walk(last) if isinstance(x, ast.Name) and x.id == name]
            simple = isinstance(value, ast.Call | ast.DictComp) and len(uses) == 1
            if simple and code.source(last).startswith(f"return {name}"):
                text = code.source(last).replace(name, code.source(value), 1)
                return Edit(code.span(first)[0], code.span(last)[1], text)
    return None


def members(node: ast.stmt) -> list[ast.stmt]:
    """The parts of a class that stay only if something names them."""
    if not isinstance(node, ast.ClassDef) or has_fields(node):
        return []
    return [x for x in node.body if defined(x) and not defined(x)[0].startswith("__")]


def references(node: ast.AST, skipped: list[ast.stmt], local: set[str]) -> Iterator[str]:
    """The global names that it reads, and as `.name` the attributes."""
    if isinstance(node, ast.FunctionDef):
        inside = list(ast.walk(node))
        local = local | {x.arg for x in inside if isinstance(x, ast.arg)}
        local |= {x.id for x in inside if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    match node:
        case ast.Name(id=name, ctx=ast.Load()) if name not in local:
            yield name
        case ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            yield f".{name}"
    for child in ast.iter_child_nodes(node):
        if child not in skipped and not is_docstring(child):
            yield from references(child, skipped, local)


def shake(codes: list[Code], roots: set[str], whole: list[Code]) -> None:
    """Remove the definitions that `roots` do not lead to. Classes in `whole` keep all members."""
    reached = set(roots)
    waiting = {node: (code, "") for code in codes for node in code.tree.body}
    while ready := [
        node
        for node, (_, dot) in waiting.items()
        if not defined(node) or any(dot + name in reached for name in defined(node))
    ]:
        for node in ready:
            code = waiting.pop(node)[0]
            parts = [] if code in whole else members(node)
            reached.update(references(node, parts, set()))
            waiting |= dict.fromkeys(parts, (code, "."))
    for code in codes:
        code.apply([code.remove(node) for node in waiting if waiting[node][0] is code])
        code.rewrite(emptied)
