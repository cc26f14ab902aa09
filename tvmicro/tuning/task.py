"""What is tuned: a computation, the candidates for it, and how a device can tell whether one is right."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tvmicro.graph import Array
from tvmicro.kernels import Cost
from tvmicro.module import Module
from tvmicro.tuning.records import Config, config_key


@dataclass(frozen=True, eq=False)
class Candidate:
    """`subject` is what its task makes code of. `handicap` scales its score while searching, and never afterwards."""

    task: "Task"
    config: Config
    subject: Any
    version: int = 1
    cost: Cost | None = None
    handicap: float = 1

    @cached_property
    def key(self) -> str:
        return config_key(self.config)

    @cached_property
    def needs(self) -> "Needs":
        return self.task.needs(self)


class Needs(NamedTuple):
    """In bytes, for one candidate alone."""

    flash: int
    ram: int
    stack: int


@dataclass(frozen=True)
class Region:
    """Bytes of the arena: an input, an output and what it should hold, or scratch."""

    offset: int
    size: int
    content: Array | None = None  # as bytes
    is_output: bool = False
    tolerance: float | None = None  # of an output of float32; any other is exact
    runs: tuple[int, int] | None = None  # of so many bytes, so many apart, where the gaps between may hold anything


@dataclass(frozen=True)
class Exam:
    """`call` is C that computes `rows` rows from `first` in `arena`, where all outside the regions is guard bytes."""

    call: str
    regions: Sequence[Region]
    size: int
    images: int = 1
    height: int = 1


class Task(ABC):
    name: str
    macs = 0
    data_bytes: int  # of inputs and expected outputs, which an image holds once for all of the task's candidates

    @property
    @abstractmethod
    def space(self) -> Sequence[Candidate]: ...

    @abstractmethod
    def needs(self, candidate: Candidate) -> Needs:
        """May raise whatever making its code would."""

    @classmethod
    @abstractmethod
    def assemble(cls, candidates: Sequence[Candidate]) -> tuple[Module, list[Exam]]:
        """The code of candidates for any tasks of this kind, and the exam of each."""
