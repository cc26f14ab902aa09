"""Turns float nodes that stand between dequantising and quantising into int8 or int16 nodes.

uint8 becomes int8 with the zero point moved by 128. A node that has no integer form stays in float between its
conversions, which is how ONNX defines it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tvmicro.errors import ModelError
from tvmicro.graph import Array, Graph, Layer, Node, Quantization, Tensor, constant, ops
from tvmicro.graph.rewrite import prune, substitute
from tvmicro.graph.verify import check_node

_INT8, _INT16 = np.dtype(np.int8), np.dtype(np.int16)


class _Grid(NamedTuple):
    """The real values that a tensor can hold, and the type in which a kernel has them."""

    dtype: np.dtype[Any]
    quantization: Quantization


def lower_to_integers(graph: Graph, constant_scales: Mapping[str, Array]) -> Graph:
    """`constant_scales` holds, by name, the scales with which constants were dequantised."""
    lowering = _Lowering(graph, constant_scales)
    for node in graph.nodes:
        lowering.visit(node)
    for tensor in graph.outputs:
        lowering.restore(tensor)
    return prune(replace(graph, nodes=tuple(map(_with_even_ties, lowering.nodes))))


def _with_even_ties(node: Node) -> Node:
    source, result = (*node.inputs, node.output)[0], node.output
    rounds = result.quantization and (source.dtype.kind == "f" or source.scale != result.scale)
    return replace(node, op=ops.Convert("even")) if isinstance(node.op, ops.Convert) and rounds else node


def with_quantized_inputs(graph: Graph) -> Graph:
    """In ONNX only its readers know an integer input's scale. The generated header should too."""
    labelled: dict[Tensor, Tensor] = {}
    for tensor in graph.inputs:
        readers = graph.consumers[tensor]
        labels = {reader.output.quantization if isinstance(reader.op, ops.Cast) else None for reader in readers}
        if len(labels) == 1 and None not in labels and tensor not in graph.results:
            labelled[tensor] = replace(tensor, quantization=labels.pop())
    relabels = {reader for tensor in labelled for reader in graph.consumers[tensor]}
    nodes = tuple(replace(node, op=ops.Convert()) if node in relabels else node for node in graph.nodes)
    return substitute(replace(graph, nodes=nodes), labelled)


def _grid(tensor: Tensor) -> _Grid | None:
    """Of a tensor that is quantised to 8 bits, or to int16 around zero."""
    if tensor.quantization and tensor.dtype.itemsize == 1:
        zero_point = tensor.zero_point - (128 if tensor.dtype == np.uint8 else 0)
        return _Grid(_INT8, Quantization((tensor.scale,), (zero_point,)))
    if tensor.quantization and tensor.dtype == _INT16 and not tensor.zero_point:
        return _Grid(_INT16, Quantization((tensor.scale,), (0,)))
    return None


def _sums(data: Tensor) -> type:
    """The type of a bias, which asks for sums of that width."""
    return np.int64 if data.dtype == _INT16 else np.int32


def _only_picks(node: Node) -> bool:
    """Whether quantising before the node gives the same as quantising after it."""
    match node.op:
        case ops.Pad(value=value):
            return value == node.output.zero_point
        case ops.Pool("max_pool", clamp=clamp):
            return clamp == ops.Clamp()
        case ops.Reduce("max" | "min"):
            return True
    return isinstance(node.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Broadcast | ops.Gather | ops.Concat)


def _positive_factor(node: Node) -> float | None:
    """Of a node that only multiplies by one. That changes a quantised tensor's scale, and none of its bytes."""
    if node.op in (ops.Binary("mul"), ops.Binary("div")) and node.inputs[1].is_constant and node.inputs[1].size == 1:
        value = float(node.inputs[1].value.item())
        if value > 0:
            return value if node.op.name == "mul" else 1 / value
    return None


def _data_inputs(node: Node) -> tuple[Tensor, ...]:
    return node.inputs[:1] if isinstance(node.op, ops.Weighted | ops.Gather) else node.inputs


class _Lowering:
    def __init__(self, graph: Graph, constant_scales: Mapping[str, Array]) -> None:
        self.constant_scales = constant_scales
        self.nodes: list[Node] = []
        self.twins: dict[Tensor, Tensor] = {}  # an integer tensor that can stand for the key
        self.unwritten: dict[Tensor, tuple[Layer, ...]] = {}  # those that exist only as their twin, so far
        self.bound_for: dict[Tensor, _Grid] = {}  # the quantisation that awaits a float tensor on every path
        for node in reversed(graph.nodes):
            grids = {self.grid_after(reader) for reader in graph.consumers[node.output]}
            if len(grids) == 1 and (grid := grids.pop()) and node.output not in graph.results:
                self.bound_for[node.output] = grid

    def grid_after(self, reader: Node) -> _Grid | None:
        if isinstance(reader.op, ops.Convert):
            return _grid(reader.output)
        return self.bound_for.get(reader.output) if _only_picks(reader) else None

    def visit(self, node: Node) -> None:
        if twin := self.lower(node):
            # A conversion back that is only postponed past a move stays that of its own layer.
            postponed = isinstance(node.op, ops.Reshape | ops.Transpose) and self.unwritten.get(node.inputs[0])
            self.twins[node.output], self.unwritten[node.output] = twin, postponed or node.layers
            return
        for tensor in node.inputs:
            self.restore(tensor)
        self.nodes.append(node)

    def restore(self, tensor: Tensor) -> None:
        if (layers := self.unwritten.pop(tensor, None)) is not None:
            op = ops.Reshape() if tensor.dtype == self.twins[tensor].dtype else ops.Convert()
            self.nodes.append(Node(op, (self.twins[tensor],), (tensor,), layers))

    def twin(self, tensor: Tensor, node: Node, dtype: np.dtype[Any]) -> Tensor | None:
        if tensor.is_constant and tensor.dtype.kind == "f":
            return _on_grid(tensor, self.constant_scales.get(tensor.name), None, dtype)
        if tensor not in self.twins and (grid := _grid(tensor)):
            self.twins[tensor] = self.converted(tensor, grid, node)
        return self.twins.get(tensor)

    def converted(self, tensor: Tensor, grid: _Grid, node: Node) -> Tensor:
        if (tensor.dtype, tensor.quantization) == grid:
            return tensor
        output = Tensor(node.output.name, tensor.shape, *grid)
        self.nodes.append(Node(ops.Convert(), (tensor,), (output,), node.layers))
        return output

    def emit(self, node: Node, op: ops.Op, inputs: Sequence[Tensor], grid: _Grid) -> Tensor | None:
        output = replace(node.output, dtype=grid.dtype, quantization=grid.quantization)
        lowered = Node(op, tuple(inputs), (output,), node.layers)
        try:
            check_node(lowered)
        except ModelError:
            return None
        self.nodes.append(lowered)
        return lowered.output

    def lower(self, node: Node) -> Tensor | None:
        """The twin of the node's output, if integers can compute it."""
        op, grid = node.op, _grid(node.output) or self.bound_for.get(node.output)
        twins = [self.twin(tensor, node, grid.dtype if grid else _INT8) for tensor in _data_inputs(node)]
        if isinstance(op, ops.Convert):
            if grid := _grid(node.output):
                return self.converted(twins[0] or node.inputs[0], grid, node)
            return twins[0] if node.output.dtype.kind == "f" else None
        if isinstance(op, ops.Concat) and grid and any(twins):
            twins = [self.converted(twin or t, grid, node) for twin, t in zip(twins, node.inputs, strict=True)]
        data = [twin for twin in twins if twin]
        if len(data) < len(twins) or isinstance(op, ops.Cast | ops.Custom):
            return None
        if not (kept := _grid(data[0])):
            return None
        if _only_picks(node):
            op = replace(op, value=data[0].zero_point) if isinstance(op, ops.Pad) else op
            return self.emit(node, op, [*data, *node.inputs[len(data) :]], kept)
        if not grid and (factor := _positive_factor(node)):
            rescaled = Quantization((data[0].scale * factor,), (data[0].zero_point,))
            return self.emit(node, ops.Reshape(), data[:1], _Grid(kept.dtype, rescaled))
        if not grid or node.output.dtype.kind != "f":
            return None
        if isinstance(op, ops.Weighted):
            parameters = self.parameters(node, data[0])
            return self.emit(node, op, [*data, *parameters], grid) if parameters else None
        if isinstance(op, ops.Pool) and op.kind == "average_pool" and grid != kept:
            return self.rescaling_average(node, op, data[0], kept, grid)
        return self.emit(node, op, data, kept if isinstance(op, ops.Pool | ops.Resize) else grid)

    def parameters(self, node: Node, data: Tensor) -> list[Tensor] | None:
        _, real_weights, bias = node.inputs
        weights = _on_grid(real_weights, self.constant_scales.get(real_weights.name), node.op.channel_axis, _INT8)
        if not weights or not weights.quantization:
            return None
        steps = np.rint(bias.value / (data.scale * np.array(weights.quantization.scales)))
        return [weights, constant(bias.name, steps.astype(_sums(data)))] if (abs(steps) < 2**31).all() else None

    def rescaling_average(self, node: Node, op: ops.Pool, data: Tensor, kept: _Grid, grid: _Grid) -> Tensor | None:
        """An integer pool keeps its input's scale, and a second rounding after it would cost precision."""
        window, channels = op.window, data.shape[3]
        if any(window.before + window.after):
            return self.emit(node, op, [data], kept)
        if window.size == data.shape[1:3] and op.clamp == ops.Clamp():
            return self.emit(node, ops.Reduce("mean", (1, 2)), [data], grid)
        share = Quantization((1 / math.prod(window.size),), (0,))
        ones = constant(f"{data.name}/ones", np.ones((1, *window.size, channels), _INT8), share)
        zeros = constant(f"{data.name}/zeros", np.zeros(channels, _sums(data)))
        return self.emit(node, ops.Depthwise(window, op.clamp), [data, ones, zeros], grid)


def _on_grid(real: Tensor, scales: Array | None, axis: int | None, dtype: np.dtype[Any]) -> Tensor | None:
    """The constant in that type, if those are its values: with one scale, or one for each index of `axis`."""
    if scales is None and real.size == 1:
        scales = np.abs(real.value).ravel()
    if scales is None or not (scales > 0).all():
        return None
    if scales.size == 1 or axis is None:
        scales, axis = scales[:1], None
    else:
        scales = np.resize(scales, real.shape[axis])
    spread = scales.astype(float).reshape(() if axis is None else (-1,) + (1,) * (len(real.shape) - axis - 1))
    steps = np.rint(real.value / spread)
    limits = np.iinfo(dtype)
    reach = limits.max - limits.min if dtype == _INT8 else limits.max  # int16 has no zero point
    is_whole = abs(real.value / spread - steps).max() < max(1e-3, reach * 2**-22)
    if not (np.ptp(steps) <= limits.max - limits.min and abs(steps).max() <= reach and is_whole):
        return None
    zero_point = int(np.clip(0, limits.min - steps.min(), limits.max - steps.max()))
    quantization = Quantization(tuple(scales.tolist()), (zero_point,) * scales.size, axis)
    return constant(real.name, np.asarray(steps + zero_point, dtype), quantization)
