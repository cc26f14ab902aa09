"""A constant int8 matrix times a vector of 8 or 16 bits, in assembly."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tvmicro import graph, te
from tvmicro.graph import Array
from tvmicro.graph.expressions import fixed
from tvmicro.graph.expressions.sums import Reader
from tvmicro.kernels.rvv.vectors import Vectors
from tvmicro.kernels.scalar.riscv import Rv32
from tvmicro.kernels.scalar.thumb import Thumb1, Thumb2
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.ir import Function, Linkage
from tvmicro.machine.isa.arm import EVEN, HIGH, LOW, VECTOR
from tvmicro.machine.isa.rvv import GROUPS
from tvmicro.machine.operands import Holder, Register, Shift
from tvmicro.targets import Feature, Target
from tvmicro.te.tensor import Routine, flattened, with_routine

_ROWS, _STEP = 4, 8  # a block of the packed matrix
_SCALAR_ROWS, _RISCV_VECTOR_ROWS = 8, 16
_LEAST_DEPTH = 16
_DSP_ORDER = [0, 2, 1, 3, 4, 6, 5, 7]  # SXTB16 takes every second byte
_PARAMETERS = ["const int16_t *vector", "const int8_t *weights", "int32_t *sums", "int32_t blocks", "int32_t steps"]


@dataclass(frozen=True)
class Projection:
    target: Target

    @property
    def takes_columns(self) -> bool:
        """Whether a block lies column by column, as for cores that multiply by one element of the vector at a time."""
        return self.target.has(Feature.RISCV) or _is_plain_thumb(self.target)

    def packs_nibbles(self, weights: Array) -> bool:
        return _is_plain_thumb(self.target) and bool(weights.min() >= -8 and weights.max() < 8)

    def suits(self, weights: graph.Tensor) -> bool:
        rows = weights.shape[0]
        is_large = rows >= _ROWS and weights.size // rows >= _LEAST_DEPTH
        has_routine = self.target.has(Feature.THUMB) or self.target.has(Feature.RISCV)
        return has_routine and weights.dtype == np.int8 and not weights.zero_point and is_large

    def project(self, centred: te.Tensor, weights: graph.Tensor, is_wide: bool) -> Callable[[te.Expr], te.Expr]:
        matrix = weights.value.reshape(weights.shape[0], -1)
        matrix = np.pad(matrix, [(0, -len(matrix) % _block_rows(self.target)), (0, -matrix.shape[1] % _STEP)])
        vector = _padded(centred, matrix.shape[1])
        bounds = _parts(matrix) if is_wide else [0, matrix.shape[1]]
        sums = [self._sums(vector, start, matrix[:, start:stop]) for start, stop in itertools.pairwise(bounds)]
        if not is_wide:
            return lambda row: sums[0][row]
        return lambda row: sum((fixed.wide(part[row]) for part in sums[1:]), fixed.wide(sums[0][row]))

    def by_matrix(self, element: Reader, rows: int, depth: int) -> Callable[[te.Tensor], Callable[[te.Expr], te.Expr]]:
        """`project`, for a matrix that is packed at run time from its elements by row and column."""
        height = _block_rows(self.target)

        def stored(block: te.Expr, k: te.Expr, lane: te.Expr) -> te.Expr:
            value = element(te.minimum(block * height + lane, rows - 1), te.minimum(k, depth - 1))
            return value ^ -128 if _is_plain_thumb(self.target) else value

        shape = -(-rows // height), depth + -depth % _STEP, height
        packed = flattened(te.compute(shape, stored, "packed", [te.Unroll("lane")]))
        return lambda centred: (
            self._call(_padded(centred, shape[1]), 0, packed, shape[0], shape[1] // _STEP).__getitem__
        )

    def _sums(self, vector: te.Tensor, start: int, matrix: Array) -> te.Tensor:
        blocks, steps = len(matrix) // _block_rows(self.target), matrix.shape[1] // _STEP
        packed = matrix.reshape(blocks, -1, steps, _STEP).transpose(0, 2, 1, 3)
        if self.packs_nibbles(matrix):
            raised = (packed.swapaxes(2, 3) + 8).astype(np.uint8)
            pairs = te.constant((raised[..., ::2] | raised[..., 1::2] << 4).view(np.int8).reshape(-1), name="weights")
            return self._call(vector, start, pairs, blocks, steps, bits=4)
        if self.takes_columns:
            packed = packed.swapaxes(2, 3) ^ np.int8(-128 if _is_plain_thumb(self.target) else 0)
        elif not self.target.has(Feature.HELIUM):  # the first words of the four rows, then their second words
            packed = packed[..., _DSP_ORDER].reshape(blocks, steps, _ROWS, 2, 4).swapaxes(2, 3)
        return self._call(vector, start, te.constant(packed.reshape(-1), name="weights"), blocks, steps)

    def _call(
        self, vector: te.Tensor, start: int, packed: te.Tensor, blocks: int, steps: int, bits: int = 8
    ) -> te.Tensor:
        target = self.target
        if _is_plain_thumb(target):
            function = _thumb_routine(target, blocks, steps, bits)
        else:
            function = (_riscv_routine if target.has(Feature.RISCV) else _routine)(target, blocks, steps)
        call = Routine(function, (vector[start], packed[0]), (blocks, steps))
        return with_routine((blocks * _block_rows(target),), "int32", call, "sums")


def _is_plain_thumb(target: Target) -> bool:
    return target.has(Feature.THUMB) and not target.has(Feature.DSP)


def _block_rows(target: Target) -> int:
    if target.has(Feature.RISCV_VECTOR):
        return _RISCV_VECTOR_ROWS
    return _ROWS if target.has(Feature.DSP) else _SCALAR_ROWS


def _padded(centred: te.Tensor, length: int) -> te.Tensor:
    """It is computed straight into the longer tensor."""
    (zeros,), size = te.compute(length - centred.size, lambda k: np.int16(0)).stages, centred.size
    after = replace(zeros, indices=(zeros.indices[0] + size,))
    return replace(centred, shape=(length,), stages=(*flattened(centred).stages, after))


def _parts(matrix: Array) -> list[int]:
    """Columns between which the products with any int16 values sum to an int32."""
    gains = np.abs(matrix.astype(np.int32)).reshape(len(matrix), -1, _STEP).sum(2)
    bounds = [0]
    while bounds[-1] < gains.shape[1]:
        bounds.append(bounds[-1] + int((gains[:, bounds[-1] :].cumsum(1).max(0) < 2**16).sum()))
    return [bound * _STEP for bound in bounds]


@lru_cache(256)
def _routine(target: Target, blocks: int, steps: int) -> Function:
    """All kernels share one copy, since the counts only decide its price."""
    has_vectors = target.has(Feature.HELIUM)
    purpose = f"A vector times a packed matrix, of `blocks` times {_ROWS} rows and `steps` times {_STEP} columns."
    code = Assembly(target, f"project_{'helium' if has_vectors else 'dsp'}", _PARAMETERS, purpose, keeps_order=True)
    vector, weights, sums, count = code.arguments
    first, place, left = map(code.spill, (vector, sums, count))
    code.flush()
    code.release(sums, count)
    totals = [code.take(EVEN if has_vectors else None) for _ in range(_ROWS)]
    with code.count_down(left, blocks), code.borrow(1) as (count,):
        code.fetch(first, into=vector)
        code.fetch(code.stacked_argument(4), into=count)
        for total in totals:
            code.move(total, 0)
        with code.count_down(count, steps):
            (_helium_step if has_vectors else _dsp_step)(code, vector, weights, totals)
        results = code.fetch(place)
        for row, total in enumerate(totals):
            code.store(total, results, 4 * row)
        code.spill(code.add(results, 4 * _ROWS), place)
    return replace(code.finish(), linkage=Linkage.ELSEWHERE)


@lru_cache(256)
def _thumb_routine(target: Target, blocks: int, steps: int, bits: int) -> Function:
    """A word has several rows' weights, of `bits` each, raised to be unsigned.

    Each row sums the word from its own weight up, and then takes away the next row's sum, shifted.
    """
    purpose = (
        f"A vector times a packed matrix, of `blocks` times {_SCALAR_ROWS} rows and `steps` times {_STEP} columns."
    )
    code = (Thumb2 if target.has(Feature.THUMB2) else Thumb1)(target, f"project_thumb{bits}", _PARAMETERS, purpose)
    (vector, weights, sums, count), lanes = code.arguments, 32 // bits
    first, place, left = map(code.spill, (vector, sums, count))
    code.flush()
    code.release(sums, count)

    def elements() -> Iterator[Holder]:
        code.fetch(first, into=vector)
        with code.count_down(code.spill(code.fetch(code.stacked_argument(4))), steps):
            yield from (code.read_half(vector) for _ in range(_STEP))

    with code.borrow(1, LOW) as (raised,):
        code.move(raised, 0)
        for value in elements():
            code.add_shifted(raised, value, bits - 1)
        excess = code.spill(raised)
    code.flush()
    totals = [code.take(HIGH if code.free(HIGH) else LOW) for _ in range(_SCALAR_ROWS)]
    with code.count_down(left, blocks):
        for total in totals:
            code.copy(total, code.constant(0))
        for value in elements():
            for row in range(0, _SCALAR_ROWS, lanes):
                word = code.read(weights)
                for lane in reversed(range(1, lanes)):
                    code.multiply_add(totals[row + lane], code.extract(word, bits * lane, 32 - bits * lane), value)
                code.multiply_add(totals[row], word, value)
        results = code.fetch(place)
        for row, total in enumerate(totals):
            code.add_shifted(own := code("mov", total), code.fetch(excess), sign=-1)
            if (row + 1) % lanes:
                code.add_shifted(own, totals[row + 1], bits, -1)
            code.store(own, results, 4 * row)
        code.spill(code.add(results, 4 * _SCALAR_ROWS), place)
    return replace(code.finish(), linkage=Linkage.ELSEWHERE)


@lru_cache(256)
def _riscv_routine(target: Target, blocks: int, steps: int) -> Function:
    rows, has_vectors = _block_rows(target), target.has(Feature.RISCV_VECTOR)
    purpose = f"A vector times a packed matrix, of `blocks` times {rows} rows and `steps` times {_STEP} columns."
    code = Rv32(target, f"project_{'rvv' if has_vectors else 'rv32'}", _PARAMETERS, purpose)
    (first, weights, sums, left, length), lanes = code.arguments, Vectors(rows)
    totals = [code.take(GROUPS[4 * rows])] if has_vectors else [code.take() for _ in range(rows)]
    with code.count_down(left, blocks), code.borrow(2) as (vector, count):
        code.copy(vector, first)
        code.copy(count, length)
        if has_vectors:
            lanes.begin(code, 4)
            code.do("vmv.v.x", totals[0], code.constant(0))
            lanes.switch(code, 2)
        else:
            for total in totals:
                code.move(total, 0)
        with code.count_down(count, steps):
            for _ in range(_STEP):
                value = code.read(vector, "lh")
                if has_vectors:
                    with lanes.borrow(code, 2) as (wide,), lanes.borrow(code, 1) as (stored,):
                        lanes.read(code, stored, 1, weights)
                        code.do("vsext.vf2", wide, stored)
                        code.do("vwmacc.vx", totals[0], value, wide)
                else:
                    for total in totals:
                        code.multiply_add(total, code.read(weights, "lb"), value)
        for row, total in enumerate(totals):
            code.store(total, sums, 4 * row, "vse32.v" if has_vectors else "")
        code.advance(sums, 4 * rows)
    return replace(code.finish(), linkage=Linkage.ELSEWHERE)


def _dsp_step(code: Assembly, vector: Register, weights: Register, totals: list[Register]) -> None:
    run = _ROWS // 2 if code.target.reserved else _ROWS
    with code.borrow(2) as pairs, code.borrow(run) as words, code.borrow(1) as (even,):
        for _, first in itertools.product(range(_STEP // 4), range(0, _ROWS, run)):
            for stream, registers in ((vector, () if first else pairs), (weights, words)):
                for register in registers:
                    code.read(stream, into=register)
            for word, total in zip(words, totals[first:], strict=False):
                code.do("sxtb16", even, word)
                code.do("sxtb16", word, word, Shift("ror", 8))
                code.do("smlad", total, even, pairs[0], total)
                code.do("smlad", total, word, pairs[1], total)


def _helium_step(code: Assembly, vector: Register, weights: Register, totals: list[Register]) -> None:
    values = code.read(vector, "vldrh.u16", into=VECTOR)
    for total in totals:
        code.do("vmladava.s16", total, values, code.read(weights, "vldrb.s16", into=VECTOR))
