"""Saves and loads checkpoints. Loading never runs code from the file."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from .errors import ZooError
from .folder import replacing

FORMAT = 1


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


def load(path: Path, buffer: bool = True) -> dict[str, Any]:
    """The file is mapped into memory, so without `buffer` the transitions are never read."""
    if not path.is_file():
        raise ZooError(f"There is no checkpoint {path}.")
    try:
        # This name stays with the open file when a run that is still training replaces `path`.
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            state = torch.load(f"/dev/fd/{file.fileno()}", "cpu", weights_only=True, mmap=True)
            version = state["format"]
            if version != FORMAT:
                raise ZooError(
                    f"{path} has format {version}, and this version reads format {FORMAT}. "
                    "Upgrade plasticity-zoo."
                )
            unread = {} if buffer else state["agent"].pop("buffer", {})
            skipped = unread["observation"].untyped_storage().nbytes() if unread else 0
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
