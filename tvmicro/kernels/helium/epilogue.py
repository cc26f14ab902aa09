"""Finishes a tile of four pixels, two channels at a time, between the products of the next two."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.graph.attributes import NO_POOL
from tvmicro.kernels.helium.common import VECTOR, VECTORS, Rows
from tvmicro.kernels.helium.layer import analysed
from tvmicro.kernels.helium.products import NOTHING, SUMS, Filler, collect, scalars
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.kernels.nodes import pool_of
from tvmicro.kernels.stream import Field
from tvmicro.machine.assembly import WORD
from tvmicro.machine.operands import Address, Holder, Mode

PIXELS = 4
GROUP = 4  # channels, in two halves


def lead(node: Node) -> int:
    return 0 if node.output.shape[3] % GROUP or pool_of(node) != NO_POOL else WORD


def suits_table(node: Node) -> bool:
    """Only a whole vector of bytes is looked up as cheaply as in a step of its own."""
    return bool(lead(node)) or not analysed(node).table


@dataclass(frozen=True)
class Epilogue:
    """A vector holds one channel, so its parameters are scalars, which follow each half's weights.

    A vector of addresses holds each pixel's place less `lead`. Words are stored with write-back, which moves on to the
    next channels. Where pixels are not aligned, each channel is stored at the offset that its parameters end with.
    """

    node: Node
    rescale: Rescale

    @property
    def stores_words(self) -> bool:
        return bool(lead(self.node))

    @property
    def halves(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The channels of a group that are summed together. Narrowing interleaves them back into order.

        Lanes past the last channel name that channel too, so where there are any, it is stored after them.
        """
        if not self.stores_words:
            return (3, 2), (1, 0)
        return ((0, 2), (1, 3)) if self.rescale.bits == 8 else ((0, 1), (2, 3))

    def _columns(self, half: int) -> list[tuple[Array, int]]:
        """Each parameter's values by channel, and which of the half's two it is for."""
        rescale, channels = self.rescale, np.arange(self.node.output.shape[3])
        columns = [(values, n) for _, values in rescale.steps for n in (0, 1)]
        last = [(np.full(len(channels), word), 0) for word in rescale.last_words]
        if not self.stores_words:
            offsets = channels * rescale.bits // 8
            return [*columns, *last, (offsets, 0), *last, (offsets, 1)]
        return columns if rescale.is_unsigned and not half else columns + last

    def parameters(self, half: int, groups: Array) -> Field:
        columns, lanes = self._columns(half), self.halves[half]
        return Field(len(columns), lambda: np.stack([values[groups[:, lanes[n]]] for values, n in columns], axis=1))

    def size(self, half: int) -> int:
        return WORD * len(self._columns(half))

    def steps(
        self, code: Rows, half: int, vectors: Sequence[Holder], table: Holder, addresses: Holder, result: Holder
    ) -> Iterator[None]:
        """`table` points just past the half's parameters. `result` passes from the first half to the second."""
        rescale, size = self.rescale, self.size(half)
        parameters = scalars(code, table, -size, size // WORD)
        yield from rescale.run(code, vectors, parameters)
        if not self.stores_words:
            for values in vectors:
                rescale.narrow(code, [values], parameters)
                code.do(
                    "vstrb.32" if rescale.bits == 8 else "vstrh.32", values, Address(next(parameters), by=addresses)
                )
                yield
            return
        yield from rescale.to_halves(code, vectors)
        if rescale.bits == 8:
            rescale.to_bytes(code, result, vectors[0], half, parameters)
            yield
        if half or rescale.bits == 16:
            words = result if rescale.bits == 8 else vectors[0]
            rescale.finish(code, words, parameters)
            yield
            words = code.translated(words) if rescale.table else words
            code.do("vstrw.32", words, Address(addresses, WORD, Mode.MOVE_BEFORE))

    def filler(self, steps: Iterator[None]) -> Filler:
        return Filler(steps, 2 * len(self.rescale.steps) + 6)


Sums = TypeVar("Sums")
Half = Callable[[Filler], Sums]
"""Emits the sums of a half with a filler among them, and moves the weights' pointer past their weights."""


def emit_group(
    code: Rows,
    epilogue: Epilogue,
    halves: Sequence[Half[list[Holder]]],
    weights: Holder,
    addresses: Holder,
    carried: list[Holder],
) -> None:
    """Each half gives a vector for each channel. `carried` gains the value that they must keep."""
    result, filler = code.value(VECTORS), NOTHING
    for half, summed in enumerate(halves):
        if half and epilogue.stores_words and epilogue.node.output.dtype.itemsize == 1:
            carried.append(result)
        vectors = summed(filler)
        code.advance(weights, epilogue.size(half))
        filler = epilogue.filler(epilogue.steps(code, half, vectors, weights, addresses, result))
    filler.run()


class Rotation:
    """A loop over groups in which the second half of each is finished during the next, by way of the frame.

    So the first trip stores a word of nothing. The channels of that word come last, and overwrite it.
    """

    def __init__(self, code: Rows, epilogue: Epilogue, weights: Holder, addresses: Holder) -> None:
        self._code, self._epilogue, self._weights, self._addresses = code, epilogue, weights, addresses
        self._result, self._sums = code.take(VECTORS), code.reserve(WORD * SUMS)

    def _second_half(self) -> Iterator[None]:
        code, at = self._code, self._sums
        vectors = [code.load_vector(at.base, at.offset + VECTOR * n) for n in (0, 1)]
        return self._epilogue.steps(code, 1, vectors, self._weights, self._addresses, self._result)

    def emit_group(self, summed: Half[dict[int, Holder]]) -> None:
        code, epilogue, at = self._code, self._epilogue, self._sums
        vectors = collect(code, summed(epilogue.filler(self._second_half())))
        code.advance(self._weights, epilogue.size(0))
        sums = summed(epilogue.filler(epilogue.steps(code, 0, vectors, self._weights, self._addresses, self._result)))
        code.advance(self._weights, epilogue.size(1))
        for first in (0, 4, 2, 6):
            code.transfer("str", [sums[first], sums[first + 1]], at.base, at.offset + WORD * first)

    def finish(self) -> None:
        self._code.update("vsub.i32", self._addresses, self._code.constant(self._epilogue.node.output.strides[0]))
        list(self._second_half())
        self._code.release(self._result)


def channel_groups(channels: int) -> Array:
    return np.minimum(np.arange(-(-channels // GROUP) * GROUP), channels - 1).reshape(-1, GROUP)
