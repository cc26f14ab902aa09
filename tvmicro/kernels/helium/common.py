"""Idioms of Helium assembly that the families share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvmicro.graph import Node
from tvmicro.kernels.assembly import MAX_OFFSET, WORD, Assembly
from tvmicro.kernels.base import Cost
from tvmicro.kernels.nodes import is_int8_layer, window_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.targets import Target

VECTOR = 16  # bytes
SUMS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
"""VMLADAV accumulates in even registers only. This is the order in which LDM and STM move them."""


def is_supported(node: Node) -> bool:
    """Whether a convolution or depthwise node is int8, with its rows in the table within an offset's reach."""
    window = window_of(node)
    return is_int8_layer(node) and WORD * max(window.extent(0), window.stride[0]) <= MAX_OFFSET


def fill(asm: Assembly, vector: str, byte: int) -> None:
    asm(f"vmov.i8 {vector}, #{byte & 0xFF}")


def clamp(asm: Assembly, values: str, spare: str, low: int, high: int) -> None:
    """Of the int8 values in a vector."""
    for step, bound, limit in (("vmax", low, -128), ("vmin", high, 127)):
        if bound != limit:
            fill(asm, spare, bound)
            asm(f"{step}.s8 {values}, {values}, {spare}")


@contextmanager
def counted(asm: Assembly, trips: int) -> Iterator[None]:
    """A low-overhead loop, for which the caller has taken lr."""
    if trips == 1:
        yield
        return
    asm.move("lr", trips)
    asm(f"{(top := asm.label())}:")
    with asm.repeated(trips):
        yield
        asm(f"le lr, {top}b")


def block_starts(length: int, block: int = VECTOR) -> list[int]:
    """Blocks that cover a run without leaving it: the second overlaps the first, and the rest are evenly spaced."""
    return [0, *range(length % block or block, length, block)]


def load_mnemonic(aligned: bool) -> str:
    return "vldrw.32" if aligned else "vldrb.8"


def reach(aligned: bool) -> int:
    """The largest offset of a load or store."""
    return 508 if aligned else 127


@dataclass
class Pointer:
    """A register that moves when a vector lies out of an offset's reach. `position` is where it points."""

    asm: Assembly
    register: str
    aligned: bool
    position: int = 0

    def seek(self, position: int) -> None:
        self.asm.add(self.register, self.register, position - self.position)
        self.position = position

    def load(self, vector: str, position: int) -> None:
        if abs(position - self.position) > reach(self.aligned):
            self.seek(position)
        self.asm(f"{load_mnemonic(self.aligned)} {vector}, [{self.register}, #{position - self.position}]")

    def load_and_advance(self, vector: str, step: int) -> None:
        """Does not change `position`, as it is meant for loops."""
        if abs(step) <= reach(self.aligned):
            self.asm(f"{load_mnemonic(self.aligned)} {vector}, [{self.register}], #{step}")
        else:
            self.asm(f"{load_mnemonic(self.aligned)} {vector}, [{self.register}]")
            self.asm.add(self.register, self.register, step)


@dataclass(frozen=True)
class RowFrame:
    """A row kernel whose first four arguments wait in its frame, above the words through which sums pass."""

    asm: Assembly
    arena: str
    inputs: str
    outputs: str
    rows: str

    @classmethod
    def open(cls, target: Target, purpose: str, *parameters: str) -> "RowFrame":
        asm = Assembly(target, "KERNEL", [*ROW_PARAMETERS, *parameters], purpose)
        asm.reserve(WORD * len(SUMS))
        frame = cls(asm, *(asm.slot() for _ in ROW_PARAMETERS))
        asm(f"strd r0, r1, {frame.arena}", f"strd r2, r3, {frame.outputs}")
        asm.release(*asm.arguments)
        return frame


def cost_of(asm: Assembly, node: Node, constant_bytes: int, scratch: int = 0, band: int = 1) -> Cost:
    """Of a row kernel whose estimate covers one image."""
    (batch, height), image = node.output.shape[:2], asm.cost()
    return Cost(batch * image.cycles, image.flash + constant_bytes, scratch, image.stack, 30, min(band, height))
