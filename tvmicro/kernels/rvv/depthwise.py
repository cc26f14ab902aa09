"""Depthwise convolution. Neighbouring pixels share each load of an input, and a few weights stay in registers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Array, ops
from tvmicro.kernels.rvv.family import VectorKernel, in_bytes
from tvmicro.kernels.rvv.vectors import LANES, Vectors
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.scalar.staging import Staging
from tvmicro.kernels.scalar.tiling import split
from tvmicro.kernels.stream import WORD, Field
from tvmicro.machine.operands import Register

_MAX_PIXELS = 8
_SUM_REGISTERS = 20
_MAX_ROW_PRODUCTS = 160


@dataclass(frozen=True)
class VectorDepthwise(VectorKernel):
    family = "depthwise_rvv"

    @classmethod
    def accepts(cls, op: ops.Op) -> bool:
        return isinstance(op, ops.Depthwise)

    @classmethod
    def configurations(cls, layer: ScalarLayer) -> Iterator[Self]:
        most = min(layer.result.shape[2], _MAX_PIXELS, _MAX_ROW_PRODUCTS // layer.window.size[1])
        for lanes in LANES if layer.channels == layer.data.shape[3] else ():
            if lanes < 2 * max(layer.channels, LANES[0]):
                yield from (cls(lanes, n + 1) for n in range(min(_SUM_REGISTERS // Vectors(lanes).registers(4), most)))

    @classmethod
    def favourites(cls, layer: ScalarLayer) -> Iterator[Self]:
        kernels, width = list(cls.configurations(layer)), layer.result.shape[2]
        for lanes in sorted({kernel.lanes for kernel in kernels})[-2:]:
            fitting = (kernel for kernel in kernels if kernel.lanes == lanes)
            yield min(fitting, key=lambda k: (-(-width // k.pixels), width % k.pixels > 0, k.pixels))

    def input_step(self, lanes: int) -> int:
        return lanes

    def weights(self, layer: ScalarLayer, filters: Array) -> Field:
        return in_bytes(filters, 2)

    def accumulate(self, code: Scalar, staging: Staging, vectors: Vectors, sums: Sequence[Register]) -> None:
        ((height, pitch), (width, spacing)), (inputs, _, table) = staging.rows.axes, code.arguments
        stride = staging.layer.window.stride[1] * staging.layer.data.shape[3]
        held = min((32 - len(sums) * vectors.registers(4)) // vectors.registers(2) - 2, width)
        with code.across(inputs, height, pitch), vectors.borrow(code, 2, held + 1) as (wide, *weights):
            for columns in split(range(width), held):
                products = defaultdict(list)
                for column, weight in zip(columns, weights, strict=False):
                    vectors.read(code, weight, 2, table)
                    for pixel, total in enumerate(sums):
                        products[column * spacing + pixel * stride].append((weight, total))
                for offset, takers in sorted(products.items()):
                    with vectors.borrow(code, 1) as (stored,):
                        vectors.load(code, stored, 1, inputs, offset)
                        code.do("vsext.vf2", wide, stored)
                    for weight, total in takers:
                        code.do("vwmacc.vv", total, weight, wide)
            code.advance(inputs, pitch)
        code.advance(inputs, -height * pitch)
        code.advance(table, -2 * height * width * vectors.count % WORD)
