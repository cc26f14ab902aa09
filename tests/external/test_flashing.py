"""Boards that a command or pyOCD flashes."""

import os
import shutil
import subprocess
import threading
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import tvmicro
from tests.external.helpers import FUNCTIONS, works
from tvmicro import rpc
from tvmicro.boards import find_board
from tvmicro.boards.access import Route, channel
from tvmicro.boards.external.bringup import try_port
from tvmicro.boards.process import Process, Terminal
from tvmicro.boards.tools import expand
from tvmicro.errors import UsageError

MAKEFILE = """
desk: desk.cpp $(wildcard tvmicro/*.c)
\tcc -O1 -Itvmicro $^ -lstdc++ -pthread -o $@
"""


class Desk:
    """Runs whatever program is written to the pipe `flash`, behind a serial port."""

    def __init__(self, folder, stack):
        self.folder, self.rate, self.program = folder, 10**9, None
        self.terminal = stack.enter_context(closing(Terminal()))
        stack.callback(lambda: self.program and self.program.close())
        shutil.copy(Path(__file__).with_name("desk.cpp"), folder)
        (folder / "Makefile").write_text(MAKEFILE)
        os.mkfifo(folder / "flash"), os.mkfifo(folder / "done")
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while image := (self.folder / "flash").read_bytes():
            if self.program:
                self.program.close()
            (self.folder / "chip").write_bytes(image)
            (self.folder / "chip").chmod(0o755)
            self.program = Process([str(self.folder / "chip"), str(self.rate)], self.terminal.far)
            (self.folder / "done").write_text("")


@pytest.fixture
def desk(project):
    with ExitStack() as stack:
        desk = Desk(project, stack)
        desk.board = find_board("mine").changed(
            cpu="native", emulator=(), image="desk", flash_command="cat {image} > flash && cat done"
        )
        yield desk


@pytest.mark.parametrize("image", ["{image}", "desk"])
def test_a_command_flashes_the_firmware_that_is_meant_and_again_after_a_crash(desk, image):
    board = desk.board.changed(flash_command=f"cat {image} > flash && cat done", port=desk.terminal.port)
    firmware = tvmicro.build(FUNCTIONS, board)
    tvmicro.build({}, board)
    with tvmicro.connect(firmware) as session:
        with pytest.raises(rpc.LinkError, match="another tvmicro session"):
            tvmicro.connect(firmware)
        session.device.link.transport.patience = 1.5
        with pytest.raises(rpc.FaultError, match="crashed or hangs"):
            session.function("trap", timeout=0.001)()
        assert works(session)


@pytest.mark.long
def test_doctor_holds_the_clock_against_this_computers(desk):
    assert [finding.ok for finding in try_port(desk.board, Route(desk.terminal.port))] == [True] * 5
    desk.rate //= 2
    *_, last = try_port(desk.board, Route(desk.terminal.port))
    assert (last.name, last.ok) == ("mine: clock", False)


def test_what_stops_a_flash_is_named(desk):
    firmware = tvmicro.build({}, desk.board)
    for command, message in [
        ("sh -c 'echo no target; exit 1'", "no target"),
        ("nonesuch", "cannot start nonesuch"),
        ("x {probe_serial}", "Give --probe-serial"),
        ("", "nothing says how to flash"),
    ]:
        with pytest.raises((rpc.LinkError, UsageError), match=message):
            tvmicro.connect(replace(firmware, board=desk.board.changed(flash_command=command)), desk.terminal.port)


@pytest.mark.parametrize("tail", [[], ["&&", "true"]])
def test_values_stay_text_in_a_command(tail):
    text = "a b'; echo $(x) {port}"
    command = expand(["printf", "%s|", "{image}", "-c {image} {other}", *tail], {"image": text, "port": "no"})
    assert subprocess.check_output(command, text=True) == f"{text}|-c {text} {{other}}|"


def test_pyocd_flashes_and_carries_the_link(project, monkeypatch):
    """pyOCD reaches no emulator. Its classes keep their signatures here, and QEMU's stub is behind them."""
    from pyocd.core import helpers, session
    from pyocd.core.soc_target import SoCTarget
    from pyocd.flash import file_programmer

    emulated = find_board("mine_by_probe")
    firmware = tvmicro.build(FUNCTIONS, emulated.changed(emulator=(), pyocd_target="stm32f446re"))
    target = mock.create_autospec(SoCTarget, instance=True)
    opened = mock.create_autospec(session.Session)
    opened.return_value.__enter__.return_value = SimpleNamespace(target=target)
    opened.return_value.__exit__.return_value = False
    programmer, probes = mock.create_autospec(file_programmer.FileProgrammer), []
    finder = mock.create_autospec(helpers.ConnectHelper.get_all_connected_probes, return_value=probes)
    monkeypatch.setattr(session, "Session", opened)
    monkeypatch.setattr(file_programmer, "FileProgrammer", programmer)
    monkeypatch.setattr(helpers.ConnectHelper, "get_all_connected_probes", finder)
    with pytest.raises(rpc.LinkError, match="finds no probe with serial number 42"):
        tvmicro.connect(firmware, probe_serial="42")
    probes.append("the probe")
    with channel._emulated(replace(firmware, board=emulated)) as memory:

        def reaching(action):
            def act(address, what):
                with memory.reachable():
                    return action(address, what)

            return act

        target.read_memory_block8.side_effect = reaching(lambda at, size: list(memory.read(at, size)))
        target.write_memory_block8.side_effect = reaching(lambda at, data: memory.write(at, bytes(data)))
        with tvmicro.connect(firmware) as running:
            assert works(running)
    programmer.return_value.program.assert_called_once_with(str(firmware.path))
    assert programmer.call_args.kwargs["chip_erase"] == "sector"
    assert [call.kwargs["options"]["auto_unlock"] for call in opened.call_args_list] == [False, False]
