"""Checks values against a class of settings, and reads what its fields say of themselves."""

import dataclasses
import functools
import operator
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import pydantic

from ..agents.core.settings import Role, about
from ..errors import ZooError
from .yamlfile import TRUTH

SIGNS = {">": "gt", ">=": "ge", "<": "lt", "<=": "le"}


def keys(kind: Any) -> list[str]:
    return [item.name for item in dataclasses.fields(kind) if item.init]


def defaults(kind: Any) -> dict[str, Any]:
    return {
        item.name: item.default_factory() if callable(item.default_factory) else item.default
        for item in dataclasses.fields(kind)
        if item.init
    }


def with_role(kinds: Iterable[Any], *roles: Role) -> list[str]:
    """The settings of these classes that have one of these roles."""
    return [key for kind in kinds for key in keys(kind) if {*roles} & {*about(kind, key)["roles"]}]


def plain(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def as_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    if isinstance(value, str) and "," in value:
        raise ValueError("Input should have no comma: write 0.0003, or 1_000_000")
    return float(value) if isinstance(value, str) and "e" in value and value[0].isdigit() else value


def constrained(hint: Any) -> Any:
    """A type hint for pydantic, with the bounds that the agents' aliases carry as text."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Union:
        return functools.reduce(operator.or_, map(constrained, arguments))
    if origin is tuple:
        return tuple[tuple(map(constrained, arguments))]  # type: ignore[misc]
    kind, *notes = arguments if origin is Annotated else [hint]
    if kind not in (int, float):
        return hint
    bounds = [str(note).partition(" ") for note in notes]
    limits: Any = {SIGNS[sign]: kind(limit) for sign, _, limit in bounds if sign in SIGNS}
    return Annotated[kind, pydantic.Field(**limits), pydantic.BeforeValidator(as_number)]


@functools.cache
def validators(kind: Any) -> dict[str, pydantic.TypeAdapter[Any]]:
    hints = typing.get_type_hints(kind, include_extras=True)
    config = pydantic.ConfigDict(allow_inf_nan=False)
    return {key: pydantic.TypeAdapter(constrained(hints[key]), config=config) for key in keys(kind)}


def validated(validator: pydantic.TypeAdapter[Any], value: Any) -> Any:
    """YAML reads `off` as false, also for a setting whose choices are "on" and "off"."""
    try:
        return validator.validate_python(value)
    except pydantic.ValidationError as error:
        choices = " ".join(str(e.get("ctx", {}).get("expected")) for e in error.errors())
        words = [word for word, truth in TRUTH.items() if truth is value and repr(word) in choices]
        if len(words) != 1:
            raise
        return words[0]


def checked[T](kind: type[T], values: Mapping[str, Any]) -> T:
    """An instance of a settings class, from those of `values` that belong to it."""
    accepted = {}
    for key, validator in validators(kind).items():  # type: ignore[arg-type]
        try:
            if key in values:
                accepted[key] = validated(validator, plain(values[key]))
        except pydantic.ValidationError as error:
            reasons = (e["msg"].removeprefix("Value error, ") for e in error.errors())
            wanted = ", or ".join(reason.removeprefix("Input should ") for reason in reasons)
            hint = " Set adalin=true, with `activation` as its base." * (values[key] == "adalin")
            if isinstance(values[key], bool) and "string" in wanted:
                hint = " A bare yes, no, on or off means true or false. Put text in quotes."
            message = f"{key} cannot be {values[key]!r}: it should {wanted}.{hint}"
            raise ZooError(message) from error
    try:
        return kind(**accepted)
    except (TypeError, ValueError) as error:
        raise ZooError(f"The settings do not fit together: {error}.") from error
