"""What every kernel family declares. docs/internals/architecture.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

from tvmicro.graph import Array, Layout, Node, ops
from tvmicro.graph.attributes import NO_POOL
from tvmicro.kernels.stream import Stream
from tvmicro.machine.ir import Function
from tvmicro.machine.price import Cycles, price
from tvmicro.machine.render.c import c_text
from tvmicro.targets import Feature, Target

Item = TypeVar("Item")

SYMBOL = "KERNEL"
"""Stands for the kernel's name in its source. Its private functions are named KERNEL_something."""

PADDING_ROW = -1
"""In a table of rows: this row lies above or below the tensor."""


@dataclass(frozen=True)
class Cost:
    """A static estimate. `scratch` and `stack` must be upper bounds."""

    cycles: float  # for the whole node, in as few calls as possible
    flash: int  # code and constants
    scratch: int = 0  # aligned to 16; holds nothing from call to call, unless there is a setup
    stack: int = 128
    call_cycles: float = 0  # for each further call that the rows are split into
    band: int = 1  # the estimate holds when a call gets a multiple of this many rows
    causes: Cycles | None = None  # of the cycles, where they were not measured
    setup_cycles: float = 0  # of the cycles, those in which the first call fills scratch for the others


@dataclass(frozen=True)
class Code:
    """A kernel as it is emitted. Equal sources and equal constants are emitted once."""

    function: Function
    constants: tuple[Array, ...]  # each is aligned to 4, and passed as a pointer to its own type
    helpers: tuple[str, ...]  # static definitions in C, with fixed names, which kernels share

    @cached_property
    def source(self) -> str:
        return c_text(self.function)


@dataclass(frozen=True)
class Built:
    """A kernel's program. That of a row kernel says how often its parts run for one image, in loops `by_rows`."""

    function: Function  # named KERNEL
    constants: tuple[Stream | Array, ...] = ()
    scratch: int = 0
    band: int = 1
    helpers: tuple[str, ...] = ()
    setup: Function | None = None  # which it calls only for the first row

    def packed(self) -> Code:
        constants = (constant.pack() if isinstance(constant, Stream) else constant for constant in self.constants)
        return Code(self.function, tuple(constants), self.helpers)


def first_and_last(kernels: Iterable[Item]) -> Iterator[Item]:
    """The shortlist of a family whose candidates run from the smallest to the fastest."""
    listed = list(kernels)
    return iter(dict.fromkeys(listed[:1] + listed[-1:]))


def added(default: int) -> Any:
    """A choice that a released family gains. Records leave it out at its default, so that older ones still apply."""
    return field(default=default, metadata={"added": True})


@dataclass(frozen=True)
class Kernel(ABC):
    """One way to compute a node. A subclass is a family, and its fields, all JSON scalars, are the tuner's choices.

    It sees whole, dense tensors, each aligned to 4 bytes:

        static void KERNEL(activations..., outputs..., constants..., void *scratch)

    Operands are pointers to their element type. `scratch` is left out when the cost names none. No kernel touches a
    byte outside its operands, not even to read.
    """

    family: ClassVar[str]
    version: ClassVar[int] = 1  # raised when old timings no longer describe the code
    needs: ClassVar[Feature] = Feature.NONE
    fuses_residual: ClassVar[bool] = False
    fuses_table: ClassVar[bool] = False
    fuses_pool: ClassVar[bool] = False
    work_varies: ClassVar[bool] = False  # with the data or along a table, so that its loops' trips are only averages
    keeps_weights_apart: ClassVar[bool] = False  # in a constant of their own, which layers with other scales can share

    @classmethod
    def knows(cls, op: ops.Op) -> bool:
        """Whether it does what was fused into a convolution. Only then is it asked for candidates."""
        residual, table = (getattr(op, name, None) for name in ("residual", "table"))
        return (
            (cls.fuses_residual or not residual)
            and (cls.fuses_table or not isinstance(table, ops.Table))
            and (cls.fuses_pool or getattr(op, "pool", NO_POOL) == NO_POOL)
        )

    @classmethod
    @abstractmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        """Every configuration that computes `node` exactly: none where the family does not apply."""

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """The candidates that an untuned compile weighs. Large spaces narrow this, to keep compiling quick."""
        return cls.candidates(node, target)

    @classmethod
    def outdone_by(cls, node: Node) -> tuple[type["Kernel"], ...]:
        """Where one of these families or their subclasses takes the node, an untuned compile does not weigh this."""
        return ()

    @abstractmethod
    def build(self, node: Node, target: Target) -> Built:
        """Both the cost and the code come from this."""

    def cost(self, node: Node, target: Target) -> Cost:
        return self._priced(self.build(node, target), node, target)

    def _priced(self, built: Built, node: Node, target: Target) -> Cost:
        cycles, size, stack = price(built.function, target)
        flash = size + sum(constant.nbytes for constant in built.constants)
        return Cost(cycles.total, flash, built.scratch, stack, causes=cycles)

    def generate(self, node: Node, target: Target) -> Code:
        return self.build(node, target).packed()

    @property
    def is_compact(self) -> bool:
        """Whether it is on the shortlist only for its size."""
        return False

    def reads(self) -> Layout:
        """The layout that the first input must have. `build` gets a node whose tensors carry it."""
        return Layout()

    def writes(self, layout: Layout) -> bool:
        return layout.is_plain

    def may_write(self, node: Node, layout: Layout) -> bool:
        """A sum that was fused in lies as its addend does, so that one distance leads from either to the other."""
        return self.writes(layout) and (layout.is_plain or len(node.activations) == 1)

    def in_place(self, node: Node) -> bool:
        """Whether the output may lie exactly on an input of its own size."""
        return False

    @property
    def config(self) -> dict[str, Any]:
        chosen = ((choice, getattr(self, choice.name)) for choice in fields(self))
        return {choice.name: value for choice, value in chosen if not choice.metadata or value != choice.default}

    @property
    def name(self) -> str:
        """Operation, instruction set and tile, as a C identifier."""
        return self.family


@dataclass(frozen=True)
class RowKernel(Kernel):
    """Computes some rows of one image of an NHWC output, from rows that may lie anywhere in the arena.

        static void KERNEL(uint8_t *arena, const int32_t *in..., const int32_t *out, int32_t rows,
                           constants..., void *scratch)

    Each activation and the output come as a table of offsets into the arena. Output row `y` of the call is at
    `out[y]`. Under an operator's window, its tap `k` reads the row at `in[y * stride + k * dilation]`, which may be
    PADDING_ROW; any other activation gives `in[y]`. A convolution that pools makes output row `y` of its own rows from
    `y * pool[0]` on. `rows` is any count from 1 up. A row is aligned to the largest of 4, 2 and 1 that divides its
    length. Output rows overlap no input row of the same call, unless `in_place`.

    With a `setup`, it also takes `int32_t first` before `scratch`: the number of the call's first row. Calls then come
    in order from row 0, and nothing else touches its scratch between them.
    """

    def _priced(self, built: Built, node: Node, target: Target) -> Cost:
        image, (images, height) = super()._priced(built, node, target), node.output.shape[:2]
        band = min(built.band, height)
        calls = height / band
        split = calls * price(built.function, target, 1 / calls).cycles.total
        setup = price(built.setup, target).cycles.total if built.setup else 0
        call_cycles = max((split - image.cycles) / (calls - 1) - setup, 0) if calls > 1 else 0
        causes = image.causes and Cycles().plus(image.causes, images)
        split_cost = replace(image, call_cycles=call_cycles, band=band, setup_cycles=setup)
        return replace(split_cost, cycles=images * image.cycles, causes=causes)
