"""Notices what a user's agent held that its checkpoint does not bring back."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from ..store.checkpoint import FORMAT
from ..store.migrations import agent_state

HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
# Another device or edited settings change these, and a resume says that by itself.
NOT_COMPARED = "buffer", "generator", "changed settings"


def outline(agent: Any) -> dict[str, str]:
    """In words, what no `state_dict` has: the networks' hooks and functions, and some numbers."""
    found = {}
    for part in agent.parts:
        for name, module in part.network.named_modules(prefix=part.name):
            hooks = sum(len(getattr(module, kind)) for kind in HOOKS)
            hooks += sum(len(w._backward_hooks or ()) for w in module.parameters(recurse=False))
            functions = [
                f"{key}={getattr(value, '__name__', type(value).__name__)}"
                for key, value in vars(module).items()
                if callable(value) and not isinstance(value, nn.Module)
            ]
            found[name] = " ".join([type(module).__name__, *functions, f"with {hooks} hooks"])
    for holder in (agent, *getattr(agent, "methods", ())):
        for key, tensor in vars(getattr(holder, "tensor_settings", SimpleNamespace())).items():
            if float(tensor) != getattr(holder.settings, key):
                found[f"tensor_settings.{key}"] = str(float(tensor))
    return found


def unequal(saved: Any, restored: Any, name: str) -> Iterator[str]:
    if isinstance(saved, dict) and isinstance(restored, dict):
        for key in saved:
            if torch.is_tensor(key):
                yield f"{name}, whose keys are tensors"
            elif key not in NOT_COMPARED:
                yield from unequal(saved[key], restored.get(key), f"{name}.{key}")
    elif isinstance(saved, list | tuple) and isinstance(restored, list | tuple):
        for index, pair in enumerate(zip(saved, restored, strict=False)):
            yield from unequal(*pair, f"{name}[{index}]")
    elif torch.is_tensor(saved) and torch.is_tensor(restored):
        same_kind = (saved.shape, saved.dtype) == (restored.shape, restored.dtype)
        if not (same_kind and torch.allclose(saved, restored.cpu(), 0, 0, equal_nan=True)):
            yield name
    elif repr(saved) != repr(restored):
        yield name


def lost(agent: Any, state: dict[str, Any]) -> list[str]:
    """How an agent that has just loaded a checkpoint differs from the one that saved it."""
    now = outline(agent)
    names = [
        f"{name} (it was {text})"
        for name, text in state.get("outline", {}).items()
        if now.get(name) != text and state["format"] == FORMAT  # The layers' names may differ.
    ]
    return names + list(
        dict.fromkeys(unequal(agent_state(state, agent), agent.state_dict(), "self"))
    )
