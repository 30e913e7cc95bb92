"""Records the tensor operations of a call as one graph, and leaves every tensor as it was."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .guards import storage
from .reads import Untraceable

aten = torch.ops.aten
ARITHMETIC = aten.add, aten.add_, aten.sub, aten.sub_, aten.mul, aten.mul_, aten.rsub, aten.ge
PRODUCTS = aten.mm.default, aten.bmm.default, aten.addmm.default


def check_operation(op: Any, args: Any) -> None:
    """A graph repeats operations. It cannot repeat what Python does with their results."""
    if torch.Tag.nondeterministic_seeded in op.tags:
        raise Untraceable("it draws random numbers, which belong in `draw`")
    if torch.Tag.data_dependent_output in op.tags:
        raise Untraceable("it turns a tensor into a Python number, as .item() and `if` do")
    masks = op is not aten.index.Tensor or any(
        index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1]
    )
    if torch.Tag.dynamic_output_shape in op.tags and masks:
        raise Untraceable(f"the shape of what {op} gives depends on the data")
    if op is aten.lift_fresh.default and args[0].ndim:  # Tensors in the list are read unseen.
        raise Untraceable("it makes a tensor or an index from a list, which belongs in `setup`")


class UndoLog(TorchDispatchMode):
    """Keeps what the operations inside it overwrite, and refuses what a graph cannot repeat."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        self.overwritten: list[tuple[Tensor, Tensor]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        check_operation(op, args)
        names = (argument.name for argument in op._schema.arguments)
        given = dict(zip(names, args, strict=False), **(kwargs or {}))
        for argument in op._schema.arguments:
            declared = argument.alias_info and argument.alias_info.is_write
            if declared or argument.name.startswith("running_"):  # Batch norm does not declare.
                tensors = filter(torch.is_tensor, tree_leaves(given.get(argument.name)))
                self.overwritten += [(tensor.data, tensor.clone()) for tensor in tensors]
        return op(*args, **(kwargs or {}))

    @torch.no_grad()
    def undo(self) -> None:
        for tensor, before in reversed(self.overwritten):
            tensor.copy_(before)

    def wrote(self, tensors: list[Tensor]) -> list[bool]:
        places = {storage(tensor) for tensor, _ in self.overwritten}
        return [storage(tensor) in places for tensor in tensors]


@contextlib.contextmanager
def undone() -> Iterator[UndoLog]:
    """Tracing and warming up make real updates. This takes back what its log has seen."""
    log = UndoLog()
    try:
        yield log
        log.undo()
    except BaseException:  # This covers a signal in the middle of undoing, too.
        log.undo()
        raise


def trace(function: Callable[[], None], log: UndoLog) -> tuple[fx.GraphModule, list[Tensor]]:
    """Record one call of `function`, backward passes included.

    Every tensor that it touches becomes an argument of the graph, and is returned with it.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    def call() -> None:
        with log, torch.enable_grad():
            function()

    traced = make_fx(call)()
    graph = traced.graph
    arguments: dict[object, tuple[fx.Node, Tensor]] = {}
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(traced, node.target).detach()
        place = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if place not in arguments:
            arguments[place] = new_argument(graph, f"x{len(arguments)}"), tensor
        arguments[place][0].meta.update(node.meta)
        node.replace_all_uses_with(arguments[place][0])
        graph.erase_node(node)
    return fx.GraphModule({}, graph), [tensor for _, tensor in arguments.values()]


def new_argument(graph: fx.Graph, name: str) -> fx.Node:
    with graph.inserting_before(next(n for n in graph.nodes if n.op != "placeholder")):
        return graph.placeholder(name)


def lift_numbers(module: fx.GraphModule, device: torch.device) -> Tensor:
    """Make the graph take its floats from one more argument, so that it serves for any others."""
    graph, numbers = module.graph, list[float]()
    argument = new_argument(graph, "numbers")
    for node in list(graph.nodes):
        operation = getattr(node.target, "overloadpacket", None)
        if operation not in (*ARITHMETIC, aten.div) or not isinstance(node.args[1], float):
            continue
        tensor, number = node.args[:2]
        if operation is aten.div and number and not node.kwargs:
            operation, number = aten.mul, 1 / number
        if (
            operation in ARITHMETIC
            and getattr(tensor.meta.get("val"), "dtype", None) == torch.float32
        ):
            with graph.inserting_before(node):
                slot = graph.call_function(aten.select.int, (argument, 0, len(numbers)))
            numbers.append(number)
            node.target = operation.Tensor
            node.update_arg(1, slot)
    module.recompile()
    return torch.tensor(numbers or [0], dtype=torch.float32, device=device)


def summed(*operands: Tensor) -> Tensor:
    *biases, a, b = operands
    return sum(biases, (a[..., None] * b[..., None, :, :]).sum(-2))


def sum_thin_products(module: fx.GraphModule) -> None:
    """A small network's first layer and head cost less to compute than to hand to the matrix
    library. Written as sums, they fuse with their neighbours."""
    if module.graph.find_nodes(op="call_function", target=aten.native_layer_norm.default):
        return  # Each of a norm's passes would compute the sum again.
    for node in module.graph.nodes:
        if node.target in PRODUCTS and not node.kwargs:
            a, b = (operand.meta["val"] for operand in node.args[-2:])
            sides = *a.shape[-2:], b.shape[-1]
            if a.dtype == torch.float32 and min(sides) <= 8 and math.prod(sides) <= 2**15:
                node.target = summed
    module.recompile()


def tables(module: fx.GraphModule) -> list[bool]:
    """Which arguments, such as the replay buffer, are only looked up, and may have any length."""
    return [
        bool(node.users)
        and all(
            user.target is aten.index.Tensor and user.args[0] is node and user.args[1][0]
            for user in node.users
        )
        for node in module.graph.find_nodes(op="placeholder")
    ]
