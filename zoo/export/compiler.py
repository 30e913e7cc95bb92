"""The fast update. PyTorch compiles again when a Python value that the update reads has changed."""

import warnings
from typing import Any

import torch
from torch import Tensor, fx

from ..agents.compiler.backends import OPTIONS


def backend(graph: fx.GraphModule, tensors: list[Tensor]) -> Any:
    for node in graph.graph.find_nodes(op="placeholder"):  # so that a CUDA graph may write to them
        node.meta["tensor_dict"] = {"_dynamo_static_input_type": "unguarded"}
    torch.empty(30 << 20, dtype=torch.uint8)  # After this, glibc keeps the update's scratch memory.
    own = ["triton.cudagraphs", "deterministic"] if tensors[0].is_cuda else ["cpp_wrapper"]
    options = {**OPTIONS, **dict.fromkeys(own, True), "reorder_for_locality": False}
    return torch._inductor.compile(graph, [*tensors], options)


class Compiler:
    def __init__(self, learner: Any) -> None:
        self.learner, self.compiled = learner, None
        self.on_fallback: Any = lambda message, code_changed: warnings.warn(message, stacklevel=2)
        if learner.settings.compile:
            step = lambda learner: learner.step()  # noqa: E731
            step.__code__ = step.__code__.replace()  # so that each agent may recompile 8 times
            torch._dynamo.config.trace_autograd_ops = True
            self.compiled = torch.compile(step, backend=backend, fullgraph=True, dynamic=False)

    @torch.enable_grad()
    def draw_and_step(self) -> Any:
        self.learner.draw()
        if self.compiled and self.learner.settings.compile:
            try:
                return self.compiled(self.learner)
            except Exception as error:  # noqa: BLE001 - a fault of the update will recur uncompiled
                self.compiled, reason = None, f"{error!r:.200}".partition("\\n")[0]
                self.on_fallback(f"The update runs uncompiled: {reason}", "Recompile" in reason)
        return self.learner.step()
