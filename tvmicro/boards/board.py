"""The facts that every board has. A platform's subclass adds its own."""

from typing import Annotated, Self

import pydantic

from tvmicro.boards.chips import ChipSettings, chip_named, shipped_chips
from tvmicro.boards.settings import Cpu, Name, Settings, Size, Words
from tvmicro.targets import TARGETS, Target, on_chip


class Board(Settings):
    name: Name
    aliases: Words = ()
    description: str = ""
    platform: Name
    cpu: Cpu
    chip: ChipSettings | None = None  # without one, a typical chip with that core is assumed
    ram: Size
    flash: Size
    stack: Size | None = None  # instead of the size that the application asks for
    frame: Annotated[Size, pydantic.Field(ge=256)] = 256  # the largest message, of which the device holds two
    baud: pydantic.PositiveInt = 115200
    cflags: Words = ()  # after the defaults, so -Os here wins
    emulator: Words = ()

    @pydantic.field_validator("chip", mode="before")
    @classmethod
    def _by_name(cls, chip: object) -> object:
        return chip_named(chip, shipped_chips()) if isinstance(chip, str) else chip

    @property
    def target(self) -> Target:
        return on_chip(self.chip.chip, self.cpu) if self.chip else TARGETS[self.cpu]

    @property
    def emulated(self) -> bool:
        return bool(self.emulator)

    @property
    def physical(self) -> bool:
        """Whether it is flashed through a probe and reached through a port, rather than started as a program."""
        return not self.emulated

    @property
    def unit(self) -> str:
        """What this board's timings count."""
        return "instructions" if self.emulated else "seconds"

    @property
    def patience(self) -> float | None:
        """Seconds without an answer after which it counts as silent, if its link's usual ones are too few."""
        return None

    @property
    def silences(self) -> str | None:
        """What stops it without a report, if that is not the usual."""
        return None

    def changed(self, **values: object) -> Self:
        """This board with other values for some of its keys."""
        return self.parse(self.model_dump() | values, f"board {self.name}")
