"""The loops around a routine that computes one row of int8 from the rows under its window."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tvmicro.graph import Array
from tvmicro.kernels.base import Built
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.scalar.rows import Rows
from tvmicro.kernels.scalar.tiling import Blocks, tiles
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.machine.assembly import WORD
from tvmicro.machine.expr import Expr
from tvmicro.machine.ir import Function
from tvmicro.machine.source import Source
from tvmicro.targets import Target

_ZEROS = 4  # registers

Routine = Callable[[int, str], Function]
"""Makes that for a block of so many channels, with a suffix to its name."""


def row_source(has_scratch: bool) -> Source:
    return Source("KERNEL", [*ROW_PARAMETERS, "const int32_t *weights", *(["void *scratch"] if has_scratch else [])])


def row_routine(layer: ScalarLayer, suffix: str = "") -> Scalar:
    purpose = "One row of the output. `in` is the top left tap of its first window."
    return layer.routine(f"row{suffix}", ["const int8_t *in", "int8_t *out", "const int32_t *weights"], purpose)


@lru_cache(maxsize=256)
def _clearer(idioms: type[Scalar], target: Target, words: int) -> Function:
    code = idioms(target, "KERNEL_clear", ["int32_t *sums"], "No sum is negative, so zero is below them all.")
    (sums,) = code.arguments
    with code.temporaries(_ZEROS) as zeros:
        for zero in zeros:
            code.move(zero, 0)
        for _, trips, size in tiles(words, 4 * _ZEROS):
            with code.across(sums, trips, WORD * size):
                for left in range(size, 0, -len(zeros)):
                    code.store_words(sums, zeros[:left])
    return code.finish()


@dataclass(frozen=True)
class Staging:
    layer: ScalarLayer
    may_flip: bool = True
    is_forced: bool = False  # for the sake of flipping

    @cached_property
    def rows(self) -> Rows:
        layer = self.layer
        return Rows(layer.data, layer.window, layer.idioms, layer.target, self.is_forced, self.may_flip)

    @property
    def surplus(self) -> Array | int:
        """What flipping adds to each channel's sum."""
        numbers = self.layer.numbers
        return numbers.folded_bias(0) - numbers.folded_bias(128) if self.rows.flips else 0

    def around(self, row: Routine, blocks: Blocks, pooled_row: Routine | None = None) -> Built:
        """The whole kernel. Where it pools, `row` only raises the sums in scratch, and `pooled_row` stores them."""
        layer = self.layer
        kept = layer.result.strides[2] if layer.block > 1 else 0
        code = row_source(self.rows.are_copied or kept > 0)
        arena, _, rows_out, rows, weights, *scratch = code.arguments
        staged = self.rows.begin(code, WORD * kept)
        for index, (channels, first, part) in enumerate(blocks.each(code, weights)):
            with code.each("y", rows, trips=layer.result.shape[1], rereads=True, by_rows=True) as y:
                suffix, to = "_rest" if index else "", arena.cast("int8_t *") + rows_out[y] + first
                if pooled_row and kept:
                    largest = scratch[0].cast("int32_t *")
                    code.call(_clearer(layer.idioms, layer.target, kept), largest)
                    self._passes(code, row(channels, suffix), staged, y, (largest + first).cast("int8_t *"), part)
                    code.call(pooled_row(channels, suffix), largest + first, to, part)
                else:
                    self._passes(code, row(channels, suffix), staged, y, to, part)
        return Built(code.finish(), (blocks.stream(),), WORD * kept + self.rows.scratch)

    def _passes(self, code: Source, row: Function, staged: Expr | None, y: Expr, *arguments: Expr) -> None:
        layer = self.layer
        with code.each("down", layer.pool[0], rereads=True) as down:
            start = self.rows.first_tap(code, staged, y * layer.pool[0] + down, layer.result.shape[1] * layer.pool[0])
            with code.each("across", layer.pool[1], rereads=True) as across:
                code.call(row, start + across * layer.step, *arguments)
