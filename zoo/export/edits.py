"""Edits Python source by its syntax tree, but as text, so that the comments survive."""

import ast
import itertools
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Edit(NamedTuple):
    start: int  # in bytes, as the syntax tree counts
    end: int
    text: str


class Code:
    """One module. It makes edits, and `rewrite` applies them."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.read(text)

    def read(self, text: str) -> None:
        self.text, self.data, self.tree = text, text.encode(), ast.parse(text)
        self.rows = self.data.splitlines(keepends=True)
        self.starts = [0, *itertools.accumulate(map(len, self.rows))]
        self.nodes: list[Any] = list(ast.walk(self.tree))
        self.parents: dict[Any, Any] = {
            child: node for node in self.nodes for child in ast.iter_child_nodes(node)
        }

    def functions(self) -> dict[ast.FunctionDef, str]:
        """With names such as `mlp` and `Adam.step`."""
        found = (x for x in self.nodes if isinstance(x, ast.FunctionDef))
        return {x: f"{getattr(self.parents[x], 'name', '')}.{x.name}".lstrip(".") for x in found}

    def span(self, node: Any) -> tuple[int, int]:
        first, last = self.starts[node.lineno - 1], self.starts[node.end_lineno - 1]
        return first + node.col_offset, last + node.end_col_offset

    def lines(self, statement: Any) -> tuple[int, int]:
        """The span of its whole lines, with its decorators and the comment right above them."""
        first = min(x.lineno for x in [statement, *getattr(statement, "decorator_list", [])]) - 1
        while first and self.rows[first - 1].lstrip().startswith(b"#"):
            first -= 1
        return self.starts[first], self.starts[statement.end_lineno]

    def source(self, node: Any) -> str:
        return self.data[slice(*self.span(node))].decode()

    def block(self, statements: list[Any], indent: int) -> str:
        """These consecutive statements, moved to another indentation."""
        text = self.data[self.lines(statements[0])[0] : self.lines(statements[-1])[1]].decode()
        return textwrap.indent(textwrap.dedent(text), " " * indent)

    def replace(self, node: Any, text: str) -> Edit:
        return Edit(*self.span(node), text)

    def remove(self, statement: Any) -> Edit:
        """Leaves a `pass`, since it may be the last of its block."""
        return Edit(*self.lines(statement), f"{' ' * statement.col_offset}pass\n")

    def remove_item(self, first: Any, last: Any = None) -> Edit:
        """From between brackets, with its comma."""
        start, end = self.span(first)[0], self.span(last or first)[1]
        return Edit(start, end + self.data.startswith(b",", end), "")

    def apply(self, edits: Iterable[Edit]) -> bool:
        """Of edits that overlap, only the first. Gives whether the text has changed."""
        pieces, done = [], 0
        for start, end, text in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
            if start >= done:
                pieces += [self.data[done:start], text.encode()]
                done = end
        new = b"".join([*pieces, self.data[done:]])
        if changed := new != self.data:
            self.read(new.decode())
        return changed

    def rewrite(self, *rules: Callable[["Code", Any], Edit | None]) -> None:
        """Try each rule on every node, until none has anything left to change."""
        while any(self.apply(filter(None, (rule(self, x) for x in self.nodes))) for rule in rules):
            pass


def defined(node: ast.AST) -> list[str]:
    """The names that a statement defines in its module or class."""
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
        case ast.Assign(targets=targets):
            items = (x for target in targets for x in getattr(target, "elts", [target]))
            return [item.id for item in items if isinstance(item, ast.Name)]
    return []


def identifiers(*nodes: ast.AST) -> set[str]:
    """All names in them: of variables, attributes, functions and classes."""
    inside = (x for node in nodes for x in ast.walk(node))
    names = (getattr(x, key, None) for x in inside for key in ("id", "attr", "name"))
    return {name for name in names if name}


def is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def has_fields(node: ast.ClassDef) -> bool:
    """Whether the annotations in its body mean something at run time."""
    marks = identifiers(*node.decorator_list, *node.bases)
    return bool(marks & {"dataclass", "NamedTuple", "TypedDict"})
