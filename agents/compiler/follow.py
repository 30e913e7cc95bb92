"""Follows a call through Python's bytecode, to learn which values it reads and writes.

A traced graph stands for the Python that made it only for as long as those values stay.
"""

import builtins
import dis
import functools
import signal
import sys
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch
from torch import nn

from ..core.collector import uncollected
from .guards import Guards
from .reads import ATTRIBUTE_BUILTINS, UNKNOWN, Reads, Untraceable, is_library

ATTRIBUTE_USES = {
    "LOAD_ATTR": "read",
    "LOAD_SUPER_ATTR": "read",
    "STORE_ATTR": "write",
    "DELETE_ATTR": "write",
}
UNFOLLOWED = {"IMPORT_NAME": "import", "LOAD_BUILD_CLASS": "class", "MATCH_CLASS": "match"}
# What these do depends on their own caches, and their results do not.
MACHINERY = "abc.", "importlib.", "torch._ops.", "typing.", "typing_extensions."
PLAIN_DUNDERS = {"__call__", "__class__", "__dict__", "__getitem__", "__init__", "__name__"}


@functools.cache
def instructions(code: CodeType) -> dict[int, dis.Instruction]:
    """By offset. One with a long argument is also found at the offsets of its prefixes."""
    found: dict[int, dis.Instruction] = {}
    for instruction in reversed(list(dis.get_instructions(code))):
        prefix = instruction.opname == "EXTENDED_ARG"
        found[instruction.offset] = found[instruction.offset + 2] if prefix else instruction
    return found


def visible(builtin: Callable[..., Any]) -> Callable[..., Any]:
    """`getattr` or the like as a Python function, whose arguments a tracer can see."""
    return lambda owner, key, *rest: builtin(owner, key, *rest)


REAL = {name: getattr(builtins, name) for name in ATTRIBUTE_BUILTINS}
VISIBLE = {name: visible(builtin) for name, builtin in REAL.items()}


class Follower:
    def __init__(self) -> None:
        self.reads = Reads()
        self.muted = False
        self.instructions = 0
        handlers = map(signal.getsignal, signal.valid_signals())
        self.handlers = {getattr(handler, "__code__", None) for handler in handlers}

    def follow(self, owner: object, name: str) -> Guards:
        """Call a method, and then put back every Python value that it changed."""
        self.reads.pass_on(self.reads.attribute(self.reads.reach(owner, "self"), name))
        method, earlier = getattr(owner, name), sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 needs this before `settrace`.
        with uncollected(), torch.enable_grad():  # Finalisers are no part of the call.
            try:
                self.mute(False)
                sys.settrace(self.enter)
                method()
                whole = self.instructions and sys.gettrace() == self.enter
            finally:
                sys.settrace(earlier)
                self.mute(True)
                written = self.reads.guards.restore()
        if written:
            raise Untraceable(f"it changes {written}, which is not a write into a tensor")
        if not whole:
            raise Untraceable("its code could not be followed to the end")
        return self.reads.guards

    def enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if self.muted or code is nn.Module.__getattr__.__code__:
            return None
        frame.f_trace_lines = False
        machinery = f"{module}.".startswith(MACHINERY) or code in self.handlers
        if machinery or code.co_name == "__torch_dispatch__":
            self.mute(True)
            return self.unmute
        if code is VISIBLE["getattr"].__code__:
            owner, key = frame.f_locals["owner"], frame.f_locals["key"]
            self.reads.pass_on(self.reads.attribute(owner, key))
            return None
        library = is_library(module)
        if code.co_argcount and not library:
            self.special_method(frame.f_locals.get(code.co_varnames[0]), code)
        frame.f_trace = tracer = Frame(self, library).trace
        frame.f_trace_opcodes = True
        return tracer

    def special_method(self, owner: Any, code: CodeType) -> None:
        """Python calls a method such as `__getitem__` with no instruction that names it."""
        for kind in type(owner).__mro__:
            for key, value in vars(kind).items() if not is_library(kind.__module__) else ():
                if key.startswith("__") and getattr(value, "__code__", None) is code:
                    self.reads.attribute(type(owner), key)

    def mute(self, muted: bool) -> None:
        self.muted = muted
        vars(builtins).update(REAL if muted else VISIBLE)

    def unmute(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            self.mute(False)
        return self.unmute


class Frame:
    """Python does not show a tracer its stack, so this keeps the top of it, where that is known."""

    def __init__(self, follower: Follower, library: bool) -> None:
        self.follower, self.reads, self.library = follower, follower.reads, library
        self.top: Any = UNKNOWN

    def trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "opcode":
            self.follower.instructions += 1
            self.top = self.execute(frame, instructions(frame.f_code)[frame.f_lasti])
        elif (
            event == "exception" and not self.library and argument[0] in (AttributeError, NameError)
        ):
            raise Untraceable(f"it meets an error: {argument[1]}")
        return self.trace

    def execute(self, frame: FrameType, instruction: dis.Instruction) -> Any:
        operation, key = instruction.opname, instruction.argval
        if use := ATTRIBUTE_USES.get(operation):
            if key.startswith("__") and key not in PLAIN_DUNDERS and not self.library:
                raise Untraceable(f"it uses .{key}, and a graph cannot follow that")
            if operation == "LOAD_ATTR" and "NULL|self" in instruction.argrepr:
                use = "call"
            owner = UNKNOWN if operation == "LOAD_SUPER_ATTR" else self.top
            if self.library and isinstance(owner, ModuleType) and is_library(owner.__name__):
                return vars(owner).get(key, UNKNOWN)
            value = self.reads.attribute(owner, key, "read" if self.library else use)
            return UNKNOWN if use == "write" else value
        self.reads.pass_on(self.top)
        if "LOAD_FAST" in operation or operation == "LOAD_DEREF":
            # One instruction may load two variables, or store one and then load one.
            first, last = key if isinstance(key, tuple) else (None, key)
            if operation.startswith("STORE"):
                return UNKNOWN if first == last else frame.f_locals.get(last, UNKNOWN)
            if first:
                self.reads.pass_on(frame.f_locals.get(first))
            return frame.f_locals.get(last, UNKNOWN)
        if operation.endswith("_GLOBAL"):
            value = self.read_global(frame, key)
            return value if operation == "LOAD_GLOBAL" else UNKNOWN
        if operation in UNFOLLOWED and not self.library:
            raise Untraceable(f"it has an `{UNFOLLOWED[operation]}` statement")
        return UNKNOWN

    def read_global(self, frame: FrameType, key: str) -> Any:
        value = frame.f_globals.get(key, frame.f_builtins.get(key))
        if self.library:  # All is constant there, but for the hooks that apply to every module.
            hooks = frame.f_globals is vars(nn.modules.module) and key.startswith("_global_")
            return self.reads.reach(value, key) if hooks else value
        if key in frame.f_globals or key not in frame.f_builtins:
            self.reads.guards.add_entry(key, None, key, frame.f_globals)
        return value if value is VISIBLE.get(key) else self.reads.reach(value, key)
