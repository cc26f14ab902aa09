"""The frame of the convolutions that compute one pixel at a time, some channels after another."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.assembly import WORD
from tvmicro.kernels.thumb.emitter import Cursor, Thumb
from tvmicro.kernels.thumb.epilogue import Epilogue
from tvmicro.kernels.thumb.family import Axis, Built, ThumbKernel, by_tile, tiles
from tvmicro.kernels.thumb.layer import Layer
from tvmicro.kernels.thumb.staging import Staging, row_function
from tvmicro.targets import Target


class Patch(NamedTuple):
    """What a core works with."""

    asm: Thumb
    layer: Layer
    inputs: Cursor
    axes: Sequence[Axis]
    table: Cursor
    slot: str  # a word in the frame, kept for the whole pixel


@dataclass(frozen=True)
class DirectKernel(ThumbKernel):
    lanes: int  # channels in a tile
    unroll: int

    @abstractmethod
    def registers(self, layer: Layer, lanes: int) -> int:
        """That hold the sums of a tile."""

    @abstractmethod
    def weights(self, layer: Layer, filters: Array) -> Array:
        """From (tiles, taps, lanes), a row of words for each tile."""

    def prepare(self, patch: Patch) -> None:
        """Work that all the tiles of a pixel share."""

    @abstractmethod
    def accumulate(self, patch: Patch, sums: Sequence[str], lanes: int) -> Iterator[str]:
        """Emit the products now. The result, as it is read, emits what brings each lane's sum into a register."""

    def build(self, layer: Layer, epilogue: Epilogue, target: Target) -> Built:
        staging, asm = Staging(layer), row_function(target)
        inputs, outputs, table = map(asm.cursor, asm.arguments)
        patch = Patch(asm, layer, inputs, [*staging.axes, (layer.data.shape[3], 1)], table, asm.slot())
        parts = []
        epilogue.begin(asm, table)
        with outputs.loop(layer.result.shape[2], layer.channels):
            self.prepare(patch)
            for first, count, lanes in tiles(layer.channels, self.lanes):
                chosen = slice(first, first + count * lanes)
                weights = self.weights(layer, by_tile(layer.filters[chosen], lanes))
                parts.append(np.hstack([weights, epilogue.rows[chosen].reshape(count, -1)]).ravel())
                with outputs.loop(count, lanes), asm.sums(self.registers(layer, lanes)) as sums:
                    with outputs.parked():
                        results = self.accumulate(patch, sums, lanes)
                    for lane, value in enumerate(results):
                        with epilogue.channel(asm, table, 1) as finish:
                            finish(value)
                        outputs.store_byte(value, lane)
                    outputs.advance(lanes)
            inputs.advance(layer.window.stride[1] * layer.data.shape[3])
            table.advance(-WORD * sum(map(len, parts)))
        return staging.around(asm, np.concatenate([epilogue.header, *parts]))
