"""How GDB is started on firmware."""

import time
from pathlib import Path

from tvmicro.boards.platform import Firmware
from tvmicro.boards.process import Process
from tvmicro.boards.tools import first_tool
from tvmicro.rpc.errors import LinkError

_START_SECONDS = 30


def cross_gdb() -> str:
    return first_tool("gdb-multiarch", "arm-none-eabi-gdb", "gdb")


def gdb_command(firmware: Firmware, *commands: str) -> tuple[str, ...]:
    steps = (word for command in commands for word in ("-ex", command))
    return (cross_gdb(), "-quiet", f"--directory={firmware.folder}", str(firmware.path), *steps)


def wait_for(socket: Path, emulator: Process) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not socket.exists():
        if not emulator.running or time.monotonic() > deadline:
            raise LinkError(f"the emulator did not start ({emulator.errors().strip()}). Run `tvmicro doctor`.")
        time.sleep(0.05)
