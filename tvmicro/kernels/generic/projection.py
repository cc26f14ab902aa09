"""A constant int8 matrix times a vector of 8 or 16 bits, in assembly."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tvmicro import graph, te
from tvmicro.graph import Array
from tvmicro.graph.expressions import fixed
from tvmicro.kernels.rvv.vectors import Vectors
from tvmicro.kernels.scalar.riscv import Rv32
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.ir import Function, Linkage
from tvmicro.machine.isa.arm import EVEN, VECTOR
from tvmicro.machine.isa.rvv import GROUPS
from tvmicro.machine.operands import Register, Shift
from tvmicro.targets import Feature, Target
from tvmicro.te.tensor import Routine, flattened, with_routine

_ROWS, _STEP = 4, 8  # a block of the packed matrix
_RISCV_ROWS = {Feature.RISCV_VECTOR: 16, Feature.RISCV: 8}
_LEAST_DEPTH = 16
_DSP_ORDER = [0, 2, 1, 3, 4, 6, 5, 7]  # SXTB16 takes every second byte
_PARAMETERS = ["const int16_t *vector", "const int8_t *weights", "int32_t *sums", "int32_t blocks", "int32_t steps"]


@dataclass(frozen=True)
class Projection:
    target: Target

    def suits(self, weights: graph.Tensor) -> bool:
        rows = weights.shape[0]
        is_large = rows >= _ROWS and weights.size // rows >= _LEAST_DEPTH
        has_routine = self.target.has(Feature.DSP) or self.target.has(Feature.RISCV)
        return has_routine and weights.dtype == np.int8 and not weights.zero_point and is_large

    def project(self, centred: te.Tensor, weights: graph.Tensor, is_wide: bool) -> Callable[[te.Expr], te.Expr]:
        matrix = weights.value.reshape(weights.shape[0], -1)
        matrix = np.pad(matrix, [(0, -len(matrix) % _block_rows(self.target)), (0, -matrix.shape[1] % _STEP)])
        zeros = te.compute(matrix.shape[1] - centred.size, lambda k: np.int16(0))
        vector = te.concatenate([flattened(centred), zeros], name="vector")
        bounds = _parts(matrix) if is_wide else [0, matrix.shape[1]]
        sums = [_sums(vector, start, matrix[:, start:stop], self.target) for start, stop in itertools.pairwise(bounds)]
        if not is_wide:
            return lambda row: sums[0][row]
        return lambda row: sum((fixed.wide(part[row]) for part in sums[1:]), fixed.wide(sums[0][row]))


def _block_rows(target: Target) -> int:
    return next((rows for needs, rows in _RISCV_ROWS.items() if target.has(needs)), _ROWS)


def _parts(matrix: Array) -> list[int]:
    """Columns between which the products with any int16 values sum to an int32."""
    gains = np.abs(matrix.astype(np.int32)).reshape(len(matrix), -1, _STEP).sum(2)
    bounds = [0]
    while bounds[-1] < gains.shape[1]:
        bounds.append(bounds[-1] + int((gains[:, bounds[-1] :].cumsum(1).max(0) < 2**16).sum()))
    return [bound * _STEP for bound in bounds]


def _sums(vector: te.Tensor, start: int, matrix: Array, target: Target) -> te.Tensor:
    blocks, steps = len(matrix) // _block_rows(target), matrix.shape[1] // _STEP
    packed = matrix.reshape(blocks, -1, steps, _STEP).transpose(0, 2, 1, 3)
    if target.has(Feature.RISCV):  # column by column
        packed = packed.swapaxes(2, 3)
    elif not target.has(Feature.HELIUM):  # the first words of the four rows, then their second words
        packed = packed[..., _DSP_ORDER].reshape(blocks, steps, _ROWS, 2, 4).swapaxes(2, 3)
    weights = te.constant(packed.reshape(-1), name="weights")
    call = Routine(
        (_riscv_routine if target.has(Feature.RISCV) else _routine)(target, blocks, steps),
        (vector[start], weights[0]),
        (blocks, steps),
    )
    return with_routine((len(matrix),), "int32", call, "sums")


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
    with code.borrow(2) as pairs, code.borrow(_ROWS) as words, code.borrow(1) as (even,):
        for _ in range(_STEP // 4):
            for stream, registers in ((vector, pairs), (weights, words)):
                for register in registers:
                    code.read(stream, into=register)
            for word, total in zip(words, totals, strict=True):
                code.do("sxtb16", even, word)
                code.do("sxtb16", word, word, Shift("ror", 8))
                code.do("smlad", total, even, pairs[0], total)
                code.do("smlad", total, word, pairs[1], total)


def _helium_step(code: Assembly, vector: Register, weights: Register, totals: list[Register]) -> None:
    values = code.read(vector, "vldrh.u16", into=VECTOR)
    for total in totals:
        code.do("vmladava.s16", total, values, code.read(weights, "vldrb.s16", into=VECTOR))
