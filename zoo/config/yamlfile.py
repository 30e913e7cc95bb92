"""Reads and writes settings as YAML in which 3e-4 is a number, and no and off are false."""

import contextlib
import copy
import functools
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode
from ruamel.yaml.reader import Reader, ReaderError
from ruamel.yaml.representer import SafeRepresenter

from ..errors import ZooError
from ..store.folder import CHECKPOINT, CONFIG, PROVENANCE

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
TEXT, BOOLEAN = "tag:yaml.org,2002:str", "tag:yaml.org,2002:bool"
SEED = re.compile(rb"^seed: ([1-9]\d*|0)$", re.MULTILINE)
ODD_SPACE = re.compile(r"[^\S \t\r\n]")
# A joiner between two characters outside ASCII belongs to the spelling of a word or an emoji.
LETTER = re.compile(r"(?<![\0-\x7f])[\u200c\u200d](?=[^\0-\x7f])|([^\0-\x7f])")


def parse(source: bytes | str, where: str, typed: bool = False) -> Any:
    """`typed` says that a person wrote `source`, even if it looks like a run's stored settings."""
    try:
        text = Reader(source).prefix(len(source) + 1).removesuffix("\0")
        literal = not typed and is_stored_literally(text)
        if not literal:  # Text from web pages and word processors brings invisible characters.
            text = LETTER.sub(without_format_marks, text)
        yaml = YAML(typ="safe", pure=True)
        root = yaml.compose(text if literal else ODD_SPACE.sub(" ", text))
        found = list(scalars(root, where))
        for node, is_key in [] if literal else found:
            written = text[node.start_mark.index : node.end_mark.index]
            if space := ODD_SPACE.search(written):
                code = f"{ord(space[0]):04X}"
                raise ZooError(
                    f"{where}, line {node.start_mark.line + 1}: {node.value!r} holds a "
                    f"non-breaking or other special space (U+{code}). Type it again, or write "
                    f"\\u{code} inside double quotes if you mean it."
                )
            bare = not node.style and "!" not in written
            if bare and not is_key and node.value.lower() in TRUTH:
                node.tag = BOOLEAN
        return root and yaml.constructor.construct_document(root)
    except ReaderError as error:
        raise ZooError(f"{where} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f", line {mark.line + 1}" if mark else ""
        repeated = isinstance(error, DuplicateKeyError)
        remedy = "Give each key once." if repeated else "Write plain YAML: `key: value`."
        raise ZooError(f"{where}{line}: {problem}. {remedy}") from error


def without_format_marks(letter: re.Match[str]) -> str:
    return "" if letter[1] and unicodedata.category(letter[1]) == "Cf" else letter[0]


def is_stored_literally(text: str) -> bool:
    """Runs stored without the setting `check_env` were trained with a bare `no` as text."""
    keys = re.findall(r"^\w+(?=:)", text, re.MULTILINE)
    return "checkpoint_minutes" in keys and "check_env" not in keys


def scalars(root: Any, where: str) -> Iterator[tuple[Any, bool]]:
    """Each scalar, and whether it is a key. Aliases are counted before anything is built."""
    pending, count = [(root, False)] if root else [], 0
    while pending:
        node, is_key = pending.pop()
        if isinstance(node, ScalarNode):
            yield node, is_key
        elif isinstance(node, MappingNode):
            pending += [item for key, value in node.value for item in ((key, True), (value, False))]
        else:
            pending += [(item, False) for item in node.value]
        if (count := count + 1) + len(pending) > MAX_VALUES:
            raise ZooError(f"{where} expands to over {MAX_VALUES:,} values. Use fewer aliases.")


def read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ZooError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise ZooError(f"{path} is over 1 MB, too large for settings. Is it the right file?")
    marks = CHECKPOINT, PROVENANCE
    in_a_run = path.name == CONFIG and any(path.with_name(n).exists() for n in marks)
    data = stored(content, str(path)) if in_a_run else parse(content, str(path), typed=True)
    if not isinstance(data, dict | None):
        raise ZooError(f"{path} must hold lines of `key: value`, with a space after the colon.")
    return data or {}


def stored(content: bytes, where: str) -> Any:
    """A run's settings. Parsing is slow, so the seeds of one experiment share the work."""
    if seed := SEED.search(content):
        with contextlib.suppress(ZooError, TypeError):  # Below, the message names the file.
            return copy.deepcopy(parsed_once(SEED.sub(b"seed: 0", content))) | {
                "seed": int(seed[1])
            }
    return parse(content, where)


@functools.lru_cache(1024)
def parsed_once(content: bytes) -> Any:
    return parse(content, "")


class Representer(SafeRepresenter):
    def portable_float(self, number: float) -> Any:
        """Write 1.0e-08, because readers of YAML 1.1 take 1e-08 for a string."""
        node = self.represent_float(number)
        if "." not in node.value:
            node.value = node.value.replace("e", ".0e")
        return node

    def unmistakable_text(self, text: str) -> Any:
        """Quote what would be read as true or false, and escape what would be tidied away."""
        if not text.isprintable():
            return self.represent_scalar(TEXT, text, style='"')
        return self.represent_scalar(TEXT, text, style="'" if text.lower() in TRUTH else None)


Representer.add_representer(str, Representer.unmistakable_text)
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
    return "".join(map(visible, text.getvalue()))


def visible(letter: str) -> str:
    """Only double-quoted text holds the others, and there an escape stands for them."""
    return letter if letter.isprintable() or letter == "\n" else f"\\U{ord(letter):08X}"
