"""Finds a module's layers in a traced pass, with their norms, activations, readers and roles."""

import fnmatch
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn

from ..adalin import AdaLin
from .operations import ACTIVATIONS, BEFORE_ACTIVATION, NORMS, POOLS, Affine
from .readers import Unknown, readers_of, unit_axis
from .tracing import Node
from .views import View

PLAIN_FORWARDS = nn.Linear.forward, nn.Conv1d.forward, nn.Conv2d.forward
MIXING_NORMS = "layer_norm", "rms_norm", "group_norm"
USUAL_ARGUMENTS = {
    "leaky_relu": ("negative_slope", 0.01),
    "elu": ("alpha", 1.0),
    "gelu": ("approximate", "none"),
}


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What a user states. A name stands for a module with all that is in it, and may have a `*`."""

    treat: Sequence[str] | None = None
    leave: Sequence[str] = ()
    heads: Sequence[str] | None = None
    features: Sequence[str] | None = None

    def check(self, names: Iterable[str]) -> None:
        names = list(names)
        for role, patterns in vars(self).items():
            if isinstance(patterns, str) or not all(isinstance(x, str) for x in patterns or ()):
                raise ValueError(f"{role} must be a list of names, as in named_modules()")
            for pattern in patterns or ():
                if not any(matches(name, [pattern]) for name in names):
                    known = ", ".join(dict.fromkeys(x.rpartition(".")[0] or x for x in names))
                    raise ValueError(f"{role} names {pattern!r}, but the model has only {known}")

    def spares(self, name: str) -> bool:
        """Of a parameter."""
        return matches(name, self.leave) or not (self.treat is None or matches(name, self.treat))


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, x + end) for x in patterns for end in ("", ".*"))


@dataclass
class Description:
    layers: list[View] = field(default_factory=list)  # in the order in which they ran
    others: dict[str, str] = field(default_factory=dict)  # all else with parameters, and why
    numbers: int = 0  # in all layers' outputs


def describe(
    model: nn.Module, nodes: list[Node], trained: set[Tensor], roles: Roles
) -> Description:
    names = {module: name for name, module in model.named_modules()}
    uses = Counter[Tensor](x for node in nodes if not node.place for x in node.weights)
    views = {
        node: View(names[module], module)
        for node in nodes
        if node.name in ("linear", "conv1d", "conv2d")
        and isinstance(module := (model, *node.within)[-1], Affine)
        and type(module).forward in PLAIN_FORWARDS
        and "weight" in dict(module.named_parameters(recurse=False))
        and uses[module.weight] == 1
    }
    find_heads(nodes, views, roles)
    chains = activation_chains(nodes, views)
    changeable = {node: view.affine for node, view in views.items() if view.weight in trained}
    ran = {module for node in nodes for module in node.within}
    idle = {
        name: x
        for x, name in names.items()
        if isinstance(x, Affine) and x not in ran and not any(uses[w] for w in x.parameters())
    }
    for node, view in views.items():
        chain = chains.get(node) or [node, *(x for x in node.users[:1] if x.name in NORMS)]
        view.hidden = node in chains
        view.mixed = any(link.name in MIXING_NORMS for link in chain)
        view.normalized = any(link.name in NORMS for link in chain)
        if view.weight not in trained:
            view.spared = "it is frozen, or not in the optimiser"
        elif roles.spares(f"{view.name}.weight"):
            view.spared = "as you asked"
        if view.hidden:
            name_activation(view, chain, names)
        try:
            find_norm(view, chain, uses)
            if not view.hidden:
                raise Unknown("an output layer" if view.is_head else "no activation of its own")
            if any(len(link.users) > 1 or link.returned for link in chain[:-1]):
                raise Unknown("its units are also read before the activation")
            check_readers_learn(chain[-1], views, changeable)
            view.read_by = readers_of(chain[-1], view.affine, nodes, changeable)
            check_no_other_head(view, views.values(), idle)
        except Unknown as reason:
            view.whole = str(reason)
    rank(nodes, views, roles)
    layers = list(views.values())
    numbers = sum(node.shape.numel() for node in views)
    return Description(layers, others(model, layers, uses), numbers)


def check_readers_learn(last: Node, views: dict[Node, View], changeable: Iterable[Node]) -> None:
    if frozen := [x for x in last.users if x in views and x not in changeable]:
        raise Unknown(f"{views[frozen[0]].name} reads its units, and is frozen")


def check_no_other_head(view: View, views: Iterable[View], idle: dict[str, Affine]) -> None:
    """A layer that did not run, and takes what a head takes, may be the head of another task."""
    inputs = {x.weight.shape[1:] for x in views if x.is_head and x.affine in view.read_by}
    for name, layer in idle.items():
        if layer.weight.shape[1:] in inputs:
            raise Unknown(f"{name} did not run in the traced pass, and may read its units")


def find_heads(nodes: list[Node], views: dict[Node, View], roles: Roles) -> None:
    """A head has no matrix of weights after it."""
    inner: set[Node] = set()
    for node in reversed(nodes):
        matrix = node.name not in NORMS and any(weight.ndim > 1 for weight in node.weights)
        if node in inner or (matrix and node.name not in ("add", "mul")):
            inner.update(node.sources.values())
    for node, view in views.items():
        view.is_head = node not in inner if roles.heads is None else matches(view.name, roles.heads)


def activation_chains(nodes: list[Node], views: dict[Node, View]) -> dict[Node, list[Node]]:
    """For each hidden layer, the nodes from it to its activation. Where several layers are summed,
    the activation is that of the deepest one."""
    depth: dict[Node, int] = {}
    open_chains: dict[Node, list[Node]] = {}
    chains: dict[Node, list[Node]] = {}
    for node in nodes:
        depth[node] = (node in views) + max(
            map(depth.__getitem__, node.sources.values()), default=0
        )
        waiting = [open_chains[x] for x in node.sources.values() if x in open_chains]
        waiting = [chain for chain in waiting if chain[0] not in chains]
        if node in views and not views[node].is_head:
            open_chains[node] = [node]
        elif waiting:
            chain = [*max(waiting, key=lambda chain: depth[chain[0]]), node]
            if node.name in ACTIVATIONS or node.name == "AdaLin":
                chains[chain[0]] = chain
            elif keeps_units(node, views[chain[0]]):
                open_chains[node] = chain
    return chains


def keeps_units(node: Node, view: View) -> bool:
    axis = unit_axis(view.affine)
    in_place = node.name in BEFORE_ACTIVATION and POOLS.get(node.name, 0) < -axis
    return in_place and node.shape[axis] == view.units


def name_activation(view: View, chain: list[Node], names: dict[nn.Module, str]) -> None:
    last = chain[-1]
    view.activation_name = last.name
    if isinstance(last.function, AdaLin):
        view.adalin = last.function
    elif last.name == "hardtanh" and last.argument(1, "min_val") == 0:
        view.activation_name = "relu6"
    elif last.name in USUAL_ARGUMENTS:
        key, usual = USUAL_ARGUMENTS[last.name]
        if (value := last.argument(1, key, usual)) != usual:
            view.activation_name += f"({key}={value})"
    around = [module for module in chain[0].within if module in last.within]
    view.scope = names[around[-1]] if around else ""


def find_norm(view: View, chain: list[Node], uses: Counter[Tensor]) -> None:
    for node in chain:
        module = node.within[-1] if node.within else None
        if node.name not in NORMS or not (node.weights or node.name == "batch_norm"):
            continue
        axis = 1 - len(node.shape)
        if node.name in ("layer_norm", "rms_norm"):
            axis = -node.weights[0].ndim
        alone = module and not view.norm and not any(module.children())
        if not alone or axis != unit_axis(view.affine) or any(uses[x] > 1 for x in node.weights):
            raise Unknown("its norm is shared, or has no parameters of its own for each unit")
        view.norm = module


def rank(nodes: list[Node], views: dict[Node, View], roles: Roles) -> None:
    after: dict[Node, int] = {}
    for node in reversed(nodes):
        counts = (after[user] + (user in views and views[user].hidden) for user in node.users)
        after[node] = max(counts, default=0)
    for node, view in views.items():
        view.hidden_after = after[node]
        if roles.features is not None and matches(view.name, roles.features):
            view.feature_rank = 0
        elif view.hidden and getattr(view.affine, "groups", 1) == 1:
            view.feature_rank = max(after[node], roles.features is not None)
    for role in ("heads", "features"):
        for pattern in getattr(roles, role) or ():
            if not any(matches(view.name, [pattern]) for view in views.values()):
                raise ValueError(f"{role} names {pattern!r}, which is no layer that runs just once")


def others(model: nn.Module, layers: list[View], uses: Counter[Tensor]) -> dict[str, str]:
    covered = {weight for view in layers for weight in view.parameters()}
    found: dict[str, str] = {}
    for name, module in model.named_modules():
        for key, weight in module.named_parameters(recurse=False):
            if weight in covered:
                continue
            reason = "not a Linear, Conv1d or Conv2d"
            if not uses[weight]:
                reason = "not used in the traced pass"
            elif isinstance(module, Affine) and uses[weight] > 1:
                reason = "its weights are used more than once in a pass"
            elif isinstance(module, Affine):
                reason = "its weights are used by other code than its plain `forward`"
            found.setdefault(name or key, reason)
    return found
