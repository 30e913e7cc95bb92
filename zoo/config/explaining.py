"""The text of `zoo list NAME`: each setting with its default and its meaning."""

from collections.abc import Iterator
from typing import Any

from ..agents import ARCHITECTURES, METHOD_NAMES
from ..agents.core.settings import about
from . import catalog, yamlfile
from .config import ContinualConfig, Schema, TrainConfig
from .methods import loosely, split


def table(title: str, kind: Any, names: dict[str, str], schema: Schema) -> Iterator[str]:
    """`names` has the key under which a run stores each of the class's settings."""
    if names:
        yield f"\n{title}"
    for key, name in names.items():
        line = yamlfile.dump({name: schema.defaults[name]}).strip()
        yield f"  {line:34} {about(kind, key)['meaning']}".rstrip()


def explained_settings(name: str) -> str:
    only_supervised = {*METHOD_NAMES.values(), *ARCHITECTURES}
    supervised = any(loosely(piece) in only_supervised for piece in split(name))
    kind, recipe = ContinualConfig if supervised else TrainConfig, catalog.find(name, supervised)
    schema = Schema(kind, recipe)
    lines = [f"The settings of {recipe.name}, with their defaults before any packaged YAML."]
    for label, own in schema.routes.items():
        names = {key: schema.name(label, key) for key in own}
        lines += table(label, recipe.methods[label].Settings, names, schema)
    lines += table("The learner", recipe.learner.Settings, {k: k for k in schema.learner}, schema)
    lines += table("The run", kind.Run, {key: key for key in schema.run}, schema)
    return "\n".join(lines)
