"""The settings that every learner has. Each field carries its bounds, its meaning and its roles."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

Report = dict[str, float]  # figures for the logs

Count = Annotated[int, ">= 1"]
Natural = Annotated[int, ">= 0"]
Positive = Annotated[float, "> 0"]
NonNegative = Annotated[float, ">= 0"]
Share = Annotated[float, ">= 0", "<= 1"]
Decay = Annotated[float, ">= 0", "< 1"]

Role = Literal[
    "shape",  # decides the networks, so neither a resume nor a branch can change it
    "fixed",  # a resume cannot change it
    "tasks",  # decides a sequence's tasks, so neither a resume nor a branch can change it
    "rounding",  # changes results by rounding at most
    "recording",  # changes what is written down, and not what is learned
    "extent",  # says where a run ends, or where its data lie
    "rl",  # a method's setting that only `zoo train` has
    "supervised",  # a method's setting that only `zoo continual` has
]
Activation = Literal["relu", "leaky_relu", "tanh", "gelu", "silu", "elu", "crelu"]


def setting[T](default: T, meaning: str, *roles: Role) -> T:
    return field(default=default, metadata={"meaning": meaning, "roles": roles})


def about(kind: Any, key: str) -> dict[str, Any]:
    """A field's meaning and roles. A subclass that only changes the default inherits them."""
    fields = (vars(base).get("__dataclass_fields__", {}).get(key) for base in kind.__mro__)
    found = (dict(x.metadata) for x in fields if x and "roles" in x.metadata)
    return next(found, {"meaning": "", "roles": ()})


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    hidden_units: Count = setting(256, "units in each hidden layer", "shape")
    hidden_layers: Count = setting(2, "hidden layers in each network", "shape")
    activation: Activation = setting("relu", "of the hidden layers", "shape")
    layer_norm: bool = setting(False, "a layer norm before each activation", "shape")
    adalin: bool = setting(False, "AdaLin, with `activation` as its base", "shape")
    adalin_alpha: Literal["unit", "layer", "network", "fixed"] = setting(
        "unit", "what has an α of its own; `fixed` keeps each unit's first draw", "shape"
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting("auto", "of the large products")

    def __post_init__(self) -> None:
        if self.adalin and self.activation == "crelu":
            raise ValueError("adalin cannot have crelu as its base: choose another activation")
        if self.adalin_alpha != "unit" and not self.adalin:
            raise ValueError("adalin_alpha does nothing without adalin: set adalin to true")


@dataclass(frozen=True, kw_only=True)
class AdamSettings:
    learning_rate: Positive = setting(3e-4, "of every optimiser")
    adam_beta1: Decay = setting(0.9, "the decay of Adam's mean gradient")
    adam_beta2: Decay = setting(0.999, "the decay of Adam's mean squared gradient")
    adam_eps: Positive = setting(1.5e-4, "added to the denominator of Adam's step")
    weight_decay: NonNegative = setting(0.0, "decoupled, as in AdamW; on the networks only")


@dataclass(frozen=True, kw_only=True)
class LearnerSettings(AdamSettings, NetworkSettings):
    batch_size: Count = setting(256, "samples in each update")
    final_learning_rate: NonNegative | None = setting(None, "the end of a linear decay")
    decay_updates: Count | None = setting(None, "that decay's length; by default the whole run")
    compile: Literal["auto"] | bool = setting("auto", "whether to compile updates", "rounding")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.decay_updates and self.final_learning_rate is None:
            raise ValueError("decay_updates does nothing without final_learning_rate")
