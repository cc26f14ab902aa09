"""How GDB is started on firmware."""

import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from tvmicro.boards.access import Debugger
from tvmicro.boards.platform import Firmware
from tvmicro.boards.process import Process
from tvmicro.boards.tools import first_tool, how_to_get
from tvmicro.errors import Error
from tvmicro.rpc.errors import LinkError

_START_SECONDS = 30


def cross_gdb() -> str:
    return first_tool("gdb-multiarch", "arm-none-eabi-gdb", "gdb")


def gdb_command(firmware: Firmware, *commands: str) -> tuple[str, ...]:
    steps = (word for command in commands for word in ("-ex", command))
    return (cross_gdb(), "-quiet", f"--directory={firmware.folder}", str(firmware.path), *steps)


def run_debugger(debugger: Debugger, arguments: Sequence[str]) -> int:
    """Meanwhile Ctrl-C is GDB's, which stops the firmware with it."""
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.run([*debugger.command, *arguments], pass_fds=debugger.descriptors).returncode
    except FileNotFoundError:
        raise Error(f"{debugger.command[0]} is not installed. {how_to_get(debugger.command[0])}") from None
    finally:
        signal.signal(signal.SIGINT, previous)


def wait_for(socket: Path, emulator: Process, seconds: float = _START_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not socket.exists():
        if not emulator.running or time.monotonic() > deadline:
            raise LinkError(f"the emulator did not start ({emulator.errors().strip()}). Run `tvmicro doctor`.")
        time.sleep(0.05)
