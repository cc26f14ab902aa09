"""A constant int8 matrix times a vector of 8 or 16 bits, for cores that multiply several pairs at once."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from tvmicro import graph, te
from tvmicro.graph import Array
from tvmicro.graph.expressions import fixed
from tvmicro.kernels.assembly import Assembly
from tvmicro.targets import Feature, Target
from tvmicro.te.tensor import Routine, flattened, with_routine

_ROWS, _STEP = 4, 8  # a block of the packed matrix
_LEAST_DEPTH = 16
_DSP_ORDER = [0, 2, 1, 3, 4, 6, 5, 7]  # SXTB16 takes every second byte
_PARAMETERS = ["const int16_t *vector", "const int8_t *weights", "int32_t *sums", "int32_t blocks", "int32_t steps"]


@dataclass(frozen=True)
class Projection:
    target: Target

    def suits(self, weights: graph.Tensor) -> bool:
        rows = weights.shape[0]
        is_large = rows >= _ROWS and weights.size // rows >= _LEAST_DEPTH
        return self.target.has(Feature.DSP) and weights.dtype == np.int8 and not weights.zero_point and is_large

    def project(self, centred: te.Tensor, weights: graph.Tensor, is_wide: bool) -> Callable[[te.Expr], te.Expr]:
        matrix = weights.value.reshape(weights.shape[0], -1)
        matrix = np.pad(matrix, [(0, -len(matrix) % _ROWS), (0, -matrix.shape[1] % _STEP)])
        zeros = te.compute(matrix.shape[1] - centred.size, lambda k: np.int16(0))
        vector = te.concatenate([flattened(centred), zeros], name="vector")
        bounds = _parts(matrix) if is_wide else [0, matrix.shape[1]]
        sums = [_sums(vector, start, matrix[:, start:stop], self.target) for start, stop in itertools.pairwise(bounds)]
        if not is_wide:
            return lambda row: sums[0][row]
        return lambda row: sum((fixed.wide(part[row]) for part in sums[1:]), fixed.wide(sums[0][row]))


def _parts(matrix: Array) -> list[int]:
    """Columns between which the products with any int16 values sum to an int32."""
    gains = np.abs(matrix.astype(np.int32)).reshape(len(matrix), -1, _STEP).sum(2)
    bounds = [0]
    while bounds[-1] < gains.shape[1]:
        bounds.append(bounds[-1] + int((gains[:, bounds[-1] :].cumsum(1).max(0) < 2**16).sum()))
    return [bound * _STEP for bound in bounds]


def _sums(vector: te.Tensor, start: int, matrix: Array, target: Target) -> te.Tensor:
    blocks, steps = len(matrix) // _ROWS, matrix.shape[1] // _STEP
    has_vectors = target.has(Feature.HELIUM)
    order = np.arange(_STEP) if has_vectors else np.array(_DSP_ORDER)
    packed = matrix.reshape(blocks, _ROWS, steps, _STEP)[..., order].transpose(0, 2, 1, 3)
    if not has_vectors:  # the first words of the four rows, then their second words
        packed = packed.reshape(blocks, steps, _ROWS, 2, 4).swapaxes(2, 3)
    weights = te.constant(packed.reshape(-1), name="weights")
    name, source, size = _routine(target)
    cycles = blocks * (20 + steps * (11 if has_vectors else 50))
    call = Routine(name, source, (vector[start], weights[0]), (blocks, steps), cycles, size)
    return with_routine((len(matrix),), "int32", call, "sums")


@cache
def _routine(target: Target) -> tuple[str, str, int]:
    """Its name, source and size."""
    has_vectors = target.has(Feature.HELIUM)
    purpose = f"A vector times a packed matrix, of `blocks` times {_ROWS} rows and `steps` times {_STEP} columns."
    asm = Assembly(target, f"project_{'helium' if has_vectors else 'dsp'}", _PARAMETERS, purpose)
    vector, weights, sums, blocks = asm.arguments
    first, place, left = asm.slot(), asm.slot(), asm.slot()
    asm(f"str {vector}, {first}", f"str {sums}, {place}", f"str {blocks}, {left}")
    asm.release(sums, blocks)
    totals = asm.take_many(_ROWS, "even")
    with asm.loop(None, 1):
        asm(f"ldr {vector}, {first}", *(f"mov {total}, #0" for total in totals))
        with asm.borrow(1) as (count,):
            asm(f"ldr {count}, {asm.stacked_argument(4)}")
            with asm.loop(count, 1):
                (_helium_step if has_vectors else _dsp_step)(asm, vector, weights, totals)
        with asm.borrow(2) as (sums, blocks):
            asm(f"ldr {sums}, {place}", f"ldr {blocks}, {left}", *(f"str {total}, [{sums}], #4" for total in totals))
            asm(f"subs {blocks}, #1", f"str {sums}, {place}", f"str {blocks}, {left}")
    return asm.name, asm.source(), asm.cost().flash


def _dsp_step(asm: Assembly, vector: str, weights: str, totals: list[str]) -> None:
    with asm.borrow(2) as pairs, asm.borrow(_ROWS) as words, asm.borrow(1) as (even,):
        for _ in range(_STEP // 4):
            asm(*(f"ldr {pair}, [{vector}], #4" for pair in pairs), *(f"ldr {w}, [{weights}], #4" for w in words))
            for word, total in zip(words, totals, strict=True):
                asm(f"sxtb16 {even}, {word}", f"sxtb16 {word}, {word}, ror #8")
                asm(f"smlad {total}, {even}, {pairs[0]}, {total}", f"smlad {total}, {word}, {pairs[1]}, {total}")


def _helium_step(asm: Assembly, vector: str, weights: str, totals: list[str]) -> None:
    with asm.borrow(2, "vector") as (values, row):
        asm(f"vldrh.u16 {values}, [{vector}], #16")
        for total in totals:
            asm(f"vldrb.s16 {row}, [{weights}], #8", f"vmladava.s16 {total}, {values}, {row}")
