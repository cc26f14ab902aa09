"""Host-driven firmware around a compiled model."""

from dataclasses import dataclass, field, fields, replace

from tvmicro.boards import Board, Firmware
from tvmicro.boards.firmware import ARRAY_OVERHEAD, build_firmware, room
from tvmicro.codegen import Options, Program


@dataclass(frozen=True)
class ModelFirmware(Firmware):
    program: Program = field(kw_only=True)


def within_board(options: Options, board: Board) -> Options:
    """The options, with budgets no larger than what the board has left beside its own firmware."""
    left = room(board)
    ram, flash = left.ram - ARRAY_OVERHEAD, left.flash
    return replace(
        options,
        ram=ram if options.ram is None else min(options.ram, ram),
        flash=flash if options.flash is None else min(options.flash, flash),
    )


def build_model(program: Program, board: Board) -> ModelFirmware:
    firmware = build_firmware(program.module, board)
    return ModelFirmware(**{part.name: getattr(firmware, part.name) for part in fields(firmware)}, program=program)
