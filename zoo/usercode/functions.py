"""Reads a Python function: its code, and the names that it reads and writes."""

import ast
import dis
import functools
import itertools
import linecache
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from . import syntax
from .sources import is_library

LOADS = "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"
FILLING_METHODS = "append", "extend", "add", "setdefault"


def enclosed(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            continue
    return values


def reached(chain: tuple[Any, ...], visible: Mapping[str, Any]) -> tuple[str, Any]:
    """The name and value of `args.scale` or `config["scale"]`, so that `args.seed` stays out."""
    name, value = chain[0], visible[chain[0]]
    for key in chain[1:]:
        members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        if isinstance(value, ModuleType) and is_library(value.__name__, members.get("__file__")):
            break
        if isinstance(value, type) or key not in members:
            break
        name, value = f"{name}.{key}", members[key]
    return name, value


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from nested(inner)


class Step(NamedTuple):
    opname: str
    argval: Any


def plain_steps(code: CodeType) -> Iterator[Step]:
    """Its instructions, with Python's fused and specialised ones taken apart."""
    for step in dis.get_instructions(code):
        name, value = step.opname, step.argval
        if "_FAST" in name:
            names = value if isinstance(value, tuple) else [value]
            yield from map(Step, re.findall("[A-Z]+_FAST", name), names)
        elif name == "BINARY_OP" and step.argrepr == "[]":
            yield Step("BINARY_SUBSCR", None)
        elif name != "EXTENDED_ARG":
            yield Step("LOAD_CONST" if name == "LOAD_SMALL_INT" else name, value)


def uses(code: CodeType) -> tuple[list[tuple[Any, ...]], set[str], set[str]]:
    """What a function reads from outside, the shared names that it writes, and what it imports."""
    steps = [step for inner in nested(code) for step in plain_steps(inner)]
    chains, written, imported = [], set(), set()
    for at, step in enumerate(steps):
        outer = step.opname != "LOAD_DEREF" or step.argval in code.co_freevars
        if step.opname in LOADS and outer and step.argval != "__class__":  # `super()` loads that.
            chain, end = [step.argval], at + 1
            while True:
                if steps[end].opname == "LOAD_ATTR":
                    width = 1
                elif [i.opname for i in steps[end : end + 2]] == ["LOAD_CONST", "BINARY_SUBSCR"]:
                    width = 2
                else:
                    break
                chain.append(steps[end].argval)
                end += width
            chains.append(tuple(chain))
            following = [i.opname for i in steps[end : end + 2]]
            if following[0] == "STORE_ATTR":  # Agent.count = 1
                written.add(steps[end].argval)
            elif following == ["COPY", "LOAD_ATTR"]:  # Agent.count += 1
                written.add(steps[end + 1].argval)
            elif following[1:] in (["STORE_SUBSCR"], ["COPY"]):  # counts[key] = 1, or += 1
                written.add(chain[-1])
        elif step.opname == "LOAD_ATTR" and step.argval in FILLING_METHODS:
            written.add(steps[at - 1].argval)
        elif step.opname == "STORE_GLOBAL" or (
            step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        ):
            written.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            members = steps[at - 1].argval or ()
            imported |= {step.argval, *(f"{step.argval}.{name}" for name in members)}
    return chains, written, imported


def outer_variables(function: FunctionType) -> dict[str, Any]:
    """The globals and enclosed variables that a function reads or writes."""
    chains, written, _ = uses(function.__code__)
    visible = {**function.__globals__, **enclosed(function)}
    return {name: visible[name] for name in (written | {c[0] for c in chains}) & visible.keys()}


def code_digest(code: CodeType) -> str:
    """By its source, which unlike bytecode is the same in every Python, if that is still there."""
    text = "".join(linecache.getlines(code.co_filename))
    return definitions(text).get(code) or syntax.short_hash(bytecode(code))


def bytecode(code: CodeType) -> str:
    steps = (
        (step.opname, bytecode(value) if isinstance(value, CodeType) else constant(value))
        for step in dis.get_instructions(code)
        for value in [step.argval]
    )
    return repr([code.co_varnames, *steps])


def constant(value: Any) -> Any:
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value


@functools.lru_cache(maxsize=64)
def definitions(text: str | bytes) -> dict[CodeType, str]:
    """The digest of each function that a file defines."""
    try:
        tree = syntax.parse(text)
        compiled = compile(tree or "", "", "exec", dont_inherit=True)
    except SyntaxError:
        return {}
    nodes: dict[int, list[Any]] = {}
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = [*getattr(node, "decorator_list", []), node][0]
            nodes.setdefault(first.lineno, []).append(node)
    return {
        code: syntax.short_hash(syntax.meaning(nodes[code.co_firstlineno]) + str(place))
        for line, codes in itertools.groupby(nested(compiled), lambda code: code.co_firstlineno)
        for place, code in enumerate(c for c in codes if is_function(c))
        if line in nodes
    }


def is_function(code: CodeType) -> bool:
    return code.co_name == "<lambda>" or not code.co_name.startswith(("<", "__annotate__"))
