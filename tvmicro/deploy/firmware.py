"""Host-driven firmware around a compiled model."""

from dataclasses import dataclass, field, fields, replace

from tvmicro.boards import Board, Firmware
from tvmicro.boards.firmware import ARRAY_OVERHEAD, build_firmware, room
from tvmicro.boards.zephyr.board import ZephyrBoard
from tvmicro.codegen import BudgetError, Options, Program
from tvmicro.codegen.flash import shortfall

_TCM_SPARE = 1024  # for the arena's guards, and what a board's drivers keep there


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


def require_fit(program: Program, board: Board) -> None:
    left = within_board(Options(), board)
    problem = None
    if left.ram is not None and program.ram > left.ram:
        problem = f"the model needs {program.ram:,} bytes of RAM, and there are {left.ram:,}"
    elif left.flash is not None:
        problem = shortfall(program.flash_parts, left.flash)
    if problem:
        raise BudgetError(
            f"as compiled for {program.target.cpu}, {problem} to spare on {board.name}. "
            "Leave out the CPU to compile it for the board."
        )


def placed_on(program: Program, board: Board) -> Program:
    """With the tightly coupled memories in use, unless the options say otherwise. The arena has the first claim."""
    options, changes = program.options, dict[str, object]()
    if isinstance(board, ZephyrBoard) and options.optimize == "speed":
        if board.itcm and options.code_section is None and options.fast_code is None:
            changes |= {"code_section": ".itcm", "fast_code": board.itcm - _TCM_SPARE}
        if (dtcm := board.memories.get("dtcm")) and options.weights_section is None and options.fast_data is None:
            left = dtcm - (program.arena if program.arena <= dtcm else 0) - _TCM_SPARE
            changes |= {"weights_section": ".dtcm_data", "fast_data": max(left, 0)}
    return program.placed(**changes)


def build_model(program: Program, board: Board) -> ModelFirmware:
    program = placed_on(program, board)
    firmware = build_firmware(program.module, board)
    return ModelFirmware(**{part.name: getattr(firmware, part.name) for part in fields(firmware)}, program=program)
