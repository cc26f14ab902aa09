"""The assembly that multiplies a packed int8 matrix and a vector of int16. `generic/projection.py` packs it."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tvmicro.kernels.rvv.vectors import Vectors
from tvmicro.kernels.scalar.riscv import Rv32
from tvmicro.kernels.scalar.thumb import Thumb1, Thumb2
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.ir import Function, Linkage
from tvmicro.machine.isa.arm import EVEN, VECTOR
from tvmicro.machine.isa.rvv import GROUPS
from tvmicro.machine.operands import Holder, Register, Shift
from tvmicro.targets import Feature, Target

_PARAMETERS = ["const int16_t *vector", "const int8_t *weights", "int32_t *sums", "int32_t blocks", "int32_t steps"]


class Matrix(NamedTuple):
    rows: int  # in a block
    columns: int  # in a step
    blocks: int
    steps: int
    bits: int

    @property
    def purpose(self) -> str:
        size = f"`blocks` times {self.rows} rows and `steps` times {self.columns} columns"
        return f"A vector times a packed matrix, of {size}."


@lru_cache(256)
def routine(target: Target, matrix: Matrix) -> Function:
    """All kernels share one copy, since the counts only decide its price."""
    has_byte_loads = target.has(Feature.RISCV) and matrix.bits == 8
    write = _on_riscv if has_byte_loads else _with_dsp if target.has(Feature.DSP) else _by_words
    return replace(write(target, matrix).finish(), linkage=Linkage.ELSEWHERE)


def _with_dsp(target: Target, matrix: Matrix) -> Assembly:
    has_vectors = target.has(Feature.HELIUM)
    code = Assembly(
        target, f"project_{'helium' if has_vectors else 'dsp'}", _PARAMETERS, matrix.purpose, keeps_order=True
    )
    vector, weights, sums, count = code.arguments
    first, place, left = map(code.spill, (vector, sums, count))
    code.flush()
    code.release(sums, count)
    totals = [code.take(EVEN if has_vectors else None) for _ in range(matrix.rows)]
    with code.count_down(left, matrix.blocks), code.borrow(1) as (count,):
        code.fetch(first, into=vector)
        code.fetch(code.stacked_argument(4), into=count)
        for total in totals:
            code.move(total, 0)
        with code.count_down(count, matrix.steps):
            (_helium_step if has_vectors else _dsp_step)(code, vector, weights, totals)
        results = code.fetch(place)
        for row, total in enumerate(totals):
            code.store(total, results, 4 * row)
        code.spill(code.add(results, 4 * matrix.rows), place)
    return code


def _by_words(target: Target, matrix: Matrix) -> Assembly:
    """A word has several rows' weights, of `bits` each, raised to be unsigned.

    Each row sums the word from its own weight up, and then takes away the next row's sum, shifted.
    """
    bits, is_riscv = matrix.bits, target.has(Feature.RISCV)
    idioms = Rv32 if is_riscv else Thumb2 if target.has(Feature.THUMB2) else Thumb1
    code = idioms(target, f"project_{'rv32_' if is_riscv else 'thumb'}{bits}", _PARAMETERS, matrix.purpose)
    (vector, weights, sums, count, *given), lanes = code.arguments, 32 // bits
    first, place, left = map(code.spill, (vector, sums, count))
    code.flush()
    code.release(sums, count)

    def elements() -> Iterator[Holder]:
        code.fetch(first, into=vector)
        with code.count_down(code.spill(given[0] if given else code.fetch(code.stacked_argument(4))), matrix.steps):
            yield from (code.read_half(vector) for _ in range(matrix.columns))

    with code.borrow(1, code.isa.for_loads) as (raised,):
        code.move(raised, 0)
        for value in elements():
            code.add_shifted(raised, value, bits - 1)
        excess = code.spill(raised)
    code.flush()
    totals = [code.take_sum() for _ in range(matrix.rows)]
    with code.count_down(left, matrix.blocks):
        for total in totals:
            code.copy(total, code.constant(0))
        for value in elements():
            for row in range(0, matrix.rows, lanes):
                word = code.read(weights)
                for lane in reversed(range(1, lanes)):
                    code.multiply_add(totals[row + lane], code.extract(word, bits * lane, 32 - bits * lane), value)
                code.multiply_add(totals[row], word, value)
        results = code.fetch(place)
        for row, total in enumerate(totals):
            code.copy(own := code.value(), total)
            code.add_shifted(own, code.fetch(excess), sign=-1)
            if (row + 1) % lanes:
                code.add_shifted(own, totals[row + 1], bits, -1)
            code.store(own, results, 4 * row)
        code.spill(code.add(results, 4 * matrix.rows), place)
    return code


def _on_riscv(target: Target, matrix: Matrix) -> Assembly:
    rows, has_vectors = matrix.rows, target.has(Feature.RISCV_VECTOR)
    code = Rv32(target, f"project_{'rvv' if has_vectors else 'rv32'}", _PARAMETERS, matrix.purpose)
    (first, weights, sums, left, length), lanes = code.arguments, Vectors(rows)
    totals = [code.take(GROUPS[4 * rows])] if has_vectors else [code.take() for _ in range(rows)]
    with code.count_down(left, matrix.blocks), code.borrow(2) as (vector, count):
        code.copy(vector, first)
        code.copy(count, length)
        if has_vectors:
            lanes.begin(code, 4)
            code.do("vmv.v.x", totals[0], code.constant(0))
            lanes.switch(code, 2)
        else:
            for total in totals:
                code.move(total, 0)
        with code.count_down(count, matrix.steps):
            for _ in range(matrix.columns):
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
    return code


def _dsp_step(code: Assembly, vector: Register, weights: Register, totals: list[Register]) -> None:
    run = len(totals) // 2 if code.target.reserved else len(totals)
    with code.borrow(2) as pairs, code.borrow(run) as words, code.borrow(1) as (even,):
        for _, first in itertools.product(range(2), range(0, len(totals), run)):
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
