"""Ties a result to the user's code that made it. Sweeps, resumes and reports all go by this."""

import hashlib
from collections.abc import Mapping
from typing import Any

from ..config import yamlfile
from ..config.checking import with_role
from ..config.config import Config
from ..config.defaults import with_defaults
from ..config.settings import INCIDENTAL_KEYS, KINDS, digest
from .data_files import DataFiles
from .module_state import SharedState, overrides
from .origins import numbered
from .sources import AGENT_FILE, Source

CODE = "agent_code", "env_code"
PARTS = *CODE, "env_arguments", "overrides", "data_files"
RAW_HASH = "agent_file_sha256"
# Results do not depend on these. The agent and the data count by their content.
HARMLESS_KEYS = (*with_role(KINDS, "recording", "extent"), "agent", "method")


def record(config: Config) -> dict[str, Any]:
    """A digest for each of the user's files and classes, and the arguments from a factory."""
    file = config.agent_code.sources.get(AGENT_FILE)
    return {
        RAW_HASH: hashlib.sha256(file.text).hexdigest() if file else None,
        "agent_code": config.agent_code.digests,
        "env_code": config.env_code.digests,
        "env_arguments": config.env_code.arguments,
    }


def labels(made: Mapping[str, Any]) -> dict[str, Any]:
    """A `record` as a few short values, which are equal where the code is. None for built-ins."""
    found = {f"env.{name}": value for name, value in made.get("env_arguments", {}).items()}
    found |= made.get("overrides", {})
    if made.get("env_code"):
        found["env_code"] = digest(made["env_code"])
    if made.get("agent_code"):
        found["file"] = digest(made["agent_code"])
    elif made.get(RAW_HASH):
        found["file"] = made[RAW_HASH][:8]
    return found


def edited(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The files and classes that differ. An older checkpoint knows only its agent's file."""
    if "agent_code" not in before:
        return [AGENT_FILE] if before[RAW_HASH] != now[RAW_HASH] else []
    pairs = (item for part in CODE for item in before[part].items() ^ now[part].items())
    return sorted({name for name, _ in pairs})


def is_same_agent_file(state: Mapping[str, Any], file: Source, index: int) -> bool:
    """Whether a checkpoint was made by this file, comments aside."""
    same_meaning = state.get("agent_code", {}).get(numbered(AGENT_FILE, index)) == file.digest
    return bool(same_meaning or state[RAW_HASH] == hashlib.sha256(file.text).hexdigest())


def settings_in(text: str) -> dict[str, Any]:
    """A checkpoint's settings."""
    return with_defaults(yamlfile.parse(text, "the checkpoint"))


def other_results(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier values of the settings whose change is more than a matter of rounding."""
    ignored = {*HARMLESS_KEYS, *INCIDENTAL_KEYS}
    if before["device"] != now["device"]:
        ignored.add("precision")
    return {k: v for k, v in before.items() if k not in ignored and v != now.get(k)}


def provenance_labels(provenance: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """All that tells a run with these settings from another: its code, and how it began."""
    found, phases = labels(provenance), []
    for phase in provenance.get("earlier", []):
        other = other_results(settings_in(phase["config"]), values)
        other |= {key: value for key, value in labels(phase).items() if value != found.get(key)}
        files = provenance.get("data_files", {})
        other |= {k: v for k, v in phase.get("data_files", {}).items() if v != files.get(k)}
        named = (f"{key}={value}" for key, value in other.items())
        phases.append(" ".join([*named, f"until {phase['until']}"]))
    return found | ({"resumed_from": "; ".join(phases)} if phases else {})


class Identity:
    """Made with a run's job, before its agent and its environments are."""

    def __init__(self, config: Config) -> None:
        self.record = record(config) | {"overrides": overrides(*config.codes)}
        self.files = {k: v for k, v in config.agent_code.sources.items() if AGENT_FILE in k}
        self.shared = SharedState([piece.kind for piece in config.recipe.users], config.agent_code)
        self.data = DataFiles(
            config.agent_code, config.env_code, config.flat().get("env_kwargs", {})
        )
        # What made the run up to each resume that changed its code or its settings
        self.earlier: list[dict[str, Any]] = []

    def origin(self) -> dict[str, Any]:
        """The entries of provenance.json."""
        return {**self.record, "data_files": self.data.digests(), "earlier": self.earlier}

    def state(self) -> dict[str, Any]:
        """The entries of a checkpoint."""
        return {**self.origin(), "shared_state": self.shared.changed()}

    def differences(self, before: Mapping[str, Any]) -> list[str]:
        """How this code differs from a checkpoint's, in words."""
        names = {name: f"{AGENT_FILE} {file.path.name}" for name, file in self.files.items()}
        found = [f"{names.get(name, name)} has changed" for name in edited(before, self.record)]
        found += [f"{name} has changed" for name in self.data.edited(before.get("data_files", {}))]
        for part, owner in ("env_arguments", "the environment's "), ("overrides", ""):
            old, new = before.get(part, self.record[part]), self.record[part]
            for key in (key for key in old | new if old.get(key) != new.get(key)):
                was, now = (values.get(key, "not set") for values in (old, new))
                found.append(f"{owner}{key} was {was} and is {now}")
        return found

    def follow(self, state: Mapping[str, Any], config: Config) -> None:
        """Go on from a checkpoint, which other code or other settings may have made."""
        self.earlier = list(state.get("earlier", []))
        until = state["agent"]["updates"] if config.supervised else state["step"]
        if until > (self.earlier[-1]["until"] if self.earlier else 0):
            made = {key: state[key] for key in (RAW_HASH, *PARTS) if key in state}
            self.earlier.append({"until": until, "config": state["config"], **made})
        if self.earlier:
            last, settings = self.earlier[-1], yamlfile.dump(config.flat())
            other = other_results(*(settings_in(text) for text in (last["config"], settings)))
            if not other and not self.differences(last):
                self.earlier.pop()
