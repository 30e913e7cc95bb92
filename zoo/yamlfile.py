"""Reads and writes settings as YAML 1.2, in which 3e-4 is a number."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter

from .errors import ZooError

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000


def parse(source: bytes | str, where: str) -> Any:
    try:
        # Count with aliases expanded, before anything is built from them.
        yaml = YAML(typ="safe", pure=True)
        root = yaml.compose(source)
        pending, count = [root], 0
        while pending:
            item = pending.pop()
            inner = getattr(item, "value", item)
            if isinstance(inner, list | tuple):
                pending += inner
                count += len(inner)
            if count > MAX_VALUES:
                raise ZooError(f"{where} expands to over {MAX_VALUES:,} values. Use fewer aliases.")
        return root and yaml.constructor.construct_document(root)
    except ReaderError as error:
        raise ZooError(f"{where} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f", line {mark.line + 1}" if mark else ""
        repeated = isinstance(error, DuplicateKeyError)
        remedy = "Give each key once." if repeated else "Write plain YAML: `key: value`."
        raise ZooError(f"{where}{line}: {problem}. {remedy}") from error


def read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ZooError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise ZooError(f"{path} is over 1 MB, too large for settings. Is it the right file?")
    data = parse(content, str(path))
    if not isinstance(data, dict | None):
        raise ZooError(f"{path} must hold lines of `key: value`, with a space after the colon.")
    return data or {}


class Representer(SafeRepresenter):
    def portable_float(self, number: float) -> Any:
        """Write 1.0e-08, because readers of YAML 1.1 take 1e-08 for a string."""
        node = self.represent_float(number)
        if "." not in node.value:
            node.value = node.value.replace("e", ".0e")
        return node


Representer.add_representer(float, Representer.portable_float)


def dump(data: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = Representer
    yaml.default_flow_style, yaml.width = False, 4096
    yaml.representer.sort_base_mapping_type_on_output = False
    try:
        yaml.dump(data, text)
    except YAMLError as error:
        raise ZooError(f"Settings must be numbers, text, lists or mappings: {error}") from error
    return text.getvalue()
