"""Everything that decides a run, checked."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from ..agents import AGENTS
from ..agents.classifier import Classifier
from ..agents.core.settings import LearnerSettings, Role
from ..agents.method import Method
from ..agents.modern import MODERN_KEYS
from ..agents.nets.architecture import unused_settings
from ..agents.sac import SAC
from ..envs.registry import Factory
from ..envs.sequences import SequenceSettings
from ..errors import ZooError, unknown
from ..usercode import origins
from ..usercode.sources import Code
from .catalog import Recipe
from .checking import checked, defaults, keys, with_role
from .methods import built_in, combined, own_values, owner, routed
from .settings import ContinualSettings, RunSettings, TrainSettings


class Schema:
    """Which settings a run has, and whose they are."""

    def __init__(self, kind: "type[Config]", recipe: Recipe) -> None:
        self.unused = unused_settings(recipe.architecture) if recipe.architecture else set()
        self.run = keys(kind.Run)
        self.learner = [key for key in keys(recipe.learner.Settings) if key not in self.unused]
        # A method's field with the name of one of the learner's gives that another default.
        common, usual = defaults(kind.Learner.Settings), defaults(recipe.learner.Settings)
        self.shared: dict[str, Any] = {}
        self.routes: dict[str, list[str]] = {}
        for label, method in recipe.methods.items():
            for key, default in defaults(method.Settings).items():
                if key in common:  # The default of a user's learner comes first.
                    own = usual.get(key, common[key])
                    value = default if own == common[key] else own
                    if self.shared.setdefault(key, value) != value:
                        raise ZooError(f"The methods of {recipe.name} differ in the default {key}.")
            hidden = *common, *with_role([method.Settings], kind.foreign)
            self.routes[label] = [key for key in keys(method.Settings) if key not in hidden]
        theirs = {key for own in (self.learner, *self.routes.values()) for key in own}
        if clash := theirs & {*self.run, *kind.name_keys}:
            raise ZooError(f"The agent's setting {min(clash)} is also the runner's. Rename it.")
        of_methods = {key for own in self.routes.values() for key in own}
        if clash := of_methods & {*MODERN_KEYS} & {*self.learner}:
            raise ZooError(f"The method's setting {min(clash)} is also SAC's. Rename it.")
        self.taken = {*kind.name_keys, *self.run, *self.learner}
        usual = defaults(kind.Run) | usual | self.shared
        self.defaults = {key: value for key, value in usual.items() if key in self.taken}
        for label, names in self.routes.items():
            usual = defaults(recipe.methods[label].Settings)
            self.defaults |= {self.name(label, key): usual[key] for key in names}

    def name(self, label: str, key: str) -> str:
        """The key under which a run stores a method's setting."""
        return key if len(self.routes) == 1 and key not in self.taken else f"{label}.{key}"

    def has(self, key: str) -> bool:
        place = owner(key, self.routes, self.taken) or owner(f"{key}.", self.routes)
        if place and key not in self.taken:
            return place[1] in ("", *self.routes[place[0]])
        return key.partition(".")[0] in self.taken


@dataclass(frozen=True, kw_only=True)
class Config:
    name_keys: ClassVar[tuple[str, str]]  # what the agent and the task are called
    supervised: ClassVar[bool]
    foreign: ClassVar[Role]  # of the methods' settings that this kind of run lacks
    Run: ClassVar[type[RunSettings]]
    Learner: ClassVar[Any]

    recipe: Recipe
    schema: Schema
    task: str
    run: RunSettings
    learner: LearnerSettings
    methods: dict[str, Method.Settings]  # by label
    agent_codes: tuple[Code, ...] = ()  # one for each of the user's parts
    env_code: Code = field(default_factory=Code)

    @classmethod
    def of(cls, recipe: Recipe, task: str, *layers: Mapping[str, Any]) -> Self:
        """The classes' defaults, under these layers of values. Later layers win."""
        schema = Schema(cls, recipe)
        codes = tuple(piece.code for piece in recipe.pieces if piece.code)
        settings = cls.settings(recipe, schema, *layers)
        return cls(recipe=recipe, schema=schema, task=task, agent_codes=codes, **settings)

    @classmethod
    def settings(cls, recipe: Recipe, schema: Schema, *layers: Mapping[str, Any]) -> dict[str, Any]:
        pairs = [routed(layer, schema.routes, schema.taken) for layer in layers]
        theirs = {place: value for own, _ in pairs for place, value in own.items()}
        values = merged(*(others for _, others in pairs))
        for key in values.keys() - schema.taken:
            raise cls.no_such_setting(key, recipe, schema)
        fixed = {"precision": "float32"} if "precision" in schema.unused else {}
        run = checked(cls.Run, values)
        learner = checked(recipe.learner.Settings, schema.shared | values | fixed)
        shared = {key: getattr(learner, key) for key in schema.shared if hasattr(learner, key)}
        methods = {
            label: checked(kind.Settings, shared | own_values(label, theirs))
            for label, kind in recipe.methods.items()
        }
        if len(methods) > 1:
            told = getattr(run, "task_steps", None) and values.get("task_boundaries") != "hidden"
            made = (recipe.methods[x](s, x) for x, s in methods.items())
            combined(made, cls.supervised or bool(told))
        return {"run": run, "learner": learner, "methods": methods}

    @classmethod
    def no_such_setting(cls, key: str, recipe: Recipe, schema: Schema) -> ZooError:
        note = "`zoo config` lists all."
        kinds = {name: built_in(name)[1] for name in AGENTS if name != "sac"}
        if key in schema.unused:
            note = "Its architecture takes no such argument."
        elif key in schema.routes:
            note = f"That is a method. Name one of its settings, as {key}.SETTING."
        elif key == "actor_budget":
            note = "Leave it out: r3-auto's `budget` now serves both networks."
        elif key in kinds:
            note = f"To use that method, add +{key} to the name."
        elif not cls.supervised and (
            owners := [name for name, kind in kinds.items() if key in keys(kind.Settings)]
        ):
            note = f"It belongs to {', '.join(owners)}."
        names = [schema.name(label, key) for label, own in schema.routes.items() for key in own]
        return unknown(f"setting of {recipe.name} called", key, [*schema.taken, *names], note)

    @property
    def agent(self) -> str:
        return self.recipe.name

    @property
    def title(self) -> str:
        """What folders and reports call the task."""
        return getattr(self.run, "sequence", None) or self.task

    @property
    def names(self) -> dict[str, str]:
        return dict(zip(self.name_keys, (self.agent, self.task), strict=True))

    @functools.cached_property
    def agent_code(self) -> Code:
        return origins.joined(self.agent_codes)

    @property
    def codes(self) -> tuple[Code, ...]:
        return *self.agent_codes, self.env_code

    def flat(self) -> dict[str, Any]:
        """As config.yaml holds it."""
        schema = self.schema
        in_use = getattr(self.run, "task_steps", None) or self.title != self.task
        unused = [] if in_use else keys(SequenceSettings)
        values = self.names | {k: getattr(self.run, k) for k in schema.run if k not in unused}
        values |= {key: getattr(self.learner, key) for key in schema.learner}
        for label, own in schema.routes.items():
            values |= {schema.name(label, key): getattr(self.methods[label], key) for key in own}
        return values

    def changed(self, *layers: Mapping[str, Any], **changes: Any) -> Self:
        settings = self.settings(self.recipe, self.schema, self.flat(), *layers, changes)
        return dataclasses.replace(self, **settings)

    def build(self, *sizes: Any) -> Any:
        """The learner, with its methods."""
        recipe = self.recipe
        parts = {
            "methods": [recipe.methods[x](settings, x) for x, settings in self.methods.items()],
            "architecture": recipe.architecture,
        }
        options = {key: part for key, part in parts.items() if part}
        try:
            return recipe.learner(
                *sizes, self.learner, seed=self.run.seed, device=self.run.device, **options
            )
        except ValueError as error:
            raise ZooError(f"{self.agent} on {self.task}: {error}.") from error


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Config):
    name_keys, supervised, Run, Learner = ("agent", "env"), False, TrainSettings, SAC
    foreign: ClassVar[Role] = "supervised"

    run: TrainSettings
    learner: SAC.Settings
    factory: Factory | None = None


@dataclass(frozen=True, kw_only=True)
class ContinualConfig(Config):
    name_keys, supervised = ("method", "benchmark"), True
    Run, Learner = ContinualSettings, Classifier
    foreign: ClassVar[Role] = "rl"

    run: ContinualSettings
    learner: Classifier.Settings


def kind_of(values: Mapping[str, Any]) -> type[Config]:
    return ContinualConfig if "benchmark" in values else TrainConfig


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. `env_kwargs.g` sets one entry of a mapping."""
    values: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            outer, dot, inner = str(key).partition(".")
            below = values.get(outer)
            values[outer] = (
                merged(below if isinstance(below, dict) else {}, {inner: value}) if dot else value
            )
    return values
