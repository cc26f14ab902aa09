"""Convolutions of NHWC data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from tvmicro import te
from tvmicro.graph import limits
from tvmicro.graph.arrays.sums import factors, finish_sums, windows
from tvmicro.graph.attributes import NO_CLAMP, NO_POOL, POINT, Clamp, Window
from tvmicro.graph.expressions.operands import Operands, tiled
from tvmicro.graph.expressions.sums import under_window, window_taps
from tvmicro.graph.ir import Array, Node, Quantization, Tensor
from tvmicro.graph.ops.base import Ratio
from tvmicro.graph.ops.binary import Binary
from tvmicro.graph.ops.products import WEIGHTED, Weighted
from tvmicro.graph.ops.spatial import Pool
from tvmicro.graph.shapes import Shape, check_window, slide
from tvmicro.graph.types import Signature
from tvmicro.te import Expr
from tvmicro.te.tensor import each


@dataclass(frozen=True)
class Residual:
    """An addition fused into a convolution, whose own result has this quantisation before it is added."""

    scale: float
    zero_point: int
    clamp: Clamp


@dataclass(frozen=True)
class Table:
    """A function of one int8 fused into a convolution, whose own result has this quantisation before it."""

    scale: float
    zero_point: int
    entries: bytes = field(repr=False)  # as `Lookup` orders them

    def apply(self, values: Array) -> Array:
        return np.asarray(np.frombuffer(self.entries, np.int8)[values.astype(np.uint8)])


def _before(fused: Residual | Table | None, result: Tensor) -> Tensor:
    if not (fused and result.quantization):
        return result
    return replace(result, quantization=Quantization((fused.scale,), (fused.zero_point,)))


@dataclass(frozen=True)
class Conv(Weighted):
    """Inputs: NHWC data, OHWI weights, a bias and, with `residual`, the tensor to add.

    Without one, its result may be pooled, and then looked up in a `table`.
    """

    window: Window = POINT
    clamp: Clamp = NO_CLAMP
    groups: int = 1
    residual: Residual | None = None
    table: Table | None = None
    pool: tuple[int, int] = NO_POOL  # of each block of so many rows and columns, the largest is kept

    types: ClassVar = {"conv": WEIGHTED}
    is_folded = False

    @property
    def reach(self) -> Window:
        """Through which a pooled output sees the input."""
        if self.pool == NO_POOL:
            return self.window
        height, width = (self.window.extent(axis) + (self.pool[axis] - 1) * self.window.stride[axis] for axis in (0, 1))
        stride = self.window.stride[0] * self.pool[0], self.window.stride[1] * self.pool[1]
        return Window((height, width), stride, before=self.window.before, after=self.window.after)

    def takes(self, count: int) -> bool:
        return count == (4 if self.residual else 3)

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        channels = _channels(self, inputs)
        slid = slide(self.reach, inputs[0]) if channels else None
        result = slid and (*slid[:3], channels)
        return [result] if result and all(addend == result for addend in inputs[3:]) else []

    def signature(self, node: Node) -> Signature:
        types = super().signature(node)
        return types[:3] + types[4:] if self.residual and types[3] == types[0] else types

    def own_result(self, node: Node) -> Tensor:
        """Without the rows and columns that fill no block of the pooling."""
        own, (images, height, width, channels) = _before(self.residual or self.table, node.output), node.output.shape
        shape = images, height * self.pool[0], width * self.pool[1], channels
        return own if self.pool == NO_POOL else replace(own, shape=shape)

    def macs(self, node: Node) -> int:
        return super().macs(node) * math.prod(self.pool)

    def ratios(self, node: Node) -> Iterator[Ratio]:
        yield from super().ratios(node)
        if self.residual:
            most = 2**14 if node.inputs[0].dtype == np.int16 else 2**19
            yield Ratio(max(self.residual.scale, node.inputs[3].scale) / node.output.scale, 0, most)

    def reference(self, node: Node, data: Array, weights: Array, bias: Array, addend: Array | None = None) -> Array:
        (data, weights), own = factors(node, data, weights), self.own_result(node)
        patches, sums = windows(data, self.window, 0)[:, : own.shape[1], : own.shape[2]], np.zeros(own.shape)
        for row, column in np.ndindex(self.window.size):
            sums += _mix_channels(patches[..., row, column], np.ascontiguousarray(weights[:, row, column]), self.groups)
        convolved = finish_sums(node, sums, bias, own, self.clamp)
        if self.pool != NO_POOL:
            pool = Pool("max_pool", Window(self.pool, self.pool))
            convolved = pool.reference(Node(pool, (own,), (replace(own, shape=node.output.shape),)), convolved)
        if self.residual is None or addend is None:
            return self.table.apply(convolved) if self.table else convolved
        add = Binary("add", self.residual.clamp)
        return add.reference(Node(add, (own, node.inputs[3]), node.outputs), convolved, addend)

    def kernel(self, operands: Operands) -> te.Tensor:
        if self.groups == 1 and operands.projector.suits(operands.node.inputs[1]):
            return _convolve_patches(self, operands)
        return _convolve(self, operands)


@dataclass(frozen=True)
class Depthwise(Weighted):
    """Inputs: NHWC data, weights of (1, H, W, channels × multiplier), a bias."""

    window: Window = POINT
    clamp: Clamp = NO_CLAMP
    table: Table | None = None

    types: ClassVar = {"depthwise": WEIGHTED}
    channel_axis = 3
    is_folded = False

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        channels = _channels(self, inputs)
        slid = slide(self.window, inputs[0]) if channels else None
        return [(*slid[:3], channels)] if slid else []

    def own_result(self, node: Node) -> Tensor:
        return _before(self.table, node.output)

    def reference(self, node: Node, data: Array, weights: Array, bias: Array) -> Array:
        data, weights = factors(node, data, weights)
        patches = windows(np.repeat(data, weights.shape[3] // data.shape[3], axis=3), self.window, 0)
        sums = np.einsum("nhwcyx,yxc->nhwc", patches, weights[0])
        convolved = finish_sums(node, sums, bias, self.own_result(node), self.clamp)
        return self.table.apply(convolved) if self.table else convolved

    def kernel(self, operands: Operands) -> te.Tensor:
        return _convolve(self, operands)


@dataclass(frozen=True)
class TransposedConv(Weighted):
    """Inputs: NHWC data, OHWI weights, a bias.

    Along each axis, input i adds through tap k to output i × stride + k × dilation - `window.before`, where the output
    has that position. `window.after` is unused.
    """

    window: Window = POINT
    clamp: Clamp = NO_CLAMP
    groups: int = 1

    types: ClassVar = {"transposed_conv": WEIGHTED}
    is_folded = False

    @property
    def name(self) -> str:
        return "transposed_conv"

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        if not (channels := _channels(self, inputs)):
            return []
        check_window(self.window)
        reach = max(inputs[0][axis + 1] * self.window.stride[axis] for axis in (0, 1))
        limits.require_within(reach, limits.TENSOR_BYTES, "the input's length times the stride")
        return [wanted] if wanted and len(wanted) == 4 and wanted[::3] == (inputs[0][0], channels) else []

    def macs(self, node: Node) -> int:
        return math.prod(node.inputs[0].shape[:3]) * node.inputs[1].size

    def reference(self, node: Node, data: Array, weights: Array, bias: Array) -> Array:
        data, weights = factors(node, data, weights)
        window, sums = self.window, np.zeros(node.output.shape)

        def reached(axis: int, tap: int) -> tuple[Array, Array]:
            """The inputs that reach the output through this tap, and where."""
            targets = np.arange(data.shape[axis + 1]) * window.stride[axis] + tap * window.dilation[axis]
            targets -= window.before[axis]
            inside = (targets >= 0) & (targets < sums.shape[axis + 1])
            return np.flatnonzero(inside), targets[inside]

        for row, column in np.ndindex(window.size):
            (rows, to_rows), (columns, to_columns) = reached(0, row), reached(1, column)
            mixed = _mix_channels(data, weights[:, row, column], self.groups)
            sums[:, to_rows[:, None], to_columns] += mixed[:, rows[:, None], columns]
        return finish_sums(node, sums, bias, node.output, self.clamp)

    def kernel(self, operands: Operands) -> te.Tensor:
        return _convolve(self, operands)


def _channels(op: Conv | Depthwise | TransposedConv, inputs: Sequence[Shape]) -> int:
    """Of the output, or 0 if the data, weights and bias do not fit."""
    data, weights, bias = inputs[:3]
    if len(data) != 4 or len(weights) != 4 or weights[1:3] != op.window.size or 0 in data + weights:
        return 0
    if isinstance(op, Depthwise):
        channels, fits = weights[3], weights[0] == 1 and weights[3] % data[3] == 0
    else:
        channels, fits = weights[0], weights[3] * op.groups == data[3] and weights[0] % op.groups == 0
    return channels if fits and bias == (channels,) else 0


# The reference's arithmetic


def _mix_channels(pixels: Array, weights: Array, groups: int) -> Array:
    """(..., groups × inputs) by (groups × outputs, inputs), each group apart from the others."""
    depth = weights.shape[1]
    sums = pixels.reshape(-1, groups, depth).swapaxes(0, 1) @ weights.reshape(groups, -1, depth).swapaxes(1, 2)
    return np.asarray(sums.swapaxes(0, 1).reshape(*pixels.shape[:-1], -1))


# The kernel's arithmetic


def _reaching(
    window: Window, size: Sequence[int], place: Sequence[Expr], taps: Sequence[Expr]
) -> tuple[Expr, Expr, Expr]:
    """As `under_window`, for a transposed convolution."""
    found, tests = [], []
    for axis, stride in enumerate(window.stride):
        spread = place[axis] + window.before[axis] - taps[axis] * window.dilation[axis]
        found.append(te.maximum(spread, 0) // stride)
        tests += [spread >= 0, found[-1] * stride == te.maximum(spread, 0), found[-1] < size[axis]]
    return found[0], found[1], te.all(*tests)


def _convolve(op: Conv | Depthwise | TransposedConv, operands: Operands) -> te.Tensor:
    node, window = operands.node, op.window
    groups = node.inputs[0].shape[3] if isinstance(op, Depthwise) else op.groups
    is_depthwise, per_group = isinstance(op, Depthwise), node.output.shape[3] // groups
    data = operands.view(0, *node.inputs[0].shape[:3], groups, -1)
    shape = (*window.size, groups, per_group) if is_depthwise else (groups, per_group, *window.size, -1)
    weights = operands.view(1, *shape, name="weights")
    accumulator = op.accumulator(operands)
    locate = _reaching if isinstance(op, TransposedConv) else under_window
    (ky, kx), k = window_taps(window), te.reduce_axis(data.shape[4])

    def element(n: Expr, y: Expr, x: Expr, group: Expr, c: Expr) -> Expr:
        row, column, inside = locate(window, data.shape[1:3], (y, x), (ky, kx))
        weight = weights[ky, kx, group, c] if is_depthwise else weights[group, c, ky, kx, k]
        total = te.sum(accumulator.product(data[n, row, column, group, k], weight), [ky, kx, k], inside)
        return operands.result.store(accumulator.finish(total, group * per_group + c), op.clamp)

    return tiled(
        te.compute((*node.output.shape[:3], groups, per_group), element, "output"), -1 if per_group > 1 else -2
    )


def _convolve_patches(op: Conv, operands: Operands) -> te.Tensor:
    """Copies out what the window covers, for one pixel at a time, and projects that."""
    data, weights, accumulator = operands.view(0), operands.node.inputs[1], op.accumulator(operands)
    batch, height, width, units = operands.node.output.shape

    def pixel(index: Expr) -> te.Tensor:
        def patch(ky: Expr, kx: Expr, k: Expr) -> Expr:
            place = index // width % height, index % width
            row, column, inside = under_window(op.window, data.shape[1:3], place, (ky, kx))
            value = operands.formats[0].centre(data[index // (height * width), row, column, k])
            return te.select(inside, value, 0).astype("int16")

        total = operands.projector.project(te.compute(weights.shape[1:], patch), weights, accumulator.is_wide)
        return te.compute(units, lambda c: operands.result.store(accumulator.finish(total(c), c), op.clamp), "pixel")

    count = batch * height * width
    return each(count, pixel) if count > 1 else pixel(te.const(0, "int32"))
