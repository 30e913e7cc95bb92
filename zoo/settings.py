"""The settings of a run, beside those of its agent, and the checking of both."""

import dataclasses
import functools
import hashlib
import json
import operator
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import pydantic

from .agents.bounds import Count, Natural, Positive
from .errors import ZooError
from .yamlfile import TRUTH

T = TypeVar("T")
SIGNS = {">": "gt", ">=": "ge", "<": "lt", "<=": "le"}
RECORDING_KEYS = "checkpoint_minutes", "log_every", "snapshot_every", "check_env"
# These change a run's results by rounding at most, so runs that differ in them are still seeds.
INCIDENTAL_KEYS = "device", "threads", "compile", *RECORDING_KEYS


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    seed: Annotated[int, ">= 0", "< 4294967296"] = 0
    device: str = "auto"
    threads: Literal["auto"] | Count = "auto"
    checkpoint_minutes: Positive = 5.0
    snapshot_every: Natural = 0  # steps, or tasks, between kept copies of the weights; 0 keeps none


@dataclass(frozen=True, kw_only=True)
class TrainSettings(RunSettings):
    steps: Count = 100_000
    warmup_steps: Natural = 10_000  # random actions, and no updates
    replay_ratio: Annotated[float, ">= 1e-6"] = 8.0  # updates for each step
    eval_every: Count = 5_000  # steps; the last step is evaluated too
    eval_episodes: Count = 10
    eval_max_steps: Count = 10_000  # ends an episode of an environment without a time limit
    log_every: Count = 250  # steps between TensorBoard points
    measured_interventions: Natural = 10  # how many get their returns before and after
    intervention_episodes: Count = 3
    action_bounds: tuple[float, float] | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    single_env: bool = False  # evaluate in the training instance, and make no other
    check_env: bool = True  # probe an environment of the user's, and replay all of it on resume

    def __post_init__(self) -> None:
        if self.action_bounds and self.action_bounds[0] >= self.action_bounds[1]:
            raise ValueError("action_bounds must be [low, high], with low below high")
        if odd := [key for key in self.env_kwargs if not key.isprintable()]:
            raise ValueError(f"the key {odd[0]!r} of env_kwargs holds an invisible character")


def digest(values: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:8]


def keys(kind: Any) -> list[str]:
    return [item.name for item in dataclasses.fields(kind) if item.init]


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


def checked(kind: type[T], values: Mapping[str, Any]) -> T:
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
