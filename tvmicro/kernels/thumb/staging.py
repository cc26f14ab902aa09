"""Copies the rows under the window side by side, between margins, so that every tap lies at a fixed offset."""

from dataclasses import dataclass

from tvmicro.graph import Array
from tvmicro.kernels.assembly import WORD, listed
from tvmicro.kernels.base import Cost
from tvmicro.kernels.source import c_source
from tvmicro.kernels.thumb.emitter import Thumb
from tvmicro.kernels.thumb.family import Axis, Built, tiles
from tvmicro.kernels.thumb.layer import Layer
from tvmicro.targets import Target

_COPIES_IN_A_TRIP = 4


def row_function(target: Target) -> Thumb:
    purpose = "One row of the output. `in` is the top left tap of its first window."
    return Thumb(target, "KERNEL_row", ["const int8_t *in", "int8_t *out", "const uint32_t *table"], purpose)


def _whole_words(size: int) -> int:
    return -(-size // WORD) * WORD


@dataclass(frozen=True)
class Staging:
    layer: Layer

    @property
    def is_needed(self) -> bool:
        window = self.layer.window
        return window.size[0] > 1 or any(window.before + window.after)

    @property
    def length(self) -> int:
        return self.layer.data.strides[2]

    @property
    def margin(self) -> int:
        """Before the first row, and after each one."""
        window = self.layer.window
        return _whole_words(max(window.before[1], window.after[1]) * self.layer.data.shape[3])

    @property
    def pitch(self) -> int:
        return self.length + self.margin

    @property
    def axes(self) -> list[Axis]:
        """Of the window's height and width."""
        window = self.layer.window
        return [(window.size[0], self.pitch), (window.size[1], window.dilation[1] * self.layer.data.shape[3])]

    def _copier(self, target: Target) -> Thumb | None:
        if not self.is_needed or self.length % WORD:
            return None
        asm = Thumb(target, "KERNEL_copy", ["int8_t *to", "const uint8_t *from"], f"Copies {self.length} bytes.")
        to, source = asm.arguments
        reader, words = asm.cursor(source), self.length // WORD
        batch = min(asm.spare - 2 * asm.thumb2, words)
        for _, trips, size in tiles(words, batch * _COPIES_IN_A_TRIP):
            with reader.loop(trips, size * WORD), asm.temporaries(batch) as carriers:
                for left in range(size, 0, -batch):
                    reader.load_words(carriers[:left])
                    asm(f"stm {to}!, {listed(carriers[:left])}")
        return asm

    def around(self, row: Thumb, table: Array) -> Built:
        """The whole kernel, given its row function."""
        layer, copier = self.layer, self._copier(row.target)
        staged, one = layer.window.size[0] * self.is_needed, row.cost()
        copy = copier.cost() if copier else Cost(15 + 4 * self.length, 0)
        cost = Cost(
            cycles=layer.result.shape[0] * layer.result.shape[1] * (one.cycles + 15 + staged * (copy.cycles + 15)),
            flash=table.nbytes + one.flash + 60 + (120 + copy.flash) * self.is_needed,
            scratch=(self.margin + staged * self.pitch) * self.is_needed,
            stack=max(one.stack, 48) + 64,
            call_cycles=40 + (staged + 1) * (40 + self.margin / 2) * (self.margin > 0),
        )

        def source() -> str:
            driver = c_source("thumb/staging", staging=self, layer=layer, copies_words=bool(copier))
            return "\n".join([*(function.source() for function in (copier, row) if function), driver])

        return Built(cost, table, source)
