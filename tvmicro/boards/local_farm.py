"""A labgrid farm of QEMU boards on this computer, which listens on the loopback address only."""

import os
import shlex
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import yaml

from tvmicro.boards.access import farm, qemu
from tvmicro.boards.board import Board
from tvmicro.boards.platform import Finding
from tvmicro.boards.process import Process, Terminal, free_port
from tvmicro.boards.tools import how_to_get, require
from tvmicro.errors import Error, UsageError
from tvmicro.files import write_files

_LOOPBACK = "127.0.0.1"
_START_SECONDS = 120
# labgrid gives ser2net a port and no address, with which it would listen on every interface.
_SER2NET = """#!/bin/sh
for word; do
    shift
    case $word in *,tcp,*) word=${{word%,*}},{address},${{word##*,}};; esac
    set -- "$@" "$word"
done
exec {program} "$@"
"""


class LocalFarm:
    """Each place has an emulator and an exporter of its own, and the tag `board`. They all end with `close`."""

    def __init__(self, boards: Sequence[Board], port: int = 0) -> None:
        for board in boards:
            if not board.emulator or not Path(board.emulator[0]).name.startswith("qemu-system"):
                raise UsageError(f"{board.name} is no machine of QEMU. Choose one that `tvmicro boards` says is.")
        require(farm.finding())
        ser2net = shutil.which("ser2net") or shutil.which("/usr/sbin/ser2net")
        require(Finding("ser2net", bool(ser2net), how_to_get("ser2net")))
        with socket.create_server((_LOOPBACK, port)) as trial:
            self.address = f"{_LOOPBACK}:{trial.getsockname()[1]}"
        self.boards = {f"place{number}": board for number, board in enumerate(boards, 1)}
        self.processes: dict[str, list[Process]] = {}
        with ExitStack() as self._running:
            self._folder = Path(self._running.enter_context(tempfile.TemporaryDirectory()))
            script = _SER2NET.format(address=_LOOPBACK, program=shlex.quote(str(ser2net)))
            write_files(self._folder, {"ser2net": script, "places.yaml": self._places()})
            (self._folder / "ser2net").chmod(0o755)
            self._wait_for(self._labgrid("coordinator", "--listen", self.address))
            for name, board in self.boards.items():
                self.processes[name] = self._place(name, board)
            with farm.hold(list(self.boards), _START_SECONDS, coordinator=self.address):
                pass
            self._running = self._running.pop_all()

    def _places(self) -> str:
        def place(name: str, board: Board) -> dict[str, object]:
            return {"tags": {"board": board.name}, "matches": [{"exporter": name, "group": "board", "cls": "*"}]}

        return yaml.safe_dump({name: place(name, board) for name, board in self.boards.items()})

    def _labgrid(self, program: str, *arguments: str) -> Process:
        command = [sys.executable, "-m", f"labgrid.remote.{program}", *arguments]
        env = os.environ | {"PATH": os.pathsep.join([str(self._folder), *os.get_exec_path()])}
        return self._running.enter_context(closing(Process(command, cwd=self._folder, env=env)))

    def _wait_for(self, coordinator: Process) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while coordinator.running and time.monotonic() < deadline:
            with suppress(ConnectionError), socket.create_connection((_LOOPBACK, int(self.address.split(":")[1]))):
                return
            time.sleep(0.1)
        raise Error(f"labgrid's coordinator did not start: {coordinator.errors().strip()[-500:]}")

    def _place(self, name: str, board: Board) -> list[Process]:
        terminal, gdb_port = self._running.enter_context(closing(Terminal())), free_port()
        command = [*qemu.machine(board), "-S", "-gdb", f"tcp:{_LOOPBACK}:{gdb_port}"]
        emulator = self._running.enter_context(closing(Process(command, terminal.far)))
        resources = {
            "RawSerialPort": {"port": terminal.port},
            "gdb": {"cls": "NetworkService", "address": _LOOPBACK, "port": gdb_port, "username": "nobody"},
        }
        return [emulator, self.export(name, resources)]

    def export(self, name: str, resources: Mapping[str, object]) -> Process:
        write_files(self._folder, {f"{name}.yaml": yaml.safe_dump({"board": resources})})
        options = ("--coordinator", self.address, "--name", name, "--hostname", _LOOPBACK)
        return self._labgrid("exporter", *options, f"{name}.yaml")

    def close(self) -> None:
        self._running.close()
