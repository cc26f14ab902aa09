"""Pooling and the mean. A vector holds neighbouring channels, and a small C loop finds each window."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import PADDING_ROW, Built, Kernel, RowKernel
from tvmicro.kernels.fixed_point import Requantization, mean_scaling, stored_range
from tvmicro.kernels.helium.common import VECTOR, VECTORS, Helium, block_starts, flat_parameters
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.kernels.helium.runs import load_name, store_name
from tvmicro.kernels.nodes import mean_shape
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.machine.assembly import WORD
from tvmicro.machine.expr import Expr, binary, constant, expr, maximum, minimum, select
from tvmicro.machine.ir import Function
from tvmicro.machine.isa.arm import HIGH, LOW
from tvmicro.machine.operands import Register
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

# By the bytes of an element. While its reach × count² < 2^30, a product with the reciprocal rounds as a division does.
_MAX_AVERAGED = {1: 2896, 2: 181}
_PARAMETERS = ("const uint8_t *base", "const int32_t *rows", "uint8_t *to", "int32_t height", "int32_t width")


@dataclass(frozen=True)
class Reduction:
    """What pooling and the mean share: the function for one window."""

    lanes: int
    vectors: int

    @classmethod
    def choices(cls, channels: int, widest: int) -> Iterator[Self]:
        for lanes in [lanes for lanes in (VECTOR, VECTOR // 2, WORD) if lanes <= min(channels, widest)][:1]:
            yield from (cls(lanes, vectors) for vectors in (1, 2, 4, 6) if lanes * vectors <= channels)

    @abstractmethod
    def _finish(self, code: Helium, node: Node, totals: list[Register]) -> None:
        """Leave each result at the bottom of its lane."""

    def _window(self, node: Node, target: Target, channels: int, size: tuple[int, int], *extra: str) -> Function:
        purpose = "Reduces `width` pixels from each of `height` rows, which start at `base + rows[y]`."
        code, item = Helium(target, "KERNEL_window", [*_PARAMETERS, *extra], purpose), node.output.dtype.itemsize
        (base, rows, to, height), bits, block = code.arguments, 8 * VECTOR // self.lanes, self.lanes * self.vectors
        is_max, starts = node.op.name == "max_pool", block_starts(channels, block)
        step, table, source, left = (code.take(LOW) for _ in range(4))
        totals = [code.take(VECTORS) for _ in range(self.vectors)]
        if len(starts) > 1:
            code.move(step, item * starts[1])
        with code.repeat(len(starts), counter=HIGH):
            for total in totals:
                code.splat(np.iinfo(node.output.dtype.name).min if is_max else 0, bits if is_max else 8, total)
            code.do("mov", table, rows)
            code.do("mov", left, height)
            with code.count_down(left, size[0]):
                code("add", base, code.read(table), into=source)
                with code.counted(size[1], count=code.stacked_argument(4)):
                    for total in totals:
                        values = code.read(source, load_name(item, self.lanes), VECTORS)
                        code.update(f"vmax.s{bits}" if is_max else f"vadd.i{bits}", total, values)
                    code.advance(source, item * (channels - block))
            self._finish(code, node, totals)
            for index, total in enumerate(totals):
                code.store(total, to, index * self.lanes * item, store_name(item, self.lanes))
            if len(starts) > 1:
                code.do("add", base, step)
                code.do("add", to, step)
                code.move(step, item * block)
        return code.finish()


@dataclass(frozen=True)
class HeliumPool(Reduction, RowKernel):
    family = "pool_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if not isinstance(node.op, ops.Pool) or node.inputs[0].is_constant:
            return
        window, is_max, result = node.op.window, node.op.kind == "max_pool", node.output
        suits = result.dtype in (np.int8, np.int16) and (
            is_max or math.prod(window.size) <= _MAX_AVERAGED[result.dtype.itemsize]
        )
        meets_input = all(max(window.before[n], window.after[n]) < window.size[n] for n in (0, 1))
        if suits and meets_input and window.dilation == (1, 1):
            yield from cls.choices(result.shape[3], VECTOR // result.dtype.itemsize if is_max else WORD)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.lanes * self.vectors}"

    def _finish(self, code: Helium, node: Node, totals: list[Register]) -> None:
        assert isinstance(node.op, ops.Pool)
        result = node.output
        if node.op.kind == "average_pool":
            reciprocal = code.fetch(code.stacked_argument(5))
            for total in totals:
                code.update("vqrdmulh.s32", total, reciprocal)
        limits = stored_range(node.op.clamp, result.dtype, result.scale, result.zero_point)
        for total in totals:
            code.clamp(total, *limits, 8 * result.dtype.itemsize)

    def build(self, node: Node, target: Target) -> Built:
        assert isinstance(node.op, ops.Pool)
        window, averages, pixel = node.op.window, node.op.kind == "average_pool", node.output.strides[0]
        reduce = self._window(
            node, target, node.output.shape[3], window.size, *(["int32_t reciprocal"] if averages else [])
        )
        code = Source("KERNEL", ROW_PARAMETERS)
        arena, inputs, outputs, rows = code.arguments
        with code.each("y", rows, trips=node.output.shape[1], by_rows=True) as y:
            top, height = code.let("top", inputs + y * window.stride[0]), code.let("height", window.size[0])
            if window.before[0] or window.after[0]:
                with code.loop(top[0].equals(PADDING_ROW), 0, (top, 1), (height, -1)):
                    pass
                with code.loop(top[height - 1].equals(PADDING_ROW), 0, (height, -1)):
                    pass
            with code.each("x", node.output.shape[2]) as x:
                left = code.named("left", x * window.stride[1] - window.before[1])
                width = expr(window.size[1])
                if window.before[1] or window.after[1]:
                    right, left = minimum(left + width, node.inputs[0].shape[2]), code.named("first", maximum(left, 0))
                    width = code.named("width", right - left)
                extra = [_reciprocal(code.named("count", height * width))] if averages else []
                code.call(reduce, arena + left * pixel, top, arena + outputs[y] + x * pixel, height, width, *extra)
        return Built(code.finish())


def _reciprocal(count: Expr) -> Expr:
    """Just above 1 / count, so that ties round away from zero."""
    quotient = binary("/", constant(2**31, "uint32_t"), count.cast("uint32_t"))
    return select(count > 1, quotient.cast("int32_t") + 1, 2**31 - 1)


@dataclass(frozen=True)
class HeliumMean(Reduction, Kernel):
    family = "mean_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if shape := mean_shape(node, wide=True):
            yield from cls.choices(shape[2], WORD)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.lanes * self.vectors}"

    def _finish(self, code: Helium, node: Node, totals: list[Register]) -> None:
        rescale = mean_rescale(node)
        for name, values in rescale.steps:
            for total in totals:
                rescale.apply(code, name, total, code.constant(int(values[0])))
        for total in totals:
            rescale.narrow(code, [total], map(code.constant, rescale.last_words))

    def build(self, node: Node, target: Target) -> Built:
        shape = mean_shape(node, wide=True)
        assert shape
        (batches, count, channels), code = shape, Source("KERNEL", flat_parameters(node))
        reduce, (data, result), row = (
            self._window(node, target, channels, (1, count)),
            code.arguments,
            code.array("row", "int32_t", 1),
        )
        with code.each("batch", batches) as batch:
            code.set(row[0], batch * (count * channels * node.output.dtype.itemsize))
            code.call(
                reduce, data.cast("const uint8_t *"), row, (result + batch * channels).cast("uint8_t *"), 1, count
            )
        return Built(code.finish())


def mean_rescale(node: Node) -> Rescale:
    """From the sum of the stored values."""
    data, (multiplier, shift) = node.inputs[0], mean_scaling(node)
    limits = np.iinfo(node.output.dtype.name)
    scaling = Requantization(np.array([multiplier]), np.array([shift]), node.output.zero_point, limits.min, limits.max)
    return Rescale.of(scaling, limits.bits).after(np.array([-data.zero_point * (data.size // node.output.size)]))
