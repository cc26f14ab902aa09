"""What boards share that are flashed, and then reached through a serial port."""

import os
import shlex
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tvmicro.boards.platform import Firmware
from tvmicro.boards.probes import ProbeError
from tvmicro.boards.tools import how_to_get
from tvmicro.files import writing
from tvmicro.rpc.errors import LinkError
from tvmicro.rpc.transport import Transport

SETTLE_SECONDS = 3.0  # udev sets a new port's permissions, and modem managers try it
_FLASH_SECONDS = 600
_SHOWN_LINES = 8


def run_flasher(
    command: Sequence[str], firmware: Firmware, through: str, env: Mapping[str, str] = {}, folder: Path | None = None
) -> None:
    """What it prints goes to a file, so that a program which it leaves running holds nothing up."""
    log = firmware.folder / "build" / "flash.log"
    with writing(log):
        log.write_text(f"$ {shlex.join(command)}\n", "utf-8", "replace")
    with log.open("ab") as file:
        try:
            status = subprocess.call(
                command,
                cwd=folder,
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                timeout=_FLASH_SECONDS,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise ProbeError(f"cannot start {command[0]}: {error.strerror}. {how_to_get(command[0])}") from None
        except subprocess.TimeoutExpired:
            raise ProbeError(f"flashing took over {_FLASH_SECONDS} s. Plug the board in again. See {log}") from None
    if status != 0:
        ending = "".join(f"\n  {line}" for line in log.read_text("utf-8", "replace").splitlines()[1:][-_SHOWN_LINES:])
        raise ProbeError(
            f"flashing {firmware.board.name} through {through} failed:{ending}\nCheck that this is the right board, "
            "and that no debugger holds it. A locked chip stays locked until you erase it yourself. "
            f"The whole log is {log}"
        )


class SettlingTransport(Transport):
    """A port that has only just appeared."""

    def open(self, port: str) -> None:
        deadline = time.monotonic() + SETTLE_SECONDS
        while True:
            try:
                return super().open(port)
            except LinkError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.2)


class FlashedTransport(SettlingTransport):
    """Flashes, which is the only reset that every flasher has. The port's name may have changed by then."""

    starts_board = True

    def __init__(self, flash: Callable[[], None], port: Callable[[], str], baud: int) -> None:
        self._flash, self._port = flash, port
        super().__init__("", baud)

    def open(self, port: str) -> None:
        self._flash()
        self.name = self._port()
        super().open(self.name)
