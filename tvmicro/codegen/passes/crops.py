"""Pooling of an odd size never reads the last row and column, so the layers before it need not compute them."""

from collections.abc import Iterator
from dataclasses import replace

from tvmicro.graph import Graph, Node, Origin, Tensor, ops
from tvmicro.graph.rewrite import derived, prune

Corner = tuple[int, ...]  # the first rows and columns of an image

_LEAST_SAVING = 0.03  # of all products
_PRODUCTS_FOR_A_BYTE = 4  # that is copied


def _window(node: Node) -> ops.Window | None:
    """Through which a node that can compute a corner alone sees its activations."""
    if not node.activations or any(len(tensor.shape) != 4 for tensor in (*node.activations, node.output)):
        return None
    if isinstance(node.op, ops.Conv | ops.Depthwise | ops.Pool):
        return node.op.window if len(node.activations) == 1 else None
    is_alike = all(set(t.shape[:-1]) <= {1} if t.is_constant else t.shape == node.output.shape for t in node.inputs)
    return ops.Window() if node.op.is_elementwise and is_alike else None


def _ends(window: ops.Window, corner: Corner) -> Corner:
    """Of the windows of a corner of the output, in the input."""
    return tuple((n - 1) * window.stride[a] + window.extent(a) - window.before[a] for a, n in enumerate(corner))


def _read(window: ops.Window, corner: Corner, data: Tensor) -> Corner:
    return tuple(min(max(end, 1), side) for end, side in zip(_ends(window, corner), data.shape[1:3], strict=True))


def _cropped(tensor: Tensor, corner: Corner) -> Tensor:
    origin = replace(tensor.origin or Origin(tensor), corner=corner)
    return derived(tensor, shape=(tensor.shape[0], *corner, tensor.shape[3]), origin=origin)


def _is_own_image(tensor: Tensor) -> bool:
    """Whether its origin can name a corner."""
    origin = tensor.origin
    return not origin or (origin.tensor.shape[:-1] == tensor.shape[:-1] and not (origin.trips or origin.steps))


def _corners(graph: Graph) -> dict[Tensor, Corner]:
    """Of the tensors that can be smaller."""
    corners: dict[Tensor, Corner] = {}
    for node in reversed(graph.nodes):
        result = node.output
        if not _window(node) or result in graph.results or not _is_own_image(result):
            continue
        parts = [
            _read(window, corners.get(reader.output, reader.output.shape[1:3]), result)
            if (window := _window(reader))
            else result.shape[1:3]
            for reader in graph.consumers[result]
        ]
        if parts and (corner := tuple(map(max, zip(*parts, strict=True)))) != result.shape[1:3]:
            corners[result] = corner
    return corners


def _rewritten(node: Node, smaller: dict[Tensor, Tensor]) -> Iterator[Node]:
    """An input that is still too large is cut first."""
    if not (window := _window(node)) or smaller.keys().isdisjoint((*node.inputs, node.output)):
        yield node
        return
    result, inputs = smaller.get(node.output, node.output), []
    ends = _ends(window, result.shape[1:3])
    for given in node.inputs:
        data = smaller.get(given, given)
        if not data.is_constant and any(data.shape[1 + a] >= ends[a] + window.stride[a] for a in (0, 1)):
            whole, shape = data, (data.shape[0], *_read(window, result.shape[1:3], data), data.shape[3])
            yield Node(ops.Slice((0,) * 4, (1,) * 4), (whole,), (data := replace(whole, shape=shape, origin=None),))
        inputs.append(data)
    op = node.op
    if isinstance(op, ops.Conv | ops.Depthwise | ops.Pool):
        below, beside = (max(end - side, 0) for end, side in zip(ends, inputs[0].shape[1:3], strict=True))
        op = replace(op, window=replace(window, after=(below, beside)))
    yield Node(op, tuple(inputs), (result,), node.layers)


def crop_unread(graph: Graph) -> Graph:
    """Where that saves little, the graph itself."""
    smaller = {tensor: _cropped(tensor, corner) for tensor, corner in _corners(graph).items()}
    if not smaller:
        return graph
    nodes = tuple(new for node in graph.nodes for new in _rewritten(node, smaller))
    before, after = (sum(node.op.macs(node) for node in version) for version in (graph.nodes, nodes))
    copied = sum(node.output.nbytes for node in set(nodes) - set(graph.nodes) if isinstance(node.op, ops.Slice))
    pays = before - after - _PRODUCTS_FOR_A_BYTE * copied > _LEAST_SAVING * before
    return prune(replace(graph, nodes=nodes)) if pays else graph
