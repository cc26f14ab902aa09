"""Depthwise convolution. A tile is some pixels of one channel, which share inputs, or some channels of one pixel."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from tvmicro.graph import Array, ops
from tvmicro.kernels.base import Built
from tvmicro.kernels.scalar.epilogue import Epilogue
from tvmicro.kernels.scalar.family import ScalarKernel
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.scalar.staging import Staging, row_routine
from tvmicro.kernels.scalar.tiling import Blocks, split, tiles
from tvmicro.kernels.stream import WORD, Field, as_words
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder, Register
from tvmicro.targets import Feature

_COMPACT_TILE = 2
_LEAST_REUSE = 12  # pixels; with fewer, words take longer to read from flash than they save
_MAX_SUMS = 12
_UNROLLED_PRODUCTS = 128  # larger tiles loop over the window's rows
_MAX_ROW_PRODUCTS = 160

_Uses = Sequence[list[tuple[int, Register]]]
"""For each weight of one row of the window, the inputs that it multiplies and the sums that take the products."""


def _multiplier(layer: ScalarLayer) -> int:
    return layer.channels // layer.data.shape[3]


@dataclass(frozen=True)
class Depthwise(ScalarKernel):
    fuses_table = True

    pixels: int
    channels: int
    widened: bool  # weights are words, so that one instruction loads several

    @classmethod
    def accepts(cls, op: ops.Op) -> bool:
        return isinstance(op, ops.Depthwise)

    @classmethod
    def configurations(cls, layer: ScalarLayer) -> Iterator[Self]:
        # With nothing to unpack, a sum can have the guest's register.
        most = layer.most_sums + min(layer.idioms.beside_sums, 1)
        sizes = range(1, min(most, _MAX_SUMS, _MAX_ROW_PRODUCTS // layer.window.size[1]) + 1)
        shapes = [(size, 1) for size in sizes if size <= layer.result.shape[2]]
        shapes += [(1, size) for size in sizes[1:] if size <= layer.channels and _multiplier(layer) == 1]
        formats = (True,) if layer.numbers.weight_zero else (True, False)
        return (cls(pixels, channels, widened) for pixels, channels in shapes for widened in formats)

    @classmethod
    def favourites(cls, layer: ScalarLayer) -> Iterator[Self]:
        kernels, width = list(cls.configurations(layer)), layer.result.shape[2]
        if width == 1:
            best = max(kernels, key=lambda k: (k.channels <= 4, k.channels), default=None)
        else:
            room = layer.most_sums + 4 - min(layer.window.size[1], 5) if layer.idioms.beside_sums else _MAX_SUMS
            fitting = [k for k in kernels if k.pixels <= room]
            best = min(fitting, key=lambda k: (-(-width // k.pixels), width % k.pixels > 0, k.pixels), default=None)
        if best:
            yield best if layer.pixels >= _LEAST_REUSE else replace(best, widened=bool(layer.numbers.weight_zero))
            narrow = bool(layer.numbers.weight_zero)
            yield cls(min(best.pixels, _COMPACT_TILE), min(best.channels, _COMPACT_TILE), narrow)

    def program(self, layer: ScalarLayer) -> Built:
        staging = Staging(layer)
        epilogue = layer.epilogue(staging.surplus)
        blocks = Blocks.of(layer, epilogue, self.channels, 1, self._weights)
        return staging.around(lambda *_: self._row(staging, epilogue, blocks.size(layer.channels)), blocks)

    def _weights(self, filters: Array) -> Field:
        if self.widened:
            return Field(filters[0].size, lambda: filters)
        return Field(-(-filters[0].size // WORD), lambda: as_words(filters.reshape(len(filters), -1)))

    def _row(self, staging: Staging, epilogue: Epilogue, table_size: int) -> Function:
        layer, code = staging.layer, row_routine(staging.layer)
        inputs, outputs, table = code.arguments
        depth, multiplier = layer.data.shape[3], _multiplier(layer)
        epilogue.begin(code, table)
        for _, spans, pixels in tiles(layer.result.shape[2], self.pixels):
            with code.across(outputs, spans, pixels * layer.channels, rereads=True):
                for _, count, channels in tiles(depth, self.channels):
                    with code.across(outputs, count, channels * multiplier):
                        with code.across(outputs, multiplier, channels), code.sums(pixels * channels) as sums:
                            self._accumulate(code, staging, split(sums, pixels))
                            code.advance(inputs, channels if multiplier == 1 else 0)
                            code.flush()
                            self._store(code, layer, epilogue, split(sums, pixels))
                        code.advance(inputs, 0 if multiplier == 1 else channels)
                code.advance(inputs, (pixels * layer.window.stride[1] - 1) * depth)
                code.advance(outputs, (pixels - 1) * layer.channels)
                code.advance(table, -table_size)
        return code.finish()

    def _store(self, code: Scalar, layer: ScalarLayer, epilogue: Epilogue, sums: Sequence[Sequence[Register]]) -> None:
        _, outputs, table = code.arguments
        for totals, row in zip(sums, code.records(table, len(sums), epilogue.row_size), strict=True):
            with epilogue.channel(code, table, row, room=2 if len(totals) > 1 else None) as finish:
                for total, at in zip(totals, code.records(outputs, len(totals), layer.channels, 1), strict=True):
                    with code.editing(total) as value:
                        code.store_byte(finish(value), outputs, at)
            code.advance(outputs, 1 - len(totals) * layer.channels)

    def _accumulate(self, code: Scalar, staging: Staging, sums: Sequence[Sequence[Register]]) -> None:
        ((height, pitch), (width, spacing)), (inputs, _, table) = staging.rows.axes, code.arguments
        stride = staging.layer.step
        uses = [
            [(column * spacing + pixel * stride + channel, total) for pixel, total in enumerate(totals)]
            for column in range(width)
            for channel, totals in enumerate(sums)
        ]
        unset = [total for totals in sums for total in totals]
        trips = height if height * width * len(unset) > _UNROLLED_PRODUCTS else 1
        while trips > 1 and unset:
            code.copy(unset.pop(), code.constant(0))
        for _ in range(height // trips):
            with code.across(inputs, trips, pitch):
                self._multiply(code, uses, unset, not staging.rows.flips)
                code.advance(inputs, pitch)
        code.advance(inputs, -height * pitch)
        if not self.widened:
            code.advance(table, -height * len(uses) % WORD)

    def _multiply(self, code: Scalar, uses: _Uses, unset: list[Register], signed: bool) -> None:
        """Hold as many weights as fit, and load each input once for all of them."""
        room = 2 if code.product_room or (code.most_sharers == 1 and len(uses[0]) > 1) else 1
        batches = -(-len(uses) // (code.free() - room))
        for batch in split(uses, -(-len(uses) // batches)):
            with self._held_weights(code, len(batch), room) as weights:
                products = defaultdict(list)
                for weight, pairs in zip(weights, batch, strict=True):
                    for offset, total in pairs:
                        products[offset].append((weight, total))
                for offset, takers in sorted(products.items()):
                    value = code.load_byte(code.arguments[0], offset, signed)
                    for index, (weight, total) in enumerate(takers, 1):
                        code.multiply_add(total, value, weight, first=total in unset, spend=index == len(takers))
                        if total in unset:
                            unset.remove(total)

    @contextmanager
    def _held_weights(self, code: Scalar, count: int, room: int) -> Iterator[list[Holder]]:
        table = code.arguments[2]
        if self.widened:
            with code.words(table, count, room) as words:
                yield list(words)
        else:
            yield [code.load_byte(table, offset) for offset in range(count)]
            code.advance(table, count)


class ThumbDepthwise(Depthwise):
    family, needs = "depthwise_thumb", Feature.THUMB


class Rv32Depthwise(Depthwise):
    family, needs = "depthwise_rv32", Feature.RISCV
