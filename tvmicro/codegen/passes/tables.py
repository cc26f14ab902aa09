"""Elementwise layers that depend on one 8-bit tensor become a table, with what they give for each of its values."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tvmicro.codegen.estimator import Estimator
from tvmicro.graph import Array, Graph, Node, Tensor, constant, ops
from tvmicro.graph.nesting import like
from tvmicro.graph.rewrite import derived, rewrite
from tvmicro.kernels.generic.now import apply_elementwise

_BYTES = (np.int8, np.uint8)
_LEAST_USES = 16  # of a table, in one run
_MOST_TABLES = 1024


class _Function(NamedTuple):
    """What a tensor holds for each value of `source`: (256, 1), or with a column for each channel."""

    source: Tensor
    values: Array
    nodes: tuple[Node, ...] = ()


def _identity(tensor: Tensor) -> _Function | None:
    return _Function(tensor, np.arange(256).astype(tensor.dtype)[:, None]) if tensor.dtype in _BYTES else None


def _is_elementwise(node: Node) -> bool:
    """Each activation gives one element to each of the output, and constants vary at most along the last axis."""
    result = node.output
    if isinstance(node.op, ops.Lookup | ops.Reshape):
        return bool(node.activations)
    is_along_last = all(t.shape[-1:] == (t.size,) or t.size == 1 for t in node.inputs if t.is_constant)
    return node.op.is_elementwise and is_along_last and {t.shape for t in node.activations} == {result.shape}


def _applied(node: Node, given: list[_Function], by_channel: bool) -> _Function | None:
    source, result, known = given[0].source, node.output, dict(zip(node.activations, given, strict=True))
    is_lookup = isinstance(node.op, ops.Lookup)
    columns = [known[t].values.shape[1] if t in known else t.shape[0] if is_lookup else t.size for t in node.inputs]
    channels = max(columns)
    is_worth = by_channel and channels <= min(source.size // _LEAST_USES, _MOST_TABLES)
    fits = channels == 1 or (is_worth and source.shape[-1:] == result.shape[-1:])
    if not fits or any(function.source is not source for function in given):
        return None
    arrays = [
        np.broadcast_to(known[t].values, (256, channels)) if t in known else t.value if is_lookup else t.value.ravel()
        for t in node.inputs
    ]
    values = arrays[0] if isinstance(node.op, ops.Reshape) else apply_elementwise(node, arrays)
    nodes = dict.fromkeys([*(earlier for function in given for earlier in function.nodes), node])
    return _Function(source, values[:, :1] if (values == values[:, :1]).all() else values, tuple(nodes))


@lru_cache(1024)
def _tables(content: bytes, dtype: np.dtype[Any]) -> Tensor:
    """Equal tables are one tensor, so that their layers count as equal."""
    return constant("tables", np.frombuffer(content, dtype).reshape(-1, 256))


def _looked_up(function: _Function, result: Tensor) -> Iterator[Node]:
    """In the source's shape, which is an image if a convolution made it."""
    layers = tuple(dict.fromkeys(layer for node in function.nodes for layer in node.layers))
    found, tables = derived(result, shape=function.source.shape), _tables(function.values.T.tobytes(), result.dtype)
    yield Node(ops.Lookup(), (function.source, tables), (found,), layers)
    yield Node(ops.Reshape(), (found,), (result,))


def tabulate(graph: Graph, estimator: Estimator, by_channel: bool = False) -> Graph:
    """`by_channel` allows a table for each channel, which takes much flash. Without any table, the graph itself."""
    functions: dict[Tensor, _Function] = {}
    replacements: dict[Node, list[Node]] = {}
    for node in filter(_is_elementwise, graph.nodes):
        given = [functions.get(tensor) or _identity(tensor) for tensor in node.activations]
        if None not in given and (function := _applied(node, list(filter(None, given)), by_channel)):
            functions[node.output] = function
    # From the ends of the chains backwards, so that each is as long as it can be.
    needed = set(graph.results)
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs):
            continue
        function = functions.get(node.output)
        if function and _pays(graph, function, estimator, by_channel):
            replacements[node] = list(_looked_up(function, node.output))
        needed.update(replacements.get(node, [node])[0].inputs)
    return rewrite(graph, replacements.get) if replacements else graph


def _pays(graph: Graph, function: _Function, estimator: Estimator, by_channel: bool) -> bool:
    *earlier, last = function.nodes
    if last.output.dtype not in _BYTES or isinstance(last.op, ops.Reshape):
        return False
    if by_channel != (function.values.shape[1] > 1) or function.source.size < _LEAST_USES:
        return False
    # What something else reads as well is computed anyway.
    saved = [last]
    for node in reversed(earlier):
        if node.output not in graph.results and all(reader in saved for reader in graph.consumers[node.output]):
            saved.append(node)
    cycles = sum(estimator.least_cycles(node) for node in saved if not isinstance(node.op, ops.Reshape))
    return estimator.least_cycles(next(_looked_up(function, last.output))) <= cycles


def pool_before_tables(graph: Graph) -> Graph:
    """The largest value stays the largest under a table that never falls, so fewer need to be looked up."""

    def swapped(pool: Node) -> list[Node] | None:
        if not (isinstance(pool.op, ops.Pool) and pool.op.kind == "max_pool" and pool.op.clamp == ops.Clamp()):
            return None
        lookup = graph.producers.get(pool.inputs[0])
        if not (lookup and isinstance(lookup.op, ops.Lookup) and graph.sole_consumer(lookup.output)):
            return None
        (data, tables), result, window = lookup.inputs, pool.output, pool.op.window
        is_alike = data.dtype == result.dtype == np.int8 and lookup.output.quantization == result.quantization
        is_rising = (np.diff(np.roll(tables.value, 128, axis=1).astype(int)) >= 0).all()
        sees_data = window.dilation == (1, 1) and all(np.less(np.maximum(window.before, window.after), window.size))
        if not (is_alike and is_rising and sees_data and result.size < data.size):
            return None
        largest = replace(like(data), shape=result.shape)
        return [
            replace(pool, inputs=(data,), outputs=(largest,)),
            replace(lookup, inputs=(largest, tables), outputs=(result,)),
        ]

    swaps = {node: nodes for node in graph.nodes if (nodes := swapped(node))}
    return rewrite(graph, swaps.get) if swaps else graph
