"""The frame of the convolutions that read their input as it is, for one tile of channels after another."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

from tvmicro.graph import Array
from tvmicro.kernels.base import Built, added
from tvmicro.kernels.scalar.epilogue import Epilogue
from tvmicro.kernels.scalar.family import ScalarKernel
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.scalar.pooling import raise_word, store_pixel
from tvmicro.kernels.scalar.staging import Staging, row_routine
from tvmicro.kernels.scalar.tiling import Axis, Blocks, split, tiles
from tvmicro.kernels.stream import WORD, Field
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Address, Register

Sums = Sequence[Register]

_TILES_TO_STAGE = 3
_MOST_STAGED = 1024


class Patch(NamedTuple):
    """What a tile works with."""

    code: Scalar
    layer: ScalarLayer
    inputs: Register
    signed: bool
    axes: Sequence[Axis]
    table: Register
    slots: Sequence[Address] = ()  # words of the frame that all tiles of a pixel share

    @property
    def stride(self) -> int:
        return self.layer.step * self.layer.pool[1]


@dataclass(frozen=True)
class DirectKernel(ScalarKernel):
    """To pool, a row of the output takes a pass for each place in a block. Scratch has the largest sums so far."""

    fuses_pool = fuses_table = True

    lanes: int  # channels in a tile
    unroll: int
    blocks: int = added(1)
    pixels: int = added(1)  # that share each load of weights
    staged: int = added(0)  # whether rows are copied even with no window, to make them unsigned

    def stagings(self, layer: ScalarLayer) -> list[Self]:
        """Itself, and then where that saves cycles for a little scratch, the same on staged rows."""
        staging = self.staging(layer)
        pays = layer.channels >= _TILES_TO_STAGE * self.lanes and layer.pixels > 1 and layer.window.stride[1] == 1
        is_new = replace(staging, is_forced=True).rows.flips and not staging.rows.flips
        return [self, replace(self, staged=1)] if pays and is_new and staging.rows.length <= _MOST_STAGED else [self]

    @abstractmethod
    def staging(self, layer: ScalarLayer) -> Staging: ...

    @abstractmethod
    def offset(self, staging: Staging) -> Array | int:
        """What a tile's results have beyond the sums over stored inputs."""

    @abstractmethod
    def registers(self, layer: ScalarLayer, lanes: int) -> int:
        """That hold the sums of one pixel of a tile."""

    @abstractmethod
    def weights(self, staging: Staging, filters: Array) -> Field:
        """From (tiles, taps, lanes)."""

    def prepare(self, patch: Patch) -> Patch:
        """Work that all the tiles of a pixel share."""
        return patch

    @abstractmethod
    def accumulate(self, patch: Patch, sums: Sequence[Sums], lanes: int) -> list[Iterator[Register]]:
        """Emit the products now. Each pixel's result, as it is read, emits what brings a lane's sum to a register."""

    def program(self, layer: ScalarLayer) -> Built:
        staging = replace(self.staging(layer), is_forced=bool(self.staged))
        epilogue = layer.epilogue(self.offset(staging))
        blocks = Blocks.of(layer, epilogue, self.lanes, self.blocks, partial(self.weights, staging))
        parts = staging, epilogue, blocks
        return staging.around(partial(self._row, *parts), blocks, partial(self._pooled_row, *parts))

    def _row(self, staging: Staging, epilogue: Epilogue, blocks: Blocks, channels: int, suffix: str) -> Function:
        layer, code, size = staging.layer, row_routine(staging.layer, suffix), WORD if staging.layer.block > 1 else 1
        inputs, outputs, table = code.arguments
        plain = Patch(
            code, layer, inputs, not staging.rows.flips, [*staging.rows.axes, (layer.data.shape[3], 1)], table
        )
        epilogue.begin(code, table)
        for _, spans, pixels in tiles(layer.result.shape[2], self.pixels):
            with code.across(outputs, spans, size * pixels * layer.channels, rereads=True):
                patch = self.prepare(plain)
                for _, count, lanes in tiles(channels, self.lanes):
                    with code.across(outputs, count, size * lanes):
                        self._tile(patch, epilogue, outputs, pixels, lanes)
                        code.advance(outputs, size * lanes)
                code.advance(inputs, pixels * patch.stride)
                code.advance(outputs, size * (pixels * layer.channels - channels))
                code.advance(table, -blocks.size(channels))
        return code.finish()

    def _pooled_row(self, staging: Staging, epilogue: Epilogue, blocks: Blocks, channels: int, suffix: str) -> Function:
        parameters, layer = ["const int32_t *largest", "int8_t *out", "const int32_t *weights"], staging.layer
        code = layer.routine(f"pooled{suffix}", parameters, "One row of the output, from the largest sums.")
        largest, outputs, table = code.arguments
        epilogue.begin(code, table)
        with code.across(outputs, layer.result.shape[2], layer.channels, rereads=True):
            for _, count, lanes in tiles(channels, self.lanes):
                with code.across(outputs, count, lanes):
                    code.advance(table, blocks.size(lanes) - lanes * epilogue.row_size)
                    store_pixel(code, epilogue, lanes, [0])
                    code.advance(largest, WORD * lanes)
                    code.advance(outputs, lanes)
            code.advance(largest, WORD * (layer.channels - channels))
            code.advance(outputs, layer.channels - channels)
            code.advance(table, -blocks.size(channels))
        return code.finish()

    def _tile(self, patch: Patch, epilogue: Epilogue, outputs: Register, pixels: int, lanes: int) -> None:
        code, size = patch.code, self.registers(patch.layer, lanes)
        with code.sums(pixels * size) as sums:
            with code.parked(outputs):
                results = self.accumulate(patch, split(sums, size), lanes)
            if patch.layer.block > 1:
                for pixel, values in enumerate(results):
                    for at, value in enumerate(values, pixel * patch.layer.channels):
                        raise_word(code, Address(outputs, WORD * at), value)
                code.advance(patch.table, lanes * epilogue.row_size)
                return
            for pixel, values in enumerate(results):
                if pixel:
                    code.advance(patch.table, -lanes * epilogue.row_size)
                rows = code.records(patch.table, lanes, epilogue.row_size)
                for lane, (value, row) in enumerate(zip(values, rows, strict=True)):
                    with epilogue.channel(code, patch.table, row) as finish:
                        code.store_byte(finish(value), outputs, pixel * patch.layer.channels + lane)
