"""Puts the bodies of loops and branches among the other nodes, in the form that codegen/control.py describes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tvmicro.codegen.control import End, Otherwise, Repeat, When
from tvmicro.graph import Graph, Layer, Node, Tensor, constant, ops
from tvmicro.graph.nesting import like
from tvmicro.graph.rewrite import substitute

_VIEWS = ops.Reshape | ops.Slice | ops.Concat
_START = constant("start", np.zeros((), np.int32))


def _copy(source: Tensor, target: Tensor, layers: tuple[Layer, ...]) -> Node:
    """Never a view. A constant that repeats one value is not stored whole."""
    if source.is_constant and source.value.tobytes() == source.value.flat[0].tobytes() * source.size:
        source = constant(source.name, np.array(source.value.flat[0]), source.quantization)
    return Node(ops.Broadcast(), (source,), (target,), layers)


def _overwrite(old: Tensor, value: Tensor, layers: tuple[Layer, ...]) -> Node:
    return Node(ops.Update(0), (old, value, _START), (like(old),), layers)


def _may_overwrite(graph: Graph, node: Node, data: Tensor) -> bool:
    """Whether nothing sees one of the node's inputs after it, not even through a view."""
    readers = graph.consumers[data]
    is_last = readers[-1] is node and data not in graph.results and node.inputs.count(data) == 1
    return is_last and not any(isinstance(reader.op, _VIEWS) for reader in readers)


def _overwritten(body: Graph, current: Tensor, following: Tensor) -> list[Tensor]:
    """What updates and inner loops turn into a carried tensor's next value, where it lies. None if others make that."""
    chain = []
    while (node := body.producers.get(following)) and isinstance(node.op, ops.Update | ops.Loop):
        chain.append(following := node.inputs[node.outputs.index(following)])
        if not _may_overwrite(body, node, following):
            return []
    return chain if following is current else []


def _may_be_view_of(body: Graph, tensor: Tensor, others: Sequence[Tensor]) -> bool:
    pending, seen = [tensor], {tensor}
    while pending:
        if (node := body.producers.get(pending.pop())) and isinstance(node.op, _VIEWS):
            pending += set(node.inputs) - seen
            seen.update(node.inputs)
    return not seen.isdisjoint(others)


def _inlined(body: Graph, arguments: Sequence[Tensor]) -> Graph:
    """The arguments take the place of its last inputs."""
    return substitute(body, dict(zip(body.inputs[::-1], arguments[::-1], strict=False)))


def _loop(node: Node, op: ops.Loop, in_place: Sequence[Tensor]) -> Iterator[Node]:
    count, layers = len(node.outputs), node.layers
    body, firsts = _inlined(op.bodies[0], node.inputs[count:]), node.inputs[:count]
    body = substitute(body, {own: first for own, first in zip(body.inputs, firsts, strict=False) if first in in_place})
    currents = body.inputs[:count]
    yield from (_copy(first, own, layers) for first, own in zip(firsts, currents, strict=True) if first is not own)
    yield Repeat(op.trips).on(currents, layers)
    chains = {t: _overwritten(body, t, following) for t, following in zip(currents, body.outputs, strict=True)}
    yield from _flattened(body, [tensor for chain in chains.values() for tensor in chain])
    nexts = dict(zip(currents, body.outputs, strict=True))
    stored = [current for current in currents if not chains[current]]
    for current in stored:
        if _may_be_view_of(body, nexts[current], stored):
            yield (copy := _copy(nexts[current], like(current), layers))
            nexts[current] = copy.output
    for current in stored:
        yield (store := _overwrite(current, nexts[current], layers))
        nexts[current] = store.output
    yield End().on([*nexts.values(), *(t for t in node.inputs[count:] if not t.is_constant)], layers)
    for value, last in zip(nexts.values(), node.outputs, strict=True):
        yield Node(ops.Reshape(), (value,), (last,), layers)


def _branch(node: Node, op: ops.Branch) -> Iterator[Node]:
    (then, otherwise), layers = (_inlined(body, node.inputs[1:]) for body in op.bodies), node.layers
    copies = [_copy(result, like(result), layers) for result in then.outputs]
    stores = [_overwrite(copy.output, result, layers) for copy, result in zip(copies, otherwise.outputs, strict=True)]
    yield from (When().on(node.inputs[:1], layers), *_flattened(then), *copies)
    yield from (Otherwise().on((), layers), *_flattened(otherwise), *stores, End().on((), layers))
    for store, result in zip(stores, node.outputs, strict=True):
        yield Node(ops.Reshape(), store.outputs, (result,), layers)


def _flattened(graph: Graph, in_place: Sequence[Tensor] = ()) -> Iterator[Node]:
    """Updates and loops overwrite what they are given. That is a copy, but for the tensors `in_place`."""
    for node in graph.nodes:
        if isinstance(node.op, ops.Loop):
            yield from _loop(node, node.op, in_place)
        elif isinstance(node.op, ops.Branch):
            yield from _branch(node, node.op)
        elif isinstance(node.op, ops.Update):
            data, part, index = node.inputs
            if data not in in_place:
                yield _copy(data, data := like(data), node.layers)
            if part.is_constant:
                yield _copy(part, part := like(part), node.layers)
            yield replace(node, inputs=(data, part, index))
        else:
            yield node


def flatten(graph: Graph) -> Graph:
    """It must come last: the order of its result means more than who reads what."""
    return replace(graph, nodes=tuple(_flattened(graph)))
