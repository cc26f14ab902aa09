"""Renders an ordinary Zephyr application."""

import math
import re

from tvmicro.boards.platform import Application, runtime_files
from tvmicro.boards.zephyr.board import MAIN_RAM, ZephyrBoard
from tvmicro.resources import TEMPLATES, render
from tvmicro.targets import Feature

# Zephyr's frames under main(), an exception frame with the FPU's registers, and the guard's growth.
STACK_MARGIN = 512


def main_stack(application: Application, board: ZephyrBoard) -> int:
    """Another size rebuilds all of Zephyr, so it grows in steps: small ones for a product, else large ones."""
    step = 1024 if board.console else 4096
    return board.stack or math.ceil((application.stack + STACK_MARGIN) / step) * step


def _configuration(application: Application, board: ZephyrBoard) -> dict[str, list[str]]:
    console = ["CONFIG_CONSOLE=n", "CONFIG_UART_CONSOLE=n", "CONFIG_BOOT_BANNER=n"]
    sections = {
        "Speed": [
            "CONFIG_SPEED_OPTIMIZATIONS=y",
            "CONFIG_TIMESLICE_SIZE=0",
            *(["CONFIG_FPU=y"] if board.target.has(Feature.FPU) else []),
        ],
        "The stack, sized from what the kernels need, and its guard": [
            f"CONFIG_MAIN_STACK_SIZE={main_stack(application, board)}",
            "CONFIG_HW_STACK_PROTECTION=y",
            "CONFIG_THREAD_STACK_INFO=y",
            "CONFIG_REBOOT=y",
        ],
        "The serial link": ["CONFIG_SERIAL=y", "CONFIG_UART_INTERRUPT_DRIVEN=y"],
        "The console stays off the link": [] if board.console else console,
        "This board": list(board.board_kconfig),
        "Your settings": list(board.kconfig),
    }
    # Kconfig warns of a symbol that is set twice, so only its last line stays.
    last = {line.partition("=")[0]: (title, line) for title, lines in sections.items() for line in lines}
    return {title: [line for where, line in last.values() if where == title] for title in sections}


def _cmake_text(word: str) -> str:
    return '"' + re.sub(r'([\\"$;])', r"\\\1", word) + '"'


def render_application(application: Application, board: ZephyrBoard) -> dict[str, str]:
    memories = list(board.memories) or [MAIN_RAM]
    values = {
        "board": board,
        "sections": _configuration(application, board),
        "cflags": [_cmake_text(flag) for flag in board.cflags],
        "memories": memories,
        "regions": [label for label in memories if label != MAIN_RAM],
    }
    files = runtime_files("crt/*.h")
    for path in sorted(path for path in (TEMPLATES / "zephyr").rglob("*") if path.is_file()):
        name = path.relative_to(TEMPLATES / "zephyr").as_posix()
        text = render(f"zephyr/{name}", **values) if name.endswith(".j2") else path.read_text("utf-8")
        files[name.removesuffix(".j2")] = text
    return files | dict(application.files)
