"""Boards, and firmware for them."""

from tvmicro.boards.board import Board
from tvmicro.boards.catalog import all_boards, find_board
from tvmicro.boards.firmware import attach, build_application, build_firmware, check_fit, open_session, room
from tvmicro.boards.platform import BuildError, Firmware, TooLargeError

__all__ = [
    "Board",
    "BuildError",
    "Firmware",
    "TooLargeError",
    "all_boards",
    "attach",
    "build_application",
    "build_firmware",
    "check_fit",
    "find_board",
    "open_session",
    "room",
]
