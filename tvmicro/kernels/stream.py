"""A kernel's constants, laid out in the order in which it reads them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array

WORD = 4


class Field(NamedTuple):
    """A part of every tile. `make` gives an array with a row of `words` words for each tile, when it is needed."""

    words: int
    make: Callable[[], Array]


class Run:
    """Tiles of one shape, each of which has its fields in turn."""

    def __init__(self, tiles: int, **fields: Field) -> None:
        self.tiles, self.fields = tiles, fields
        self.stride = WORD * sum(field.words for field in fields.values())

    def offset(self, name: str) -> int:
        """Of a field within its tile, in bytes."""
        names = list(self.fields)
        return WORD * sum(self.fields[before].words for before in names[: names.index(name)])

    def pack(self, dtype: type[np.generic] = np.int32) -> Array:
        columns = [field.make().reshape(self.tiles, field.words) for field in self.fields.values() if field.words]
        return np.concatenate([column.astype(dtype) for column in columns], axis=1).ravel()


class Stream:
    """Its size and its bytes come from one description, and the bytes are made only for the kernel that is chosen."""

    def __init__(self, *runs: Run, dtype: type[np.generic] = np.int32) -> None:
        """`dtype` is that of its words."""
        self.runs, self._dtype = runs, dtype
        self.nbytes = sum(run.tiles * run.stride for run in runs)

    def pack(self) -> Array:
        return np.concatenate([run.pack(self._dtype) for run in self.runs if run.tiles and run.stride])


def as_words(values: Array) -> Array:
    """Each row's values as bytes, padded to whole words."""
    padded = np.zeros((len(values), -(-values.shape[1] // WORD) * WORD), np.uint8)
    padded[:, : values.shape[1]] = values.astype(np.uint8)
    return padded.view("<i4")


def word_order(length: int) -> Array:
    """Of the bytes of words, each taken as a pair of its even ones and then one of its odd ones."""
    return np.arange(length).reshape(-1, 2, 2).transpose(0, 2, 1).ravel()


def halves(low: Array, high: Array) -> Array:
    """Words of two int16 values."""
    return np.asarray((low.astype(np.int64) & 0xFFFF) | (high.astype(np.int64) << 16))
