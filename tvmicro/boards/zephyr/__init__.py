"""Firmware as a Zephyr application, for physical boards and for QEMU."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from tvmicro.boards.access import Access
from tvmicro.boards.access.command import Command
from tvmicro.boards.access.qemu import Qemu
from tvmicro.boards.access.renode import Renode
from tvmicro.boards.platform import Application, BuildError, Finding, Footprint, Platform
from tvmicro.boards.tools import find_tool, how_to_get
from tvmicro.boards.zephyr import building
from tvmicro.boards.zephyr.application import render_application
from tvmicro.boards.zephyr.board import ZephyrBoard
from tvmicro.boards.zephyr.flashing import West
from tvmicro.boards.zephyr.workspace import find_toolchain, find_workspace, west_command


def _finding(name: str, find: Callable[[], object]) -> Finding:
    try:
        return Finding(name, True, str(find()))
    except BuildError as error:
        return Finding(name, False, str(error))


class Zephyr(Platform[ZephyrBoard]):
    board_type = ZephyrBoard
    overhead = Footprint(flash=40 * 1024, ram=16 * 1024)

    def render(self, application: Application, board: ZephyrBoard) -> dict[str, str]:
        return render_application(application, board)

    def toolchain(self, board: ZephyrBoard) -> str:
        return building.toolchain_identity(board)

    def build(self, folder: Path, board: ZephyrBoard, workspace: Path | None = None) -> Path:
        folder = folder.resolve()
        return building.build_in_workspace(folder, board, workspace) if workspace else building.build(folder, board)

    def access(self, board: ZephyrBoard) -> Access:
        if board.emulated:
            return Renode() if board.renode else Qemu()
        return Command() if board.flash_command or board.pyocd_target else West()

    def examine(self, board: ZephyrBoard) -> Iterator[Finding]:
        yield _finding("Zephyr", find_workspace)
        yield _finding("toolchain for Zephyr", lambda: find_toolchain()[0])
        west = west_command(board)
        found = bool(shutil.which(west[0]))
        advice = f"{west[0]} is missing. Correct the board's `west`." if board.west else how_to_get("west")
        yield Finding("west", found, " ".join(west) if found else advice)
        yield from map(find_tool, ("cmake", "ninja"))


PLATFORM = Zephyr()
