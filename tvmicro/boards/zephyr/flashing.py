"""Puts firmware on a physical board through west's runners, and opens the board's serial port."""

import os
import shlex
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import yaml

from tvmicro.boards.gdb import gdb_command
from tvmicro.boards.platform import Debugger, Firmware
from tvmicro.boards.probes import Probe, ProbeError, choose_probe, lock_board, wait_for_port
from tvmicro.boards.process import Process
from tvmicro.boards.zephyr.board import ZephyrBoard
from tvmicro.boards.zephyr.building import plain_path
from tvmicro.boards.zephyr.runners import choose_runner, probe_kinds
from tvmicro.boards.zephyr.workspace import find_workspace, west_command
from tvmicro.rpc.errors import LinkError
from tvmicro.rpc.transport import Transport

_FLASH_SECONDS = 600
_SETTLE_SECONDS = 3.0  # udev sets a new port's permissions, and modem managers try it
_SHOWN_LINES = 8


def _board(firmware: Firmware) -> ZephyrBoard:
    assert isinstance(firmware.board, ZephyrBoard)
    return firmware.board


def runner_command(action: str, firmware: Firmware, names: Sequence[str], probe: Probe) -> list[str]:
    build = plain_path(firmware.folder) / "build"
    offer = yaml.safe_load((build / "zephyr" / "runners.yaml").read_bytes())
    # The Zephyr SDK has an OpenOCD of its own, which is not on PATH.
    found = ["openocd"] if shutil.which(offer["config"].get("openocd", "")) else []
    runner = choose_runner(names, probe, offer["runners"], found)
    as_built = "--no-rebuild" if find_workspace().version >= (4, 3) else "--skip-rebuild"
    return [*west_command(_board(firmware)), action, "--build-dir", str(build), as_built, *runner.arguments(probe)]


def flash(firmware: Firmware, probe: Probe) -> None:
    board = _board(firmware)
    command = runner_command("flash", firmware, board.runners, probe)
    log = firmware.folder / "build" / "flash.log"
    environment = os.environ | {"ZEPHYR_BASE": str(find_workspace().base)}
    with log.open("w", encoding="utf-8") as file:
        print("$", shlex.join(command), file=file, flush=True)
        try:
            status = subprocess.call(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file, timeout=_FLASH_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise ProbeError(f"flashing took over {_FLASH_SECONDS} s. Plug the board in again. See {log}") from None
    if status != 0:
        ending = "".join(f"\n  {line}" for line in log.read_text("utf-8", "replace").splitlines()[1:][-_SHOWN_LINES:])
        raise ProbeError(
            f"flashing {board.name} through {probe} failed:{ending}\nCheck that this is the right board, and that no "
            f"debugger holds it. A locked chip stays locked until you erase it yourself. The whole log is {log}"
        )


class BoardTransport(Transport):
    """The serial link of a board that this process has locked and flashed."""

    def __init__(self, firmware: Firmware, port: str | None, probe_serial: str | None) -> None:
        board = _board(firmware)
        self._firmware, self._given_port, self._held = firmware, port, ExitStack()
        self._probe = choose_probe(probe_kinds(board.runners), probe_serial, port)
        with ExitStack() as held:
            held.enter_context(lock_board(self._probe))
            flash(firmware, self._probe)
            super().__init__(self._port(), board.baud)
            self._held = held.pop_all()

    def _port(self) -> str:
        if self._given_port and self._given_port not in self._probe.ports:
            return self._given_port
        index = self._probe.ports.index(self._given_port) if self._given_port else _board(self._firmware).serial_port
        return wait_for_port(self._probe, index)

    def open(self, port: str) -> None:
        deadline = time.monotonic() + _SETTLE_SECONDS
        while True:
            try:
                return super().open(port)
            except LinkError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.2)

    def restart(self) -> bool:
        """Flashing is the only reset that every runner has."""
        super().close()
        flash(self._firmware, self._probe)
        self.name = self._port()
        self.open(self.name)
        return True

    def close(self) -> None:
        with self._held:
            super().close()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextmanager
def debug(firmware: Firmware, port: str | None, probe_serial: str | None) -> Iterator[Debugger]:
    board, gdb_port = _board(firmware), _free_port()
    probe = choose_probe(probe_kinds(board.runners), probe_serial, port)
    server = [*runner_command("debugserver", firmware, board.debuggers, probe), f"--gdb-port={gdb_port}"]
    with lock_board(probe), (firmware.folder / "build" / "debugserver.log").open("w+b") as log:
        # A chip that is locked fails here, before a debugger's software could offer to erase it.
        flash(firmware, probe)
        link = port or (wait_for_port(probe, board.serial_port) if probe.ports else None)
        with closing(Process(server, log.fileno())) as process:
            time.sleep(_SETTLE_SECONDS)
            if not process.running:
                raise ProbeError(f"the GDB server did not start: {process.errors().strip()}\nSee {log.name}")
            # GDB keeps trying until the server listens.
            yield Debugger(
                gdb_command(firmware, "set tcp connect-timeout 60", f"target remote 127.0.0.1:{gdb_port}"), link
            )
