"""The frame of the convolutions: tiles of channels by pixels, on the scalar kernels' staged rows."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tvmicro.graph import Array
from tvmicro.graph.attributes import NO_POOL
from tvmicro.kernels.base import Built
from tvmicro.kernels.fixed_point import Requantization
from tvmicro.kernels.nodes import over_pooled_rows
from tvmicro.kernels.rvv.vectors import Vectors, round_halves_up
from tvmicro.kernels.scalar.family import ScalarKernel
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.scalar.staging import Staging, row_routine
from tvmicro.kernels.scalar.tiling import Blocks, by_tile, tiles
from tvmicro.kernels.stream import WORD, Field, Run, as_words
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Register
from tvmicro.targets import Feature

_MAX_NUDGED_SHIFT = 11


def _steps(scaling: Requantization) -> list[tuple[str, Array]]:
    """What is done to the sums, each with a word for every channel. The last also narrows them."""
    left, right = np.maximum(scaling.shifts, 0), np.maximum(-scaling.shifts, 0)
    steps = [("vsll.vv", left)] if left.any() else []
    steps.append(("vsmul.vv", scaling.multipliers))
    if scaling.low >= scaling.zero_point:  # negative ties round the wrong way, but those results are clamped
        return [*steps, ("vnclip.wv", right)]
    # A factor just above 2^-shift pushes ties away from zero, and moves no other result below 512. Before it, a
    # longer shift drops its surplus bits towards zero, which keeps each value on its side of every tie.
    nudged = np.minimum(right, _MAX_NUDGED_SHIFT)
    if (surplus := right - nudged).any():
        steps.append(("vdiv.vv", 1 << surplus))
    return [*steps, ("vsmul.vv", np.minimum((1 << (31 - nudged)) + 1, 2**31 - 1))]


def in_bytes(values: Array, width: int) -> Field:
    """With a row for each tile."""
    rows = values.reshape(len(values), -1)
    return Field(
        -(-rows.shape[1] * width // WORD), lambda: as_words(rows.astype(f"<i{width}", order="C").view(np.uint8))
    )


def _by_blocks(layer: ScalarLayer) -> ScalarLayer:
    """Its window covers all the rows of a pooling's block, so that they are staged together."""
    return replace(layer, window=over_pooled_rows(layer.window, layer.pool[0]), pool=NO_POOL)


@dataclass(frozen=True)
class VectorKernel(ScalarKernel):
    needs = Feature.RISCV_VECTOR
    fuses_table = True

    lanes: int  # channels in a tile
    pixels: int  # of the output. With a pooling, each has a sum for every pixel of its block.

    @abstractmethod
    def weights(self, layer: ScalarLayer, filters: Array) -> Field:
        """From (tiles, taps, lanes)."""

    @abstractmethod
    def accumulate(self, code: Scalar, staging: Staging, vectors: Vectors, sums: Sequence[Register]) -> None:
        """With elements of two bytes, and the table at the tile's weights."""

    def block_count(self) -> int:
        return 1

    def input_step(self, lanes: int) -> int:
        """From one tile of a pixel to the next."""
        return 0

    def program(self, layer: ScalarLayer) -> Built:
        entries = np.frombuffer(layer.table.entries if layer.table else b"", "<i4")
        header = Field(len(entries), entries.copy)
        blocks = Blocks(layer, self.lanes, self.block_count(), partial(self._run, layer), header)
        return Staging(_by_blocks(layer)).around(partial(self._row, Staging(layer), blocks), blocks)

    def _run(self, layer: ScalarLayer, first: int, count: int, lanes: int) -> Run:
        def column(values: Array, width: int = WORD) -> Field:
            return in_bytes(values[first : first + count * lanes].reshape(count, lanes), width)

        steps = _steps(layer.numbers.scaling)
        factors = {
            f"step{n}": column(values, 2 if name == "vnclip.wv" else 4) for n, (name, values) in enumerate(steps)
        }
        weights = self.weights(layer, by_tile(layer, first, count, lanes))
        return Run(count, bias=column(layer.numbers.folded_bias()), weights=weights, **factors)

    def _row(self, staging: Staging, blocks: Blocks, channels: int, suffix: str) -> Function:
        layer, code = staging.layer, row_routine(staging.layer, suffix)
        inputs, outputs, table = code.arguments
        round_halves_up(code)
        if entries := code.take() if layer.table else None:
            code.add(table, 0, into=entries)
            code.advance(table, WORD * blocks.header.words)
        for _, spans, pixels in tiles(layer.result.shape[2], self.pixels):
            with code.across(outputs, spans, pixels * layer.channels, rereads=True):
                for _, count, lanes in tiles(channels, self.lanes):
                    with code.across(outputs, count, lanes):
                        self._tile(code, staging, Vectors(lanes), pixels, entries)
                        code.advance(outputs, lanes)
                        code.advance(inputs, self.input_step(lanes))
                code.advance(inputs, pixels * layer.pool[1] * layer.step - self.input_step(channels))
                code.advance(outputs, pixels * layer.channels - channels)
                code.advance(table, -blocks.size(channels))
        return code.finish()

    def _tile(self, code: Scalar, staging: Staging, vectors: Vectors, pixels: int, entries: Register | None) -> None:
        layer, (_, outputs, table) = staging.layer, code.arguments
        scaling = layer.numbers.scaling
        with vectors.borrow(code, 4, pixels * layer.block) as own:
            vectors.begin(code, 2)
            for total in own:
                vectors.load(code, total, 4, table)
            code.advance(table, WORD * vectors.count)
            self.accumulate(code, staging, vectors, own)
            vectors.switch(code, 4)
            sums, steps = own[:: layer.block], _steps(scaling)
            for index, total in enumerate(own):
                if index % layer.block:
                    code.do("vmax.vv", largest := sums[index // layer.block], largest, total)
            halves = [vectors.part(total, 2) for total in sums]
            for name, _ in steps:
                width, results = (2, halves) if name == "vnclip.wv" else (4, sums)
                if width == 2:
                    vectors.switch(code, 2)
                with vectors.borrow(code, width) as (factors,):
                    vectors.read(code, factors, width, table)
                    code.advance(table, -width * vectors.count % WORD)
                    for result, total in zip(results, sums, strict=True):
                        code.do(name, result, total, factors)
            if steps[-1][0] != "vnclip.wv":
                vectors.switch(code, 2)
                for half, total in zip(halves, sums, strict=True):
                    code.do("vnclip.wi", half, total, 0)
            for half in halves if scaling.zero_point else ():
                code.do("vsadd.vx", half, half, code.constant(scaling.zero_point))
            vectors.store_bytes(code, halves, scaling.low, scaling.high, outputs, layer.channels, entries)
