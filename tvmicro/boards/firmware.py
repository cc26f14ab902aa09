"""From a module to firmware, and whether it will fit."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

from tvmicro.boards import cache
from tvmicro.boards.board import Board
from tvmicro.boards.catalog import find_board
from tvmicro.boards.platform import Application, Firmware, Footprint, TooLargeError, find_platform
from tvmicro.boards.server import SERVER_STACK, server_application
from tvmicro.digest import digest
from tvmicro.files import write_files
from tvmicro.module import Module

ARRAY_OVERHEAD = 112  # at most, for an array's header, guards and alignment


def room(board: Board, stack: int = 0) -> Footprint:
    """What is surely left for a module's code and constants, and for its arrays, if it needs this much stack."""
    overhead = find_platform(board.platform).overhead
    ram = board.ram - overhead.ram - 2 * board.frame - (board.stack or SERVER_STACK + stack)
    return Footprint(board.flash - overhead.flash, ram)


def check_fit(board: Board, flash: int, arrays: Sequence[int] = (), stack: int = 0) -> None:
    """Refuse, without building, a module of so many bytes that needs arrays of these sizes."""
    left = room(board, stack)
    ram = sum(arrays) + ARRAY_OVERHEAD * len(arrays)
    for memory, needed, spare, total in (("flash", flash, left.flash, board.flash), ("RAM", ram, left.ram, board.ram)):
        if needed > spare:
            raise TooLargeError(board.name, memory, total + needed - spare, total)


def build_application(application: Application, board: Board) -> Firmware:
    platform = find_platform(board.platform)
    files: dict[str, str | bytes] = {**platform.render(application, board), **application.binaries}
    with cache.build_folder(digest(files, platform.toolchain(board))) as folder:
        record = folder / "image"  # names the image, and is written last
        image = folder / record.read_text(encoding="utf-8") if record.exists() else folder
        if not (image.is_file() and platform.is_cached):
            record.unlink(missing_ok=True)
            if platform.is_cached:  # otherwise, a session may still be using the last image
                shutil.rmtree(folder / "build", ignore_errors=True)
            write_files(folder, files)
            image = platform.build(folder, board, cache.cache_folder(board.platform))
            write_files(folder, {record.name: str(image.relative_to(folder))})
    cache.prune()
    return Firmware(board, folder, image)


def build_firmware(module: Module, board: Board | str) -> Firmware:
    """Host-driven firmware that serves the module's functions."""
    board = find_board(board)
    server = server_application(module, board)
    return replace(build_application(server, board), build_id=server.build_id, symbols=server.symbols)
