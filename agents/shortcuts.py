"""Rewrites a traced update for a CPU, so that it gives the same values with less work.

Where the actor's gradient passes the critics, autograd goes back through both for every sample,
although only the smaller has a gradient, and on to all their inputs, although only the action's
is used. A graph without this pattern is left as it is.
"""

import contextlib
import operator
from typing import Any

import torch
from torch import fx

aten = torch.ops.aten
LARGE_PRODUCT = 2**24  # in multiplications; below this, choosing rows costs what it saves
# Each is linear in its first argument and treats every row alone, so a row of zeros stays one.
ROW_BY_ROW = (
    aten.mul.Tensor,
    aten.neg.default,
    aten.threshold_backward.default,
    aten.leaky_relu_backward.default,
    aten.tanh_backward.default,
    aten.gelu_backward.default,
    aten.silu_backward.default,
    aten.elu_backward.default,
)


class UnknownPatternError(Exception):
    pass


def shape(node: Any) -> Any:
    return node.meta["val"].shape


def sources(node: Any, *operations: Any) -> list[Any]:
    """`node`, its first argument, that one's and so on, which must come from these operations."""
    chain = []
    for operation in operations:
        if node.target != operation:
            raise UnknownPatternError
        chain.append(node)
        node = node.args[0]
    return chain


def writes(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def is_overwritten(node: Any) -> bool:
    """Whether an operation in place takes this tensor, or a view of it."""
    views = (u for u in node.users if getattr(u.target, "is_view", u.target is operator.getitem))
    return any(map(writes, node.users)) or any(map(is_overwritten, views))


def check_no_writes(first: Any, last: Any) -> None:
    """Work may move from `first` to `last` only if all that it reads is still the same there."""
    while first is not last:
        if writes(first):
            raise UnknownPatternError
        first = first.next


def live_rows(gradient: Any) -> Any:
    """For each critic, the samples with a gradient, and others to make the lists equally long."""
    order = (gradient == 0).int().argsort(stable=True)
    needed = (gradient.gather(1, order) != 0).any(0)
    # The compiler must know that the length is not 1, which would broadcast.
    places = (needed | (torch.ones_like(needed).cumsum(0) <= 2)).nonzero()[:, 0]
    gradient.tracer.create_proxy("call_function", torch._check, (places.size(0) >= 2,), {})
    return order[:, places]


class WayBack:
    """Repeats gradients of shape (critics, batch, units), on the live rows alone."""

    def __init__(self, tracer: Any) -> None:
        self.tracer = tracer
        self.start: Any = None  # the gradient of the critics' values, (critics, batch)
        self.rows: Any = None
        self.done: dict[fx.Node, Any] = {}

    def gradient(self, node: Any) -> Any:
        if node not in self.done:
            self.done[node] = self.repeat(node)
        return self.done[node]

    def repeat(self, node: Any) -> Any:
        if node.target == aten.bmm.default:
            return self.gradient(node.args[0]).bmm(fx.Proxy(node.args[1], self.tracer))
        if node.target == aten.add.Tensor:
            return aten.add.Tensor(*map(self.gradient, node.args), **node.kwargs)
        if node.target == aten.expand.default:
            return self.gradient(node.args[0]).expand(-1, -1, shape(node)[-1])
        if node.target in ROW_BY_ROW:
            first = self.gradient(node.args[0])
            return node.target(first, *map(self.kept, node.args[1:]), **node.kwargs)
        _, start = sources(node, aten.unsqueeze.default, aten.stack.default)
        if self.start is None and len(shape(start)) == 2 and shape(node) == (*shape(start), 1):
            self.start, self.rows = start, live_rows(fx.Proxy(start, self.tracer))
        if start is not self.start:
            raise UnknownPatternError
        return self.kept(node)

    def kept(self, value: Any) -> Any:
        """The live rows of what the graph has already."""
        if not isinstance(value, fx.Node):
            return value
        if len(shape(value)) != 3 or shape(value)[0] != shape(self.start)[0]:
            raise UnknownPatternError
        whole: Any = fx.Proxy(value, self.tracer)
        return whole if shape(value)[1] == 1 else whole.take_along_dim(self.rows[..., None], 1)


def action_gradient(cut: Any, tracer: Any) -> Any:
    """The columns `cut` of Σ over the critics of gradient @ first layer's weights."""
    way = aten.slice.Tensor, aten.view.default, aten.sum.dim_IntList, aten.bmm.default
    _, flat, total, product = sources(cut, *way)
    if cut.args[1] != 1 or total.args[1] != [0] or shape(flat) != shape(product)[1:]:
        raise UnknownPatternError
    if is_overwritten(total):
        raise UnknownPatternError
    check_no_writes(product, cut)
    gradient: Any
    weights: Any
    gradient, weights = (fx.Proxy(node, tracer) for node in product.args)
    columns = weights[:, :, slice(*cut.args[2:])].mT  # A narrow result is fastest transposed.
    critics, batch, units = shape(product.args[0])
    if batch > 1 and batch * units**2 >= LARGE_PRODUCT:
        with contextlib.suppress(UnknownPatternError):
            way_back = WayBack(tracer)
            found = columns.bmm(way_back.gradient(product.args[0]).mT)
            check_no_writes(way_back.start, cut)
            whole = found.new_zeros(critics, shape(cut)[1], batch)
            return whole.scatter(2, way_back.rows[:, None].expand_as(found), found).sum(0).mT
    return columns.bmm(gradient.mT).sum(0).mT


def shorten(module: fx.GraphModule) -> None:
    """Change a graph from `make_fx` in place. What is then unused stays in it."""
    graph, tracer = module.graph, fx.proxy.GraphAppendingTracer(module.graph)
    for view in graph.find_nodes(op="call_function", target=aten.view.default):
        if shape(view) == shape(view.args[0]):
            view.replace_all_uses_with(view.args[0])
    for cut in graph.find_nodes(op="call_function", target=aten.slice.Tensor):
        if cut.users:
            with graph.inserting_before(cut), contextlib.suppress(UnknownPatternError):
                shorter = action_gradient(cut, tracer).node
                shorter.meta["val"] = cut.meta["val"]
                cut.replace_all_uses_with(shorter)
    module.recompile()
