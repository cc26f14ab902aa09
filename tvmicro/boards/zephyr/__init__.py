"""Firmware as a Zephyr application, for physical boards and for QEMU."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from tvmicro.boards import qemu
from tvmicro.boards.platform import Application, BuildError, Debugger, Finding, Firmware, Footprint, Platform
from tvmicro.boards.tools import find_tool
from tvmicro.boards.zephyr import building, flashing
from tvmicro.boards.zephyr.application import render_application
from tvmicro.boards.zephyr.board import ZephyrBoard
from tvmicro.boards.zephyr.runners import RUNNERS, how_to_install
from tvmicro.boards.zephyr.workspace import find_toolchain, find_workspace, west_command
from tvmicro.rpc.transport import Transport


def _finding(name: str, find: Callable[[], object]) -> Finding:
    try:
        return Finding(name, True, str(find()))
    except BuildError as error:
        return Finding(name, False, str(error))


def _runner_finding(board: ZephyrBoard) -> Finding:
    runners = [RUNNERS[name] for name in board.runners]
    installed = [runner.name for runner in runners if runner.installed()]
    return Finding(f"runner for {board.name}", bool(installed), ", ".join(installed) or how_to_install(runners))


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

    def launch(self, firmware: Firmware, port: str | None, probe_serial: str | None) -> Transport:
        if firmware.board.emulated:
            return qemu.launch(firmware)
        return flashing.BoardTransport(firmware, port, probe_serial)

    def debug(self, firmware: Firmware, port: str | None, probe_serial: str | None) -> AbstractContextManager[Debugger]:
        return qemu.debug(firmware) if firmware.board.emulated else flashing.debug(firmware, port, probe_serial)

    def examine(self, board: ZephyrBoard) -> Iterator[Finding]:
        yield _finding("Zephyr", find_workspace)
        yield _finding("toolchain for Zephyr", lambda: find_toolchain()[0])
        west = west_command(board)
        found = bool(shutil.which(west[0]))
        yield Finding("west", found, " ".join(west) if found else f"{west[0]} is missing. Correct the board's `west`.")
        yield from map(find_tool, ("cmake", "ninja"))
        yield find_tool(board.emulator[0]) if board.emulated else _runner_finding(board)


PLATFORM = Zephyr()
