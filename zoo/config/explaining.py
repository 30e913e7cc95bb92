"""The texts of `zoo list NAME` and `zoo config`: each setting with its meaning."""

import functools
import textwrap
import typing
from collections.abc import Iterator
from typing import Any

from ..agents import ARCHITECTURES, METHOD_NAMES
from ..agents.core.settings import about
from . import catalog, yamlfile
from .assembly import train_config
from .config import Config, ContinualConfig, Schema, TrainConfig
from .listing import HYPERPARAMS, packaged_names
from .methods import loosely, split

hints = functools.cache(typing.get_type_hints)


def choices(hint: Any) -> list[Any]:
    if typing.get_origin(hint) is typing.Literal:
        return list(typing.get_args(hint))
    return [choice for part in typing.get_args(hint) for choice in choices(part)]


def meaning(kind: Any, key: str) -> str:
    hint, words = hints(kind)[key], str(about(kind, key)["meaning"])
    if typing.get_origin(hint) is typing.Literal:
        return f"{words} ({' | '.join(map(str, choices(hint)))})".strip()
    return words + "".join(f" (or {choice})" for choice in choices(hint))


def owners(kind: type[Config], recipe: catalog.Recipe) -> Iterator[tuple[str, dict[str, str]]]:
    """Each part's title, and the meanings of its settings by the keys that a run stores."""
    schema = Schema(kind, recipe)
    for label, own in schema.routes.items():
        settings = recipe.methods[label].Settings
        yield label, {schema.name(label, key): meaning(settings, key) for key in own}
    yield "The learner", {key: meaning(recipe.learner.Settings, key) for key in schema.learner}
    yield "The run", {key: meaning(kind.Run, key) for key in schema.run}


def tables(kind: type[Config], recipe: catalog.Recipe, values: dict[str, Any]) -> Iterator[str]:
    for title, meanings in owners(kind, recipe):
        if shown := [key for key in meanings if key in values]:
            yield f"\n{title}"
        for key in shown:
            yield textwrap.indent(line(key, values[key], meanings[key], ""), "  ")


def line(key: str, value: Any, words: str, mark: str) -> str:
    first, *others = yamlfile.dump({key: value}).splitlines()
    if others and not first.endswith(":"):  # A comment would land inside a text of several lines.
        words = ""
    noted = f"{first:34} {mark}{' '.join(words.split())}" if words else first
    return "\n".join([noted, *others])


def explained_settings(name: str) -> str:
    if (sequence := loosely(name)) in packaged_names("sequences"):
        return explained_sequence(sequence)
    only_supervised = {*METHOD_NAMES.values(), *ARCHITECTURES}
    supervised = any(loosely(piece) in only_supervised for piece in split(name))
    kind, recipe = ContinualConfig if supervised else TrainConfig, catalog.find(name, supervised)
    title = f"The settings of {recipe.name}, with their defaults before any packaged YAML."
    return "\n".join([title, *tables(kind, recipe, Schema(kind, recipe).defaults)])


def explained_sequence(name: str) -> str:
    config, file = train_config("sac", name), HYPERPARAMS / "sequences" / f"{name}.yaml"
    words = [x.removeprefix("# ") for x in file.read_text("utf-8").splitlines() if x[:1] == "#"]
    usual = config.schema.defaults
    own = {k: v for k, v in config.flat().items() if k.startswith("task_") or v != usual.get(k)}
    title = (
        f"{name}, on {config.task}. These are its tasks, and the other defaults that it changes."
    )
    return "\n".join([title, *words, *tables(TrainConfig, config.recipe, own)])


def commented(config: Config) -> str:
    """As a file for --config."""
    parts = owners(type(config), config.recipe)
    meanings = {key: words for _, own in parts for key, words in own.items()}
    lines = (line(k, v, meanings.get(k, ""), "# ") for k, v in config.flat().items())
    return "\n".join(lines) + "\n"
