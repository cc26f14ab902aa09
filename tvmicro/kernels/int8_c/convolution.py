"""Convolutions of any window, grouped and depthwise ones too."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, RowKernel
from tvmicro.kernels.int8_c.common import Portable
from tvmicro.kernels.int8_c.windows import Taps
from tvmicro.kernels.layer import QuantizedLayer
from tvmicro.kernels.nodes import filters_of, has_four_bits, has_int8_operands, window_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.machine.expr import Expr, variable
from tvmicro.machine.operands import Region
from tvmicro.targets import Target

_TILES = (1, 2, 4, 8)
_REGISTER_TILE = 4  # more sums than this spill on a Cortex-M
_MAX_UNROLLED = 8
_CONSTANTS = {"weights": "int8_t", "bias": "int32_t", "multipliers": "int32_t", "shifts": "int8_t"}


def _group(node: Node) -> tuple[int, int]:
    """The input and output channels of one group."""
    inputs, outputs = node.inputs[0].shape[3], node.output.shape[3]
    groups = node.op.groups if isinstance(node.op, ops.Conv) else inputs
    return inputs // groups, outputs // groups


@dataclass(frozen=True)
class _Convolution(RowKernel):
    fuses_table = True
    keeps_weights_apart = True
    weights_per_byte: ClassVar = 1

    tile: int  # output channels that are summed together
    unroll: bool  # the taps of one row of the window

    @classmethod
    def _choices(cls, node: Node, channels: int) -> Iterator[Self]:
        unrolls = (False, True) if 1 < window_of(node).size[1] <= _MAX_UNROLLED else (False,)
        return (cls(tile, unroll) for tile in _TILES if channels % tile == 0 for unroll in unrolls)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """The smallest, and those with the most sums that registers hold."""
        fitting = [kernel for kernel in cls.candidates(node, target) if kernel.tile <= _REGISTER_TILE]
        return (kernel for kernel in fitting if kernel is fitting[0] or kernel.tile == fitting[-1].tile)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.tile}{'_unrolled' if self.unroll else ''}"

    def _packed(self, weights: Array) -> Array:
        """The last axis has a tile's channels."""
        return weights

    def _weight(self, factors: Expr, lane: int) -> Expr:
        return factors[lane]

    def build(self, node: Node, target: Target) -> Built:
        layer, window, filters = QuantizedLayer.of(node), window_of(node), filters_of(node)
        assert layer
        scaling, (_, height, width, channels) = layer.scaling, node.output.shape
        # Padding counts as the zero point, so only without it can that move into the bias.
        folded = 0 if any(window.before + window.after) else layer.input_zero
        per_channel = bool(np.ptp(scaling.multipliers) or np.ptp(scaling.shifts))

        tables = [variable(name, f"const {type} *", Region.WEIGHTS) for name, type in _CONSTANTS.items()]
        assert isinstance(node.op, ops.Conv | ops.Depthwise)
        entries = [node.op.table.apply(np.arange(-128, 128))] if node.op.table else []
        code = Portable(target, [*ROW_PARAMETERS, *tables, *("const int8_t *entries" for _ in entries)])
        arena, _, out, rows, weights, bias, multipliers, shifts = code.arguments[:8]
        with code.each("y", rows, trips=height, rereads=True, by_rows=True) as y:
            result = code.let("result", arena.cast("int8_t *") + out[y])
            with code.each("x", width, rereads=True) as x:
                taps = code.let("taps", weights)
                with code.each("c", channels, self.tile) as c:
                    sums = [code.let(f"sum{lane}", bias[c + lane]) for lane in range(self.tile)]
                    self._accumulate(code, node, sums, taps, (y, x, c), layer.input_zero - folded)
                    for lane, total in enumerate(sums):
                        channel = c + lane if per_channel else 0
                        code.rescale(total, multipliers[channel], shifts[channel], scaling.shifts)
                        code.clamp(total, scaling.low - scaling.zero_point, scaling.high - scaling.zero_point)
                        value = total + scaling.zero_point
                        code.set(result[lane], code.arguments[-1][value + 128] if entries else value.cast("int8_t"))
                    code.set(result, result + self.tile)

        kept = slice(None if per_channel else 1)
        constants = (
            self._packed(np.moveaxis(filters.reshape(-1, self.tile, *filters.shape[1:]), 1, -1)),
            layer.folded_bias(folded).astype(np.int32),
            scaling.multipliers[kept].astype(np.int32),
            scaling.shifts[kept].astype(np.int8),
        )
        return code.built(*constants, *entries)

    def _accumulate(
        self, code: Portable, node: Node, sums: list[Expr], taps: Expr, place: tuple[Expr, Expr, Expr], zero: int
    ) -> None:
        """Adds one window's products to the sums, and moves `taps` past their weights."""
        (arena, table, *_), (y, x, c), window = code.arguments, place, Taps(code, node)
        (depth, outputs), channels = _group(node), node.inputs[0].shape[3]
        tap_bytes = self.tile // self.weights_per_byte
        group = c.cast("uint32_t") // outputs * depth if depth < channels and c.number is None else 0
        with code.each("ky", window.size[0]) as ky:
            offset = code.let("offset", table[y * window.stride[0] + ky * window.dilation[0]])
            with window.unless_padding(offset):
                row = code.let("row", arena.cast("const int8_t *") + offset + group)
                for kx, column in window.columns(window.left(x), self.unroll):
                    with code.each("i", depth) as i:
                        values = code.named("values", row + (column * channels + i))
                        factors = code.named("factors", taps + (kx * depth + i) * tap_bytes)
                        for lane, total in enumerate(sums):
                            weight = self._weight(factors, lane) - node.inputs[1].zero_point
                            code.set(total, total + (values[lane // outputs] - zero) * weight)
            code.set(taps, taps + window.size[1] * depth * tap_bytes)


@dataclass(frozen=True)
class PortableConv(_Convolution):
    family = "conv_c"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Conv) and has_int8_operands(node):
            yield from cls._choices(node, _group(node)[1])


@dataclass(frozen=True)
class PackedConv(_Convolution):
    """For weights that fit four bits, where flash counts for more than time."""

    family = "conv_c_int4"
    keeps_weights_apart = False
    weights_per_byte: ClassVar = 2

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Conv) and has_int8_operands(node):
            weights = node.inputs[1].value
            if has_four_bits(weights):
                yield from (kernel for kernel in cls._choices(node, _group(node)[1]) if kernel.tile > 1)

    def _packed(self, weights: Array) -> Array:
        return np.asarray(weights[..., 1::2] * 16 | weights[..., ::2] & 15, np.int8)

    def _weight(self, factors: Expr, lane: int) -> Expr:
        pair = factors[lane // 2]
        return (pair if lane % 2 else (pair * 16).cast("int8_t")) >> 4


@dataclass(frozen=True)
class PortableDepthwise(_Convolution):
    family = "depthwise_c"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Depthwise) and has_int8_operands(node):
            multiplier = _group(node)[1]
            yield from cls._choices(node, node.output.shape[3] if multiplier == 1 else multiplier)
