"""The facts that every board has. A platform's subclass adds its own."""

from collections.abc import Mapping
from typing import Annotated, Self

import pydantic

from tvmicro.boards.chips import ChipSettings, chip_named, shipped_chips
from tvmicro.boards.settings import Cpu, Name, Settings, Size, Words, suggestion, unknown
from tvmicro.targets import TARGETS, Target, on_chip

__all__ = ["Board", "Name", "Size", "Words", "suggestion", "unknown"]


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

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_chip(cls, data: object) -> object:
        """A chip may be given by its name, and gives the CPU."""
        if not isinstance(data, Mapping) or not (chip := data.get("chip")):
            return data
        chip = chip if isinstance(chip, Mapping) else chip_named(chip, shipped_chips())
        return {**data, "chip": chip, "cpu": data.get("cpu") or chip.get("cpu")}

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

    def changed(self, **values: object) -> Self:
        """This board with other values for some of its keys."""
        return self.parse(self.model_dump() | values, f"board {self.name}")
