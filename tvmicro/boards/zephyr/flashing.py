"""Puts firmware on a physical board through west's runners, and opens the board's serial port."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial

import yaml

from tvmicro.boards.access import Access, Debugger, Route
from tvmicro.boards.access.flashed import SETTLE_SECONDS, FlashedTransport, run_flasher
from tvmicro.boards.board import Board
from tvmicro.boards.gdb import gdb_command
from tvmicro.boards.platform import Finding, Firmware
from tvmicro.boards.probes import Probe, ProbeError, choose_probe, find_probes, lock_board, wait_for_port
from tvmicro.boards.process import Process, free_port
from tvmicro.boards.zephyr.board import ZephyrBoard
from tvmicro.boards.zephyr.building import plain_path
from tvmicro.boards.zephyr.runners import RUNNERS, choose_runner, find_runner, how_to_install, probe_kinds
from tvmicro.boards.zephyr.workspace import find_workspace, west_command
from tvmicro.errors import UsageError
from tvmicro.rpc.transport import Transport


def _board(firmware: Firmware) -> ZephyrBoard:
    assert isinstance(firmware.board, ZephyrBoard)
    return firmware.board


def _find_probe(board: ZephyrBoard, route: Route) -> Probe | Route:
    """Or, for a board on a probe or a bootloader that tvmicro does not know, the port and the number as given."""
    kinds, port = probe_kinds(board.runners), route.port or board.port
    has_other_runner = not set(board.runners) <= RUNNERS.keys()
    if any(probe.kind in kinds for probe in find_probes()) or not (port or has_other_runner):
        return choose_probe(kinds, route.probe_serial, port)
    if not port:
        raise UsageError(f"the serial port of {board.name} is not known. Give --port, or the board a `port`.")
    return Route(port, route.probe_serial)


def runner_command(action: str, firmware: Firmware, names: Sequence[str], probe: Probe | Route) -> list[str]:
    kind, serial = (probe.kind, probe.serial) if isinstance(probe, Probe) else (None, probe.probe_serial or "")
    build = plain_path(firmware.folder) / "build"
    offer = yaml.safe_load((build / "zephyr" / "runners.yaml").read_bytes())
    # The Zephyr SDK has an OpenOCD of its own, which is not on PATH.
    found = ["openocd"] if shutil.which(offer["config"].get("openocd", "")) else []
    runner = choose_runner(names, kind, offer["runners"], found)
    as_built = "--no-rebuild" if find_workspace().version >= (4, 3) else "--skip-rebuild"
    # SEGGER's tools refuse the zeros that pad the number on USB.
    arguments = runner.arguments(serial.lstrip("0") if kind == "J-Link" else serial)
    return [*west_command(_board(firmware)), action, "--build-dir", str(build), as_built, *arguments]


def flash(firmware: Firmware, probe: Probe | Route) -> None:
    board = _board(firmware)
    command = [*runner_command("flash", firmware, board.runners, probe), *board.runner_options]
    run_flasher(
        command,
        firmware,
        str(probe) if isinstance(probe, Probe) else "west",
        {"ZEPHYR_BASE": str(find_workspace().base)},
    )


def _lock(probe: Probe | Route) -> AbstractContextManager[None]:
    return lock_board(probe if isinstance(probe, Probe) else str(probe.port))


def _port(probe: Probe | Route, given: str | None, index: int) -> str:
    if isinstance(probe, Route):
        return str(probe.port)
    if given and given not in probe.ports:
        return given
    return wait_for_port(probe, probe.ports.index(given) if given else index)


class West(Access):
    def launch(self, firmware: Firmware, route: Route) -> Transport:
        board = _board(firmware)
        probe = _find_probe(board, route)
        with ExitStack() as held:
            held.enter_context(_lock(probe))
            port = partial(_port, probe, route.port or board.port, board.serial_port)
            return FlashedTransport(partial(flash, firmware, probe), port, board.baud).holding(held)

    @contextmanager
    def debug(self, firmware: Firmware, route: Route) -> Iterator[Debugger]:
        board, gdb_port = _board(firmware), free_port()
        probe = _find_probe(board, route)
        server = [*runner_command("debugserver", firmware, board.debuggers, probe), f"--gdb-port={gdb_port}"]
        with _lock(probe), (firmware.folder / "build" / "debugserver.log").open("w+b") as log:
            # A chip that is locked fails here, before a debugger's software could offer to erase it.
            flash(firmware, probe)
            has_port = isinstance(probe, Route) or probe.ports
            link = route.port or board.port or (_port(probe, None, board.serial_port) if has_port else None)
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
        runners = [find_runner(name) for name in board.runners]
        installed = [runner.name for runner in runners if runner.installed()]
        yield Finding(f"runner for {board.name}", bool(installed), ", ".join(installed) or how_to_install(runners))
