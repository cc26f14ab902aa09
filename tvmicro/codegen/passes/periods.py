"""Finds the steps of a recurrent network that was unrolled: runs of equal subgraphs, each of which feeds the next."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

from tvmicro.graph import Graph, Node, Tensor, ops

LEAST_STEPS = 5  # more than an LSTM has gates, which are slices of one tensor too


@dataclass(frozen=True)
class Period:
    """The nodes of one step, in an order that depends only on how they are connected."""

    nodes: tuple[Node, ...]

    @cached_property
    def made(self) -> list[Tensor]:
        return [tensor for node in self.nodes for tensor in node.outputs]

    @cached_property
    def given(self) -> list[Tensor]:
        """What it reads from outside."""
        return list(dict.fromkeys(t for node in self.nodes for t in node.activations if t not in self.made))

    @cached_property
    def pattern(self) -> Hashable:
        """Equal for steps that differ only in their scales and biases."""
        numbers = {tensor: number for number, tensor in enumerate(self.made + self.given)}

        def described(node: Node, position: int, tensor: Tensor) -> Hashable:
            is_bias = isinstance(node.op, ops.Dense) and position == 2 and tensor.dtype.kind == "i"
            content = numbers[tensor] if not tensor.is_constant else None if is_bias else tensor.value.tobytes()
            return tensor.shape, tensor.dtype, content

        return tuple(
            (node.op, *(described(node, *operand) for operand in enumerate(node.inputs + node.outputs)))
            for node in self.nodes
        )


def unshaped(graph: Graph, tensor: Tensor) -> tuple[Tensor, Node | None]:
    """The tensor before any reshapes, and the node that makes it."""
    while (node := graph.producers.get(tensor)) and isinstance(node.op, ops.Reshape) and node.activations:
        tensor = node.inputs[0]
    return tensor, node


def _is_step_of_sequence(graph: Graph, tensor: Tensor) -> bool:
    _, node = unshaped(graph, tensor)
    return bool(node and isinstance(node.op, ops.Slice) and len(graph.consumers[node.inputs[0]]) >= LEAST_STEPS)


def _leading_to(graph: Graph, tensor: Tensor, earlier: Container[Node]) -> Period:
    """Its ancestors, depth first, without the earlier ones and the cutting of a sequence into steps."""
    done: dict[Node, None] = {}
    pending = [(tensor, False)]
    while pending:
        tensor, is_ready = pending.pop()
        node = graph.producers.get(tensor)
        if not node or node in earlier or node in done or _is_step_of_sequence(graph, tensor):
            continue
        if is_ready:
            done[node] = None
        else:
            pending += [(tensor, True), *((source, False) for source in reversed(node.activations))]
    return Period(tuple(done))


def _last_period(graph: Graph, product: Node, before: Period, earlier: Container[Node]) -> Period | None:
    """No further product marks the end of the last step, so this looks for a node that ends one like the others."""
    reached = list(product.outputs)
    for tensor in reached:
        if len(reached) > 4 * len(before.made):
            break
        is_alike = graph.producers[tensor].op == before.nodes[-1].op
        if is_alike and (period := _leading_to(graph, tensor, earlier)).pattern == before.pattern:
            return period
        reached += (t for reader in graph.consumers[tensor] for t in reader.outputs if t not in reached)
    return None


def _periods(graph: Graph, products: Sequence[Node]) -> Iterator[Period]:
    """From each product to the data of the next, for as long as they follow from each other."""
    earlier = set(_leading_to(graph, products[0].inputs[0], ()).nodes)
    period = None
    for product, following in pairwise(products):
        period = _leading_to(graph, following.inputs[0], earlier)
        if product not in period.nodes:
            return
        earlier.update(period.nodes)
        yield period
    if period and (last := _last_period(graph, products[-1], period, earlier)):
        yield last


def recurrences(graph: Graph) -> Iterator[list[Period]]:
    """Each is a run of equal steps around dense layers that share their weights."""
    sharers: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, ops.Dense) and node.activations:
            sharers[node.inputs[1].shape, node.inputs[1].value.tobytes()].append(node)
    for products in (nodes for nodes in sharers.values() if len(nodes) >= LEAST_STEPS - 1):
        for _, equal in groupby(_periods(graph, products), key=lambda period: period.pattern):
            if len(run := list(equal)) >= LEAST_STEPS - 2:
                yield run
