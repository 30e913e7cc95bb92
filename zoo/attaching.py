"""`zoo.attach`: the methods on any model, in the user's own training loop."""

import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn

from .agents.attached import Attached
from .agents.core.recent import Listener, pass_on
from .agents.core.settings import LearnerSettings, NetworkSettings
from .agents.injection import InjectionBoth
from .agents.method import Method, Periodic
from .agents.nets.description import Roles
from .agents.nets.following import Followed
from .agents.r3_auto import R3Auto
from .agents.regrama import ReGraMa
from .config import upgrades
from .config.checking import checked
from .config.methods import FILE, built_in, combined, configured, loosely, split
from .config.user_files import class_in
from .errors import ZooError

Choice = str | Path | type[Method] | Method
Optimizer = torch.optim.Optimizer
PATIENCE = 10  # steps of the optimiser, after which a missing call is an error
# These speak of a learner's own networks.
FOREIGN = {*vars(LearnerSettings()), "networks", "reset_targets"}


def attach(
    model: nn.Module,
    optimizer: Optimizer | Sequence[Optimizer],
    methods: Choice | Sequence[Choice],
    *,
    forward: str = "forward",
    automatic: bool = False,
    loss: Callable[[], Tensor] | None = None,
    treat: Sequence[str] | None = None,
    leave: Sequence[str] = (),
    heads: Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    seed: int = 0,
    quiet: bool = False,
    **settings: Any,
) -> Attached:
    """Attach methods, such as "redo+l2-init", with their `settings`.

    `forward` names the model's method that training calls. With `automatic`, each step of the
    optimiser adds the penalty and calls `step`. `loss` gives the loss on the latest batch.
    `treat`, `leave`, `heads` and `features` are lists of names, as in `model.named_modules()`.
    """
    optimizers = [*optimizer] if isinstance(optimizer, Sequence) else [optimizer]
    check(model, optimizers, forward)
    roles = Roles(treat=treat, leave=leave, heads=heads, features=features)
    try:
        roles.check(name for name, _ in model.named_parameters(remove_duplicate=False))
    except ValueError as error:
        raise ZooError(f"{error}.") from error

    alpha = {key: settings.pop(key) for key in ["adalin_alpha"] if key in settings}
    chosen = combined(methods_of(methods, settings))
    swaps = any(getattr(method.settings, "adalin", False) for method in chosen)
    adalin = checked(NetworkSettings, {"adalin": swaps, **alpha})
    if loss is None and (judges := [x.name for x in chosen if isinstance(x, R3Auto | ReGraMa)]):
        raise ZooError(
            f"{judges[0]} judges by the loss. Give one, as loss=lambda: criterion(model(x), y)."
        )

    looks = [x.name for x in chosen if x.watches or "reset_batch_size" in vars(x.settings)]
    several = distributed.is_initialized() and distributed.get_world_size() > 1
    if several and looks:
        raise ZooError(f"{looks[0]} acts on a process's own inputs, so replicas would drift apart.")
    if several and (swaps or any(isinstance(x, InjectionBoth) for x in chosen)):
        raise ZooError("adalin and injection add parameters, which replicas would not share.")

    attached = Attached(
        model,
        optimizers,
        chosen,
        forward=forward,
        loss=loss,
        roles=roles,
        adalin=adalin if swaps else None,
        seed=seed,
        quiet=quiet,
    )
    if automatic:
        step_with(optimizers, attached)
    else:
        given = methods if isinstance(methods, list | tuple) else [methods]
        timed = "period" in map(key_of, flat_keys(settings)) or any(map(has_own_period, given))
        expect_calls(optimizers[0], attached, timed or attached.each_step)
    return attached


def check(model: nn.Module, optimizers: list[Optimizer], forward: str) -> None:
    if not isinstance(model, nn.Module) or not all(isinstance(x, Optimizer) for x in optimizers):
        raise ZooError("Give zoo.attach an nn.Module, its torch.optim optimiser and the methods.")
    held = {x for o in optimizers for group in o.param_groups for x in group["params"]}
    if not any(weight.requires_grad and weight in held for weight in model.parameters()):
        raise ZooError(
            "The optimiser trains none of this model's parameters. Give the model's own."
        )
    if isinstance(model, torch.jit.ScriptModule | nn.DataParallel) or "_orig_mod" in model._modules:
        raise ZooError(f"A {type(model).__name__} hides its model. Attach to the plain nn.Module.")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise ZooError("The model's lazy layers have no weights yet. Run it once, and then attach.")
    method = getattr(model, forward, None)
    if not callable(method) or getattr(method, "__func__", None) is nn.Module.forward:
        raise ZooError(
            f"{type(model).__name__} has no method {forward}. Name the one that training calls, "
            'as in forward="evaluate_actions".'
        )
    heard = method.method if isinstance(method, Followed) else method
    if isinstance(heard, Listener) and heard.hear is not pass_on:
        raise ZooError('This model has methods already. Attach all at once, as "redo+l2-init".')


def has_own_period(choice: object) -> bool:
    return isinstance(choice, Periodic) and choice.settings.period != choice.Settings.period


def flat_keys(settings: dict[str, Any]) -> list[str]:
    return [x for k, v in settings.items() for x in (v if isinstance(v, dict) else [k])]


def key_of(name: str) -> str:
    return name.rpartition(".")[2]


def methods_of(choices: Choice | Sequence[Choice], settings: dict[str, Any]) -> list[Method]:
    """In the given order. An object keeps its own settings."""
    words: list[Any] = []
    for choice in choices if isinstance(choices, list | tuple) else [choices]:
        words += split(str(choice)) if isinstance(choice, str | Path) else [choice]
    named = [word if isinstance(word, Method) else labelled(word) for word in words]
    classes = [item for item in named if not isinstance(item, Method)]
    if not named or len(dict(classes)) < len(classes):
        raise ZooError('Name at least one method, and each only once, as in "redo+l2-init".')
    if foreign := FOREIGN & set(map(key_of, flat_keys(settings))):
        raise ZooError(f"{foreign.pop()} is for the zoo's own learners, and does nothing here.")
    if settings and not classes:
        raise ZooError("A method that is given as an object has its settings already.")
    made = iter(configured(dict(classes), settings))
    return [item if isinstance(item, Method) else next(made) for item in named]


def labelled(choice: Any) -> tuple[str, type[Method]]:
    if not isinstance(choice, str):
        label, kind = getattr(choice, "__name__", repr(choice)), choice
    elif FILE.fullmatch(choice):
        path, wanted = (choice, "") if choice.endswith(".py") else choice.rsplit(":", 1)
        if not (file := Path(path).expanduser()).is_file():
            raise ZooError(f"There is no file {file}.")
        label, kind = wanted or file.stem, class_in(runpy.run_path(str(file)), file, wanted)
    else:
        label, kind = loosely(choice), built_in(choice)[1]
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise ZooError(f"{label} is not a method. `zoo list` shows them.")
    upgrades.check(kind, supervised=False)
    return label, kind


def step_with(optimizers: list[Optimizer], attached: Attached) -> None:
    """For a loop that is not the user's own. The optimisers must step in their given order."""

    def before(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if any(map(callable, (*args[1:], *kwargs.values()))):
            raise ZooError("A closure would erase the penalty's gradient. Add penalty() in it.")
        with torch.enable_grad():
            penalty = attached.methods.penalized(attached.part, torch.zeros(()))
            # A fused optimiser divides the gradients by a GradScaler's factor itself.
            scale = getattr(optimizer, "grad_scale", None)
            if penalty.requires_grad:
                (penalty if scale is None else penalty * scale).backward()

    def after(*_: Any) -> None:
        attached.advance()

    attached.automatic = True
    if attached.penalizes:
        attached.hooks.append(optimizers[0].register_step_pre_hook(before))
    attached.hooks.append(optimizers[-1].register_step_post_hook(after))


def expect_calls(optimizer: Optimizer, attached: Attached, needs_step: bool) -> None:
    """Complain if training goes on and the methods have no part in it."""
    count = 0

    def after(*_: Any) -> None:
        nonlocal count
        count += 1
        if count != PATIENCE:
            return
        attached.part  # noqa: B018 - It raises if no inputs have been seen.
        if attached.penalizes and not attached.penalty_used:
            raise ZooError(
                "Add methods.penalty() to the loss before backward(), or it does nothing."
            )
        if needs_step and not attached.stepped:
            raise ZooError("Call methods.step() after optimizer.step(), or give automatic=True.")

    attached.hooks.append(optimizer.register_step_post_hook(after))
