"""Puts firmware on a physical board through west's runners, and opens the board's serial port."""

import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import yaml

from tvmicro.boards.access import Access, Debugger, Route
from tvmicro.boards.access.flashed import SETTLE_SECONDS, FlashedTransport, run_flasher
from tvmicro.boards.board import Board
from tvmicro.boards.gdb import gdb_command
from tvmicro.boards.platform import Finding, Firmware
from tvmicro.boards.probes import Probe, ProbeError, choose_probe, lock_board, wait_for_port
from tvmicro.boards.process import Process
from tvmicro.boards.zephyr.board import ZephyrBoard
from tvmicro.boards.zephyr.building import plain_path
from tvmicro.boards.zephyr.runners import RUNNERS, choose_runner, how_to_install, probe_kinds
from tvmicro.boards.zephyr.workspace import find_workspace, west_command
from tvmicro.rpc.transport import Transport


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
    command = runner_command("flash", firmware, _board(firmware).runners, probe)
    run_flasher(command, firmware, str(probe), {"ZEPHYR_BASE": str(find_workspace().base)})


def _port(probe: Probe, given: str | None, index: int) -> str:
    if given and given not in probe.ports:
        return given
    return wait_for_port(probe, probe.ports.index(given) if given else index)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class West(Access):
    def launch(self, firmware: Firmware, route: Route) -> Transport:
        board = _board(firmware)
        probe = choose_probe(probe_kinds(board.runners), route.probe_serial, route.port)
        with ExitStack() as held:
            held.enter_context(lock_board(probe))
            port = partial(_port, probe, route.port, board.serial_port)
            return FlashedTransport(partial(flash, firmware, probe), port, board.baud, held)

    @contextmanager
    def debug(self, firmware: Firmware, route: Route) -> Iterator[Debugger]:
        board, gdb_port = _board(firmware), _free_port()
        probe = choose_probe(probe_kinds(board.runners), route.probe_serial, route.port)
        server = [*runner_command("debugserver", firmware, board.debuggers, probe), f"--gdb-port={gdb_port}"]
        with lock_board(probe), (firmware.folder / "build" / "debugserver.log").open("w+b") as log:
            # A chip that is locked fails here, before a debugger's software could offer to erase it.
            flash(firmware, probe)
            link = route.port or (wait_for_port(probe, board.serial_port) if probe.ports else None)
            with closing(Process(server, log.fileno())) as process:
                time.sleep(SETTLE_SECONDS)
                if not process.running:
                    raise ProbeError(f"the GDB server did not start: {process.errors().strip()}\nSee {log.name}")
                # GDB keeps trying until the server listens.
                yield Debugger(
                    gdb_command(firmware, "set tcp connect-timeout 60", f"target remote 127.0.0.1:{gdb_port}"), link
                )

    def examine(self, board: Board) -> Iterator[Finding]:
        assert isinstance(board, ZephyrBoard)
        runners = [RUNNERS[name] for name in board.runners]
        installed = [runner.name for runner in runners if runner.installed()]
        yield Finding(f"runner for {board.name}", bool(installed), ", ".join(installed) or how_to_install(runners))
