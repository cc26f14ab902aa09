"""Finishes a tile of a convolution that pools. Only the largest sum of each block is requantised."""

from collections.abc import Iterator

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.graph.attributes import NO_POOL
from tvmicro.kernels.helium.common import VECTOR, Rows
from tvmicro.kernels.helium.epilogue import PIXELS
from tvmicro.kernels.helium.layer import analysed
from tvmicro.kernels.helium.products import Filler, scalars
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.kernels.helium.runs import store_name
from tvmicro.kernels.nodes import pool_of, window_of
from tvmicro.kernels.stream import Field
from tvmicro.machine.assembly import WORD
from tvmicro.machine.operands import Address, Holder


def suits_pool(node: Node) -> bool:
    if (pool := pool_of(node)) == NO_POOL:
        return True
    is_known = pool == (1, 2) or (pool == (2, 2) and window_of(node).dilation[0] == 1)
    return is_known and node.output.shape[3] > 1 and analysed(node).keeps_order


class Pooled:
    """A vector holds two blocks by two channels, and there is one for each place in a block.

    They wait in the frame, and are finished between the products of the next two channels. The first two have nothing
    before them, which is stored where their own results will go.
    """

    def __init__(self, code: Rows, node: Node, rescale: Rescale, weights: Holder, addresses: Holder) -> None:
        self._code, self._rescale, self._weights, self._addresses = code, rescale, weights, addresses
        self._item, self._places, channels = node.output.dtype.itemsize, 2 * pool_of(node)[0], node.output.shape[3]
        self._sums = code.reserve(VECTOR * self._places)
        self._common = [*([1 << rescale.left] if rescale.left else []), *rescale.last_words]
        self._words = WORD * len(rescale.steps) + len(self._common) + 1
        self.pairs = np.add.outer(np.minimum(np.arange(0, channels, 2), channels - 2), (0, 1))

    def parameters(self, pairs: Array) -> Field:
        """A vector for each step, the scalars that all have in common, and the offset of the first channel."""

        def make() -> Array:
            vectors = [np.tile(values[pairs], 2) for _, values in self._rescale.steps]
            return np.hstack([*vectors, np.tile(self._common, (len(pairs), 1)).astype(int), self._item * pairs[:, :1]])

        return Field(self._words, make)

    def keep(self, sums: dict[int, Holder], row: int) -> None:
        for pixel in range(PIXELS):
            offset = self._sums.offset + VECTOR * (2 * row + pixel % 2) + 2 * WORD * (pixel // 2)
            self._code.transfer("str", [sums[pixel], sums[PIXELS + pixel]], self._sums.base, offset)

    def filler(self) -> Filler:
        """The weights' pointer is just past the parameters."""
        return Filler(self._steps(), self._places + len(self._rescale.steps) + 1)

    def _steps(self) -> Iterator[None]:
        code, rescale, start, count = self._code, self._rescale, -WORD * self._words, len(self._common) + 1
        values, *others = (
            code.load_vector(self._sums.base, self._sums.offset + VECTOR * n) for n in range(self._places)
        )
        for other in others:
            code.update("vmax.s32", values, other)
            yield
        words = scalars(code, self._weights, -WORD * count, count)
        for index, (name, _) in enumerate(rescale.steps):
            operand = code.load_vector(self._weights, start + VECTOR * index)
            if name == "vmlas":  # whose addend cannot be a vector
                values = code.vector("vmla.s32", values, next(words), into=operand)
            else:
                rescale.apply(code, name, values, operand, is_scalar=False)
            yield
        rescale.narrow(code, [values], words)
        yield
        code.do(store_name(self._item, WORD), values, Address(next(words), by=self._addresses))
