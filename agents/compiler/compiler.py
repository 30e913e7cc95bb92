"""Decides, before each update, whether the compiled one still stands for the learner's code."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from .fast import CompiledMethod, cause
from .reads import Untraceable

# Compiling again takes about as long as this many updates, even with the library in the cache.
UPDATES_BETWEEN_TRACES = 1_000


class Compiler:
    """Runs a learner's `draw` and `step`, the latter compiled if its settings ask for that."""

    def __init__(self, learner: Any) -> None:
        self.learner = learner
        self.compiled: CompiledMethod | None = None
        self.phase = 0  # the learner's, for which that is
        self.resting: dict[int, CompiledMethod | None] = {}  # those of its other phases
        self.retraced_at: int | None = None  # the learner's `updates` when its code last changed
        # A loop that calls `prepare` after any code of the user's has run may set this. An update
        # then skips the check of the code's values, unless the count of updates is one of them.
        self.undisturbed = False
        # A runner sets this to hear why compiling stops, and whether changing values did it.
        self.on_fallback: Callable[[str, bool], object] | None = None

    def draw_and_step(self) -> None:
        learner = self.learner
        if not self.compiled:  # Before the draws, so that its proof is on others than it has seen.
            learner.prepare()
        learner.draw()
        if not self.undisturbed or (
            self.compiled and self.compiled.guards.cover(learner, "updates")
        ):
            learner.prepare()
        if not self.compiled:
            with torch.enable_grad():
                learner.step()
        elif not self.compiled.run(learner.step):
            self.stop(f"on this {learner.device.type}, the compiled one gave another result")

    def prepare(self) -> None:
        if self.learner.phase != self.phase:
            self.resting[self.phase], self.phase = self.compiled, self.learner.phase
            self.compiled = self.resting.pop(self.phase, None)
        self.check()
        if not self.compiled and self.learner.settings.compile:
            try:
                self.compiled = CompiledMethod(self.learner, "step", self.learner.device)
            except Untraceable as reason:
                self.stop(str(reason))
            except Exception as error:  # noqa: BLE001 - a fault of the update will recur uncompiled
                self.stop(cause(error))

    def check(self, stale: bool = False) -> None:
        """Drop a compiled update that is `stale`, or whose code's values have changed."""
        if stale:
            self.compiled, self.resting = None, {}
        if self.compiled and (name := self.compiled.changed()):
            self.compiled, self.resting = None, {}
            if self.learner.updates in (0, self.retraced_at):
                return
            if self.changed_lately:
                self.stop(f"it reads {name}, which keeps changing and is not in a tensor")
            else:
                self.retraced_at = self.learner.updates

    @property
    def changed_lately(self) -> bool:
        last = self.retraced_at
        return last is not None and self.learner.updates - last < UPDATES_BETWEEN_TRACES

    def stop(self, reason: str) -> None:
        message = f"The update runs uncompiled, and slower: {reason}."
        code_changed, self.compiled, self.retraced_at = self.changed_lately, None, None
        self.resting = {}
        self.learner.change_settings(compile=False)
        if self.on_fallback:
            self.on_fallback(message, code_changed)
        else:
            warnings.warn(message, stacklevel=2)
