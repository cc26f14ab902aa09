"""Boards, and firmware for them. See docs/boards.md."""

from tvmicro.boards.board import Board
from tvmicro.boards.catalog import all_boards, find_board
from tvmicro.boards.platform import BuildError, Firmware, TooLargeError

__all__ = ["Board", "BuildError", "Firmware", "TooLargeError", "all_boards", "find_board"]
