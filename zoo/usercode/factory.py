"""Tells environments from factories apart, by what the factory gave them.

The factory itself is not compared: it may read a seed or a run's name that never reaches the
environment. What counts is each layer's class, its constructor's arguments, and the attributes
that the factory changed afterwards.
"""

import contextlib
import cProfile
import inspect
import math
import sys
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import Any

import gymnasium as gym

from ..envs.environment import global_generators_kept
from ..envs.registry import Factory, making
from ..errors import explained
from .describe import Behaviour, Data, behaviour
from .sources import Code, traced

CLASSES = "the environment's code"
# Gymnasium's bookkeeping, and what only decides how an episode looks
IGNORED = "spec", "_cached_spec", "_np_random", "_np_random_seed", "render_mode"
CHECKERS = gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker
# The zoo resets and seeds an environment itself, so what these leave behind does not count.
OWN_DOING = "__init__", "reset", "seed"


class Layer:
    """One environment or wrapper, while a factory makes it."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self.env = env
        self.given: dict[str, Any] = {}
        self.depth = 0  # of calls to its OWN_DOING
        self.settled: dict[str, str] = {}  # its attributes after the last of these
        self.before_reset: dict[str, str] = {}  # descriptions of `given`

    def attributes(self) -> dict[str, str]:
        describe = Behaviour()
        return {name: describe(value) for name, value in vars(self.env).items()}

    def note_changes(self) -> None:
        for name, text in self.attributes().items():
            if self.settled.get(name) != text:
                self.given[name] = vars(self.env)[name]

    def described_given(self) -> dict[str, str]:
        describe = Behaviour()
        return {name: describe(value) for name, value in self.given.items()}

    def settle(self) -> None:
        """A reset may draw part of a simulator anew, which then counts as it was before."""
        now = self.described_given() if self.before_reset else {}
        self.given |= {name: was for name, was in self.before_reset.items() if now[name] != was}
        self.settled = self.attributes()


def arguments(frame: FrameType) -> dict[str, Any]:
    names, rest, keywords, values = inspect.getargvalues(frame)
    given = {name: values[name] for name in names[1:]}
    if rest and values[rest]:
        given[rest] = values[rest]
    return given | (values[keywords] if keywords else {})


@contextlib.contextmanager
def watched() -> Iterator[dict[int, Layer]]:
    """Gymnasium records the arguments only of what `gym.make` or its own wrappers are given."""
    layers: dict[int, Layer] = {}

    def watch(frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if code.co_name not in OWN_DOING or event not in ("call", "return") or not code.co_argcount:
            return
        env = frame.f_locals.get(code.co_varnames[0])
        if not isinstance(env, gym.Env):
            return
        layer = layers.setdefault(id(env), Layer(env))
        if event == "call" and not layer.depth:
            layer.note_changes()
            if code.co_name == "__init__":
                layer.given |= arguments(frame)
            else:
                layer.before_reset = layer.described_given()
        layer.depth += 1 if event == "call" else -1
        if not layer.depth:
            layer.settle()

    before: Any = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield layers
    finally:
        sys.setprofile(before if callable(before) else None)
        if isinstance(before, cProfile.Profile):
            before.enable()


def shown(value: Any, describe: Data) -> Any:
    """As JSON can hold it, and as a report's label shows it."""
    text = describe(value)
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return int(text) if text.lstrip("-").isdigit() else number
    return value if value is None or type(value) in (bool, str) else text


def described(classes: list[Any], given: dict[str, Any]) -> Code:
    describe = behaviour(classes, given)
    values = {name: shown(value, describe) for name, value in given.items()}
    code = Code(classes={CLASSES: describe(classes)}, arguments=values)
    return traced(code, describe.modules, as_loaded=True)


def examined(factory: Factory) -> tuple[str, Code]:
    """The Gymnasium id of a factory's environment, if it has one, and what it is made of."""
    with explained("The factory"), making(), global_generators_kept(0), watched() as layers:
        example = factory()
    if not isinstance(example, gym.Env):  # Making the run refuses it.
        return "", Code()
    with contextlib.closing(example):
        given: dict[str, Any] = {}
        found, counts = Behaviour(), Counter[str]()
        found(example)
        for env in found.environments:  # Describing a layer's arguments adds the layers inside.
            layer = layers.get(id(env), Layer(env))
            layer.note_changes()
            own = {name: value for name, value in layer.given.items() if name not in IGNORED}
            found([own, getattr(env, "env", None)])
            name = type(env).__name__ if isinstance(env, gym.Wrapper) else ""
            counts[name] += 1
            prefix = f"{name}{counts[name] if counts[name] > 1 else ''}."
            own = {key: value for key, value in own.items() if not isinstance(value, gym.Env)}
            given |= {f"{prefix}{key}".lstrip("."): value for key, value in own.items()}
        classes = [type(env) for env in found.environments if not isinstance(env, CHECKERS)]
        spec = example.unwrapped.spec
        return spec.id if spec else "", described(classes, given)
