"""Samples that are read only as they are used."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tvmicro.deploy.data.classes import Labels
from tvmicro.deploy.data.reading import about
from tvmicro.deploy.samples import Converter, Sample
from tvmicro.graph import Array, Graph


class Example(NamedTuple):
    """`inputs` are in the model's shapes, and still real or stored as the file has them."""

    name: str
    inputs: Sequence[Array]
    outputs: dict[int, Array]


@dataclass(frozen=True)
class Dataset:
    """`read` gives the examples with some indices, which ascend.

    `is_sequence` says that they follow each other in one file, and `is_stacked` that even one has an axis of runs.
    """

    path: Path
    model: Graph
    size: int
    read: Callable[[Sequence[int]], Iterator[Example]] = field(repr=False)
    labels: Labels | None = None
    is_sequence: bool = True
    is_stacked: bool = True
    seconds: Sequence[float] | None = None  # at which each ends, where they are the frames of a recording

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Example]:
        return self.read(range(self.size))

    @cached_property
    def _converter(self) -> Converter:
        return Converter(self.model.inputs)

    def sample(self, example: Example) -> Sample:
        """As the model stores it."""
        with about(example.name):
            return self._converter(example.inputs)

    def report(self) -> None:
        """Notes what was quantised so far."""
        self._converter.report()

    def spread(self, most: int) -> list[int]:
        """Indices from all over the set, which may be sorted by class or go through the classes in turn."""
        return sorted(np.random.default_rng(0).permutation(self.size)[:most].tolist())


class Samples(Sequence[Sample]):
    """Quick to go through in order. Going back starts the set again."""

    def __init__(self, data: Dataset) -> None:
        self._data, self._examples, self._next = data, iter(data), 0
        self._last: Sample = ()

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if index < self._next - 1:
            self._examples, self._next = iter(self._data), 0
        if index >= self._next:
            self._last = self._data.sample(next(islice(self._examples, index - self._next, None)))
            self._next = index + 1
            if self._next == len(self):
                self._data.report()
        return self._last
