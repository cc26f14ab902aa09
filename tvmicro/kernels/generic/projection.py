"""A constant int8 matrix times a vector of 8 or 16 bits, in assembly."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tvmicro import graph, te
from tvmicro.graph import Array
from tvmicro.graph.expressions import fixed
from tvmicro.graph.expressions.sums import Reader
from tvmicro.kernels.nodes import has_four_bits
from tvmicro.kernels.stream import word_order
from tvmicro.targets import Feature, Target
from tvmicro.te.tensor import Routine, flattened, with_routine

_ROWS, _STEP = 4, 8  # a block of the packed matrix
_SCALAR_ROWS, _RISCV_VECTOR_ROWS = 8, 16
_LEAST_DEPTH = 16


@dataclass(frozen=True)
class Projection:
    target: Target

    @property
    def takes_columns(self) -> bool:
        """Whether a block lies column by column, as for cores that multiply by one element of the vector at a time."""
        return self.target.has(Feature.RISCV) or _is_plain_thumb(self.target)

    def packs_nibbles(self, weights: Array) -> bool:
        is_scalar = self.takes_columns and not self.target.has(Feature.RISCV_VECTOR)
        return is_scalar and has_four_bits(weights)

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
        """`project` on RISC-V, for a matrix that is packed at run time from its elements by row and column."""
        height = _block_rows(self.target)

        def stored(block: te.Expr, k: te.Expr, lane: te.Expr) -> te.Expr:
            return element(te.minimum(block * height + lane, rows - 1), te.minimum(k, depth - 1))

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
            packed = packed[..., word_order(_STEP)].reshape(blocks, steps, _ROWS, 2, 4).swapaxes(2, 3)
        return self._call(vector, start, te.constant(packed.reshape(-1), name="weights"), blocks, steps)

    def _call(
        self, vector: te.Tensor, start: int, packed: te.Tensor, blocks: int, steps: int, bits: int = 8
    ) -> te.Tensor:
        from tvmicro.kernels import projections  # which loads the idioms of every core

        rows = _block_rows(self.target)
        function = projections.routine(self.target, projections.Matrix(rows, _STEP, blocks, steps, bits))
        call = Routine(function, (vector[start], packed[0]), (blocks, steps))
        return with_routine((blocks * rows,), "int32", call, "sums")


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
