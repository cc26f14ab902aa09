"""Depthwise convolutions. A tile is some pixels of one row, and SMLAD pairs up neighbouring taps."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

from tvmicro.graph import Layout, Node, ops
from tvmicro.kernels.base import PADDING_ROW, Built, added
from tvmicro.kernels.dsp.arithmetic import Arithmetic, arithmetic
from tvmicro.kernels.dsp.common import DspKernel
from tvmicro.kernels.dsp.depthwise_row import ROWS_IN_REGISTERS, DepthwiseRow, free_registers
from tvmicro.kernels.nodes import window_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.kernels.staging import pays_to_stage, stager
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.expr import select
from tvmicro.machine.ir import Function
from tvmicro.machine.source import Source
from tvmicro.targets import Target

_MAX_SUMS = 8
_MAX_VARIANTS = 4  # of a row's tiles, each with its own code
_WIDEST_WINDOW = 24  # a row's code grows with the square of it
_UNROLLS = (24, 64, 128)
_STYLES = ((False, False), (False, True), (True, False))  # planar, packed
_PLANAR = Layout(planar=True, wide=True)
_FILLED_AT_ONCE = 16  # bytes


@dataclass(frozen=True)
class DspDepthwise(DspKernel):
    family = "depthwise_dsp"
    fuses_table = True

    planar: bool  # the input has each channel's pixels together, as int16, so that one load gives two taps
    packed: bool  # weights are bytes: less flash, and no SMLAD
    pixels: int
    channels: int
    unroll: int  # products in the inner loop, at most
    staged: bool = added(False)  # the weights are first copied to scratch

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        for (planar, packed), tile, unroll in itertools.product(_STYLES, _tiles(node, target), _UNROLLS):
            if not (packed and node.inputs[1].zero_point) and not (planar and node.inputs[0].dtype.itemsize > 1):
                yield from cls(planar, packed, *tile, unroll)._and_staged(node, target)

    def _and_staged(self, node: Node, target: Target) -> Iterator[Self]:
        yield self
        if pays_to_stage(target, node.output.shape[1] * -(-node.output.shape[2] // self.pixels)):
            yield replace(self, staged=True)

    @classmethod
    def _favourites(cls, node: Node, target: Target) -> Iterator[Self]:
        if not (tiles := _tiles(node, target)):
            return
        window, width = window_of(node), node.output.shape[2]
        is_indexed = window.size[0] > ROWS_IN_REGISTERS

        def largest(planar: bool, packed: bool, unroll: int, most: int = _MAX_SUMS) -> Iterator[Self]:
            """The fewest tiles in a row, evenly, that leave a register to load ahead into."""
            small = [tile for tile in tiles if tile[0] <= most]
            small.sort(key=lambda tile: (-(-width // tile[0]), tile[0], -tile[1] if is_indexed else tile[1]))
            kernels = [cls(planar, packed, *tile, unroll) for tile in small]
            rows = ((kernel, kernel._row(node, target)[0]) for kernel in kernels)
            yield next(
                (k for k, row in rows if row.registers < row.free and row.variants <= _MAX_VARIANTS), kernels[-1]
            )

        unroll = _UNROLLS[1 if 0 < target.chip.code_cache.size < 2048 else 2]
        yield from next(largest(False, False, unroll))._and_staged(node, target)
        yield from largest(False, not node.inputs[1].zero_point, _UNROLLS[0], most=3)
        if window.size[1] > 1 and node.inputs[0].shape[2] > 1 and node.inputs[0].dtype.itemsize == 1:
            yield from next(largest(True, False, unroll))._and_staged(node, target)

    @property
    def name(self) -> str:
        style, staged = "_planar" if self.planar else "", "_staged" if self.staged else ""
        return f"{self.family}{style}_{self.pixels}x{self.channels}{staged}"

    @property
    def is_compact(self) -> bool:
        return self.unroll == _UNROLLS[0]

    def reads(self) -> Layout:
        return _PLANAR if self.planar else Layout()

    def writes(self, layout: Layout) -> bool:
        return True

    def _row(self, node: Node, target: Target) -> tuple[DepthwiseRow, Arithmetic]:
        numbers, data = arithmetic(node), node.inputs[0]
        assert numbers
        row = DepthwiseRow(
            window=window_of(node),
            data_shape=data.shape[2:],
            shape=node.output.shape[2:],
            data_strides=self.reads().strides(data.shape[2], data.shape[3], data.dtype.itemsize)[:2],
            strides=node.output.strides[:2],
            planar=self.planar,
            item=data.dtype.itemsize,
            pixels=self.pixels,
            channels=self.channels,
            unroll=self.unroll,
            packed=self.packed,
            epilogue=numbers.epilogue,
            free=free_registers(window_of(node), target),
        )
        return row, numbers

    def build(self, node: Node, target: Target) -> Built:
        (row, numbers), window, data = self._row(node, target), window_of(node), node.inputs[0]
        zero_point, height = 0 if self.planar else data.zero_point, node.output.shape[1]
        stream = row.stream(numbers, zero_point)
        staged_size = stream.nbytes if self.staged else 0
        row_size = self.reads().strides(data.shape[2], data.shape[3], data.dtype.itemsize)[2]
        padding_size = -(-row_size // _FILLED_AT_ONCE) * _FILLED_AT_ONCE if window.before[0] or window.after[0] else 0

        scratch = ["void *scratch"] if staged_size + padding_size else []
        scratch = ["int32_t first", *scratch] if self.staged else scratch
        code = Source("KERNEL", [*ROW_PARAMETERS, "const int32_t *weights", *numbers.epilogue.parameters, *scratch])
        arena, table, out, rows, weights, *entries = code.arguments[: 5 + len(numbers.tables)]
        if setup := stager(target, staged_size) if self.staged else None:
            with code.when(code.arguments[-2].equals(0), 1):
                code.call(setup, weights, code.arguments[-1])
            weights = code.arguments[-1]
        if padding_size:
            padding = code.let("padding", code.arguments[-1].cast("uint8_t *") + staged_size)
            last = table[(rows - 1) * window.stride[0] + window.extent(0) - 1]
            with code.when(select(table[0] < last, table[0], last).equals(PADDING_ROW)):
                code.call(_filler(target, padding_size, zero_point), padding)
        with code.each("y", rows, trips=height, rereads=True, by_rows=True) as y:
            taps = code.array("taps", "const void *", window.size[0])
            with code.each("k", window.size[0]) as k:
                offset = code.let("offset", table[y * window.stride[0] + k * window.dilation[0]])
                place = arena + offset
                code.set(taps[k], select(offset.equals(PADDING_ROW), padding, place) if padding_size else place)
            code.call(row.routine(target, stream.nbytes), taps, weights, arena + out[y], *entries)
        return Built(code.finish(), (stream, *numbers.tables), staged_size + padding_size, setup=setup)


@lru_cache(maxsize=256)
def _filler(target: Target, size: int, byte: int) -> Function:
    code = Assembly(target, "KERNEL_pad", ["uint8_t *to"], "Makes the row that stands for padding.")
    (to,), word = code.arguments, code.constant((byte & 0xFF) * 0x01010101)
    with code.repeat(size // _FILLED_AT_ONCE, [word], counter=code.isa.general):
        for _ in range(_FILLED_AT_ONCE // WORD):
            code.store(word, to)
            code.advance(to, WORD)
    return code.finish()


def _tiles(node: Node, target: Target) -> list[tuple[int, int]]:
    """Pixels and channels. A tile starts on a whole input channel, and leaves registers for its operands."""
    if not isinstance(node.op, ops.Depthwise) or node.op.window.size[1] > _WIDEST_WINDOW or not arithmetic(node):
        return []
    (width, channels), most = node.output.shape[2:], min(free_registers(node.op.window, target) - 3, _MAX_SUMS)
    multiplier = channels // node.inputs[0].shape[3]
    counts = [count for count in range(multiplier, most + 1, multiplier) if channels % count == 0]
    return [(pixels, count) for count in counts for pixels in range(1, min(most // count, width) + 1)]
