"""Joins a Fourier transform with the framing and the window before it, and with the magnitudes after it.

Exporters write those in many ways, so this follows where each element comes from instead of matching operators.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array, Graph, Layer, Node, Tensor, constant, ops
from tvmicro.graph.ops.spectra import Spectrum
from tvmicro.graph.rewrite import derived, rewrite

_PADDING = -1


class _View(NamedTuple):
    """Values that are `gains` times the elements of `source` at `places`, or zero in the padding."""

    source: Tensor
    places: Array
    gains: Array
    layers: tuple[Layer, ...] = ()


def fuse_spectra(graph: Graph) -> Graph:
    if not _transforms(graph):
        return graph
    rules: list[Callable[[Graph, Node], list[Node] | None]] = [_framed, _as_power, _with_root, _without_root]
    for rule in rules:
        fused = rewrite(graph, partial(rule, graph))
        # A spectrum that something else reads would be computed twice.
        graph = fused if _transforms(fused) <= _transforms(graph) else graph
    return graph


def _transforms(graph: Graph) -> int:
    return sum(isinstance(node.op, ops.Rfft) and node.output.dtype == np.float32 for node in graph.nodes)


def _views(graph: Graph, tensor: Tensor, places: Array) -> Iterator[_View]:
    """These elements of the tensor, in terms of ever earlier ones."""
    view = _View(tensor, places, np.ones(places.shape, np.float32))
    while True:
        yield view
        node = graph.producers.get(view.source)
        if not node or len(node.activations) != 1 or (source := node.activations[0]).dtype != np.float32:
            return
        places, gains, op = view.places, view.gains, node.op
        if op == ops.Binary("mul") and source.size == node.output.size:
            (factor,) = (tensor.value for tensor in node.inputs if tensor.is_constant)
            gains = gains * np.broadcast_to(factor, node.output.shape).ravel()[places]
        elif isinstance(op, ops.Reshape | ops.Transpose | ops.Slice | ops.Gather | ops.Pad) and not getattr(
            op, "value", 0
        ):
            numbered = np.arange(1, source.size + 1).reshape(source.shape)
            moved = op.reference(node, numbered, *(tensor.value for tensor in node.inputs[1:]))
            places = np.where(places == _PADDING, _PADDING, np.ravel(moved)[places] - 1)
        else:
            return
        view = _View(source, places, gains, node.layers + view.layers)


def _framed(graph: Graph, node: Node) -> list[Node] | None:
    """The transform reads its frames from the earliest tensor in which they are evenly spaced."""
    op, signal = node.op, node.inputs[0] if node.inputs else node.output
    if not isinstance(op, ops.Rfft) or signal.dtype != np.float32 or len(node.inputs) > 1 or op.frames > 1:
        return None
    frames = np.arange(signal.size).reshape(-1, signal.shape[-1])[:, op.start : op.start + op.size]
    _, *views = _views(graph, signal, frames)
    return next(filter(None, (_reading(node, op, view) for view in reversed(views))), None)


def _reading(node: Node, op: ops.Rfft, view: _View) -> list[Node] | None:
    source, count = view.source, len(view.places)
    size = int((view.places[0] != _PADDING).sum())
    places, window = view.places[:, :size], view.gains[0, :size]
    if not size or (view.places[:, size:] != _PADDING).any() or (view.gains[:, :size] != window).any():
        return None
    start, gaps = int(places[0, 0]), np.diff(places[:, 0])
    step = int(gaps[0]) if count > 1 else 0
    frames = 1 + int(np.append(gaps != step, True).argmax())
    rows = count // frames
    samples = source.size // rows
    expected = start + samples * np.arange(rows)[:, None, None] + step * np.arange(frames)[:, None] + np.arange(size)
    is_inside = (
        min(start, step) >= 0 and rows * samples == source.size and start + (frames - 1) * step + size <= samples
    )
    if not (is_inside and np.array_equal(places, expected.reshape(-1, size))):
        return None
    inputs = [derived(source, shape=(rows, samples))]
    if (window != 1).any():
        inputs.append(constant(f"{node.output.name}/window", window))
    fused = replace(op, size=size, frames=frames, step=step, start=start)
    return [
        Node(ops.Reshape(), (source,), (inputs[0],)),
        Node(fused, tuple(inputs), node.outputs, view.layers + node.layers),
    ]


def _squared(node: Node | None) -> Tensor | None:
    """What the node squares."""
    if node and node.op == ops.Binary("mul") and node.inputs[0] is node.inputs[1]:
        return node.inputs[0]
    is_power = node and node.op == ops.Binary("pow") and node.inputs[1].is_constant and node.inputs[1].size == 1
    return node.inputs[0] if node and is_power and node.inputs[1].value.item() == 2 else None


def _transform_of(graph: Graph, tensor: Tensor | None, result: Spectrum) -> tuple[Node, _View] | None:
    """The transform with this kind of result of which the tensor only moves elements."""
    if not tensor:
        return None
    *_, view = _views(graph, tensor, np.arange(tensor.size))
    node = graph.producers.get(view.source)
    is_wanted = node and isinstance(node.op, ops.Rfft) and node.op.result == result and tensor.dtype == np.float32
    return (node, view) if node and is_wanted and (view.gains == 1).all() else None


def _ending_at(last: Node, transform: Node, result: Spectrum, layers: tuple[Layer, ...]) -> list[Node]:
    assert isinstance(transform.op, ops.Rfft)
    op = replace(transform.op, result=result)
    return [Node(op, transform.inputs, last.outputs, tuple(sorted({*transform.layers, *layers, *last.layers})))]


def _as_power(graph: Graph, node: Node) -> list[Node] | None:
    """The sum of the squares of both parts of every bin."""
    is_sum = isinstance(node.op, ops.Reduce) and node.op.kind == "sum" and len(node.op.axes) == 1
    if not (is_sum or node.op == ops.Binary("add")):
        return None
    squares = [graph.producers.get(tensor) for tensor in node.inputs]
    found = [_transform_of(graph, _squared(square), "complex") for square in squares]
    sources = list(filter(None, found))
    if len(sources) < len(found) or len({transform for transform, _ in sources}) > 1:
        return None
    transform, terms = sources[0][0], [view.places for _, view in sources]
    if isinstance(node.op, ops.Reduce):
        terms = [part.ravel() for part in np.moveaxis(terms[0].reshape(node.inputs[0].shape), node.op.axes[0], 0)]
    if len(terms) != 2 or not 2 * node.output.size == 2 * terms[0].size == 2 * terms[1].size == transform.output.size:
        return None
    if not np.array_equal(np.sort(terms, 0).T.ravel(), np.arange(transform.output.size)):
        return None
    layers = [layer for square in filter(None, squares) for layer in square.layers]
    return _ending_at(node, transform, "power", (*layers, *(layer for _, view in sources for layer in view.layers)))


def _changed(graph: Graph, node: Node, tensor: Tensor | None, old: Spectrum, new: Spectrum) -> list[Node] | None:
    if not (found := _transform_of(graph, tensor, old)):
        return None
    transform, view = found
    is_whole = np.array_equal(view.places, np.arange(transform.output.size))
    return _ending_at(node, transform, new, view.layers) if is_whole else None


def _with_root(graph: Graph, node: Node) -> list[Node] | None:
    return _changed(graph, node, node.inputs[0] if node.op == ops.Unary("sqrt") else None, "power", "magnitude")


def _without_root(graph: Graph, node: Node) -> list[Node] | None:
    return _changed(graph, node, _squared(node), "magnitude", "power")
