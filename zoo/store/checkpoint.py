"""Saves and loads checkpoints. Loading never runs code from the file."""

import contextlib
import copy
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import torch

from ..errors import ZooError, memory_explained
from .folder import replacing
from .migrations import agent_state

FORMAT = 2


def save(path: Path, state: dict[str, Any]) -> None:
    try:
        with replacing(path) as file:
            torch.save({"format": FORMAT, **state}, file)
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__ or error
        raise ZooError(
            f"Cannot save {path}: {cause}. The earlier checkpoint is whole. "
            "Free some space, then go on with `zoo resume`."
        ) from error


def check_keys(state: Any) -> None:
    """PyTorch would save an object that serves as a key, and then refuse to load the file."""
    for key in state if isinstance(state, dict) else ():
        for item in key if isinstance(key, tuple) else [key]:
            if type(item) not in (str, int, float, bool, type(None)) and not torch.is_tensor(item):
                raise TypeError(
                    f"a dictionary's keys must be text or numbers, not a {type(item).__name__}. "
                    "Use part.name, or a layer's place in network.layers"
                )
    if isinstance(state, dict | list | tuple):
        for value in state.values() if isinstance(state, dict) else state:
            check_keys(value)


def read(path: Path, file: BinaryIO) -> Any:
    """What the open `file` holds. PyTorch maps a file only by its name, and a run that is still
    training may give that name to a newer checkpoint at any moment."""
    with contextlib.suppress(Exception):  # If the file itself is at fault, it fails again below.
        state = torch.load(path, "cpu", weights_only=True, mmap=True)
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return state
    file.seek(0)
    return torch.load(file, "cpu", weights_only=True)


def load(path: Path, buffer: bool = True) -> dict[str, Any]:
    """The transitions are mapped from the file, so without `buffer` they are never read.

    Nothing else keeps the file mapped, which on Windows would forbid the next save.
    """
    if not path.is_file():
        raise ZooError(f"There is no checkpoint {path}.")
    try:
        with memory_explained(), path.open("rb") as file, zipfile.ZipFile(file) as archive:
            state = read(path, file)
            version = state["format"]
            if version not in range(1, FORMAT + 1):
                raise ZooError(
                    f"{path} has format {version}, and this version reads formats up to {FORMAT}. "
                    "Upgrade plasticity-zoo."
                )
            rows = state["agent"].pop("buffer", None)
            state = copy.deepcopy(state)
            if buffer and rows is not None:
                state["agent"]["buffer"] = rows
            skipped = rows["observation"].untyped_storage().nbytes() if rows and not buffer else 0
            for member in archive.infolist():  # PyTorch does not compare the checksums.
                if member.file_size != skipped:
                    with archive.open(member) as stream:
                        while stream.read(1 << 20):
                            pass
    except ZooError:
        raise
    except pickle.UnpicklingError as error:
        raise ZooError(
            f"{path} is damaged or holds more than tensors, and may hold code. It was not loaded. "
            "Get the checkpoint again from a source that you trust."
        ) from error
    except Exception as error:
        raise ZooError(
            f"{path} is cut off, damaged or not a checkpoint of this zoo "
            f"({type(error).__name__}: {error}). Copy it again from where it came."
        ) from error
    return dict(state)


def load_agent(agent: Any, state: dict[str, Any]) -> None:
    """Give an agent its part of a checkpoint."""
    try:
        agent.load_state_dict(agent_state(state, agent))
    except (RuntimeError, AttributeError, LookupError, TypeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ZooError(
            f"The checkpoint does not fit this agent's networks ({cause}). "
            "Use the agent and the settings that made it."
        ) from error
