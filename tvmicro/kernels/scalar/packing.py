"""More sums than registers: 8 sums of 20 bits ride in 5 words, so that 5 multiplications do the work of 8.

Every word has a host in its low bits. The other sums, the guests, are spread over the bits above the hosts. A guest is
added whole to each of its words, shifted so that its next unseen bits land in the space that it has there. Its bits
below those spoil the host, but the earlier words have told them, so they can be taken away again. All of this is linear
modulo 2^32: the sum of multiples of packed values is the packed sum.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.machine.operands import Register


class Field(NamedTuple):
    """Where a word shows some bits of a lane."""

    lane: int
    position: int
    width: int
    seen: int = 0  # the lane's bits that earlier words show

    @property
    def shift(self) -> int:
        return self.position - self.seen


@dataclass(frozen=True)
class Packing:
    lanes: int
    bits: int  # from 16 up; when it is unpacked, every lane must lie in [0, 2^bits)

    @property
    def size(self) -> int:
        """In words."""
        return -(-self.lanes * self.bits // 32)

    @cached_property
    def words(self) -> list[list[Field]]:
        """The guests of each word, then its host. Lanes are numbered in the order in which they become known."""
        bits, space, words = self.bits, 32 - self.bits, []
        for word in range(self.size):
            fields, complete = [], 0
            for guest in range(self.lanes - self.size):
                last_word = ((guest + 1) * bits - 1) // space
                complete += last_word <= word
                start, end = max(guest * bits, word * space), min((guest + 1) * bits, (word + 1) * space)
                if start < end:
                    fields.append(
                        Field(guest + last_word, bits + start - word * space, end - start, start - guest * bits)
                    )
            words.append([*fields, Field(word + complete, 0, bits)])
        return words

    def pack(self, values: Array) -> Array:
        """Along the last axis."""
        factors = np.zeros((self.lanes, self.size), np.int64)
        for index, fields in enumerate(self.words):
            for field in fields:
                factors[field.lane, index] = 1 << field.shift
        return np.asarray(values.astype(np.int64) @ factors).astype(np.uint32)

    @property
    def middle(self) -> Array:
        """Words in which every lane is half way up its range, so that a signed sum may be added."""
        return self.pack(np.full(self.lanes, 1 << (self.bits - 1)))

    def unpack(self, code: Scalar, sums: Sequence[Register]) -> Iterator[Register]:
        """Yield a register with each lane in turn, which the caller may overwrite."""
        with code.temporaries(1) as (guest,):
            for total, (*guests, _) in zip(sums, self.words, strict=True):
                with code.editing(total) as word:
                    for field in guests:
                        if field.seen:
                            code.add_shifted(word, guest, field.shift, -1)
                            code.add_shifted(guest, code.extract(word, field.position, field.width), field.seen)
                        else:
                            code.extract(word, field.position, field.width, guest)
                        if field.seen + field.width == self.bits:
                            yield guest
                    if guests:
                        code.extract(word, 0, self.bits, word)
                    yield word
