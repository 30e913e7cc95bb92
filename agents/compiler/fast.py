"""The fast update: the eager code, traced into one graph and compiled.

The graph works on the agent's own tensors, so whatever is written into those, by an intervention
or from a checkpoint, takes effect with no further step. All else that the code read is guarded,
and the first result is compared with that of the eager code.
"""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .backends import compile_for_cpu, compile_for_cuda, missing_tool
from .follow import Follower
from .graphs import trace, undone
from .guards import overlap
from .proof import proven_call
from .reads import Untraceable


def cause(error: BaseException) -> str:
    """Compilers wrap the line that explains a failure in many others."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [repr(error)]
    telling = (line for line in lines if "error" in line.lower() and not line.endswith("error"))
    return next(telling, lines[0])[:300].rstrip(".")


class CompiledMethod:
    """A method without arguments, compiled for the Python values that it reads now.

    Nothing that it holds may refer back to it. A cycle would keep an old CUDA graph alive, and
    freeing that later would free the scratch memory of its successor.
    """

    def __init__(self, owner: Any, name: str, device: torch.device) -> None:
        if tool := missing_tool(device):
            raise Untraceable(tool)
        from torch._inductor import config, utils

        self.used = False
        with warnings.catch_warnings(action="ignore"):
            # On a GPU, the backward passes would run in a thread that nothing follows.
            with undone() as log, log, torch.autograd.set_multithreading_enabled(False):
                self.guards = Follower().follow(owner, name)
            try:
                self.build(getattr(owner, name), device)
            except Exception:  # noqa: BLE001 - the cause may be a damaged file in PyTorch's caches
                with utils.fresh_cache(), config.patch({"aot_inductor.precompile_headers": False}):
                    self.build(getattr(owner, name), device)
        self.guards.seal()

    def build(self, method: Callable[[], None], device: torch.device) -> None:
        with undone() as log:
            graph, self.tensors = trace(method, log)
            self.low = any(
                getattr(node.meta.get("val"), "dtype", None) in (torch.bfloat16, torch.float16)
                for node in graph.graph.nodes
            )
            self.writes = log.wrote(self.tensors)
            if overlap(itertools.compress(self.tensors, self.writes)):
                raise Untraceable("it writes to a tensor of which it uses two views")
            build = compile_for_cuda if device.type == "cuda" else compile_for_cpu
            self.bind = build(graph, self.tensors)
            self.call = self.bind(self.tensors)

    def changed(self) -> str | None:
        """Something that was compiled in, and is no longer as it was."""
        if (name := self.guards.changed()) or not self.guards.moved():
            return name
        places = self.guards.follow_moves()
        if places is None or self.tensors[0].is_cuda:
            return "a tensor's .data"
        self.tensors = [places.get(tensor.data_ptr(), tensor) for tensor in self.tensors]
        self.call = self.bind(self.tensors)
        return None

    def run(self, eager: Callable[[], None]) -> bool:
        """Make one call. If the first is unlike `eager`, keep that one's result and give False."""
        if self.used:
            self.call()
            return True
        self.used, state = True, list(itertools.compress(self.tensors, self.writes))
        return proven_call(self.call, eager, state, self.low)
