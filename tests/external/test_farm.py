"""A real labgrid coordinator, exporters and ser2net, over boards in QEMU."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

import tvmicro
from tests.conftest import DIGITS
from tests.external.helpers import FUNCTIONS, checks_and_tunes, each_once, linux_place, started, works
from tests.projects.helpers import cli
from tvmicro import rpc
from tvmicro.boards.access import Place, Route, farm
from tvmicro.boards.connection import open_session
from tvmicro.errors import UsageError
from tvmicro.tuning import lab


def listeners(farm):
    """The addresses on which the farm's process groups listen, in /proc's hexadecimal."""
    groups = ",".join(str(os.getpgid(process.pid)) for place in farm.processes.values() for process in place)
    pids = subprocess.check_output(["pgrep", "-g", groups], text=True).split()
    held = {str(link.readlink()) for pid in pids for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for kind in ("tcp", "tcp6") for line in Path("/proc/net", kind).read_text().splitlines()]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held]


def test_a_place_is_held_for_a_session_and_waited_for(monkeypatch):
    firmware = tvmicro.build(FUNCTIONS, "qemu_m4")
    with started(monkeypatch, 1) as running:
        session = tvmicro.connect(firmware, place="place1")
        assert listeners(running) == ["0100007F"] * 2  # QEMU's stub and ser2net
        with pytest.raises(rpc.HardFaultError, match="in te_trap"):
            session.function("trap")()
        assert works(session)
        with pytest.raises(rpc.LinkError, match=r"no place 'board=qemu_m4' is free: place1 is held by .*--wait"):
            tvmicro.connect(firmware, place="board=qemu_m4")
        with pytest.raises(rpc.LinkError, match="It has place1 board=qemu_m4"):
            tvmicro.connect(firmware, place="board=other", wait=100)
        threading.Timer(3, session.close).start()
        with tvmicro.connect(firmware, place="board=qemu_m4", wait=100) as second:
            assert session.device.closed and works(second)


HOLDS = "from tvmicro.boards.access.farm import hold\nwith hold(['place1']): print(flush=True); input()"
USERS_TESTS = "def test_one(session): assert 'rfc2217' in session.device.link.transport.name\ntest_two = test_one"


@pytest.mark.long
def test_the_command_starts_a_farm_that_commands_and_the_plugin_use(project, tmp_path, monkeypatch):
    command = [
        sys.executable,
        "-m",
        "tvmicro",
        "farm",
        "--board",
        "qemu_m4",
        "--places",
        "1",
        "--listen",
        "0",
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as running, ExitStack() as stack:
        stack.callback(running.terminate)
        monkeypatch.setenv("LG_COORDINATOR", json.loads(running.stdout.readline())["coordinator"])
        with subprocess.Popen([sys.executable, "-c", HOLDS], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline()
            holder.send_signal(signal.SIGKILL)
        cli("project", DIGITS, "--board", "qemu_m4", "--kind", "standalone", "-o", tmp_path / "app")
        assert cli("flash", tmp_path / "app", "--place", "place1", "--wait", "1m")["output"][-1].startswith("time: ")
        (tmp_path / "test_mine.py").write_text(USERS_TESTS)
        options = ["-p", "tvmicro.pytest_plugin", "--board", "qemu_m4", "--place", "place1"]
        output = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True).stdout
        assert re.search(rb"\b2 passed", output), output
        checks_and_tunes("mine", tmp_path / "records.jsonl", place="place1")


@pytest.mark.long
def test_tuning_on_three_places_records_each_trial_once_though_one_is_killed(monkeypatch, tmp_path, caplog):
    examine, used = lab.Examiner.examine, []
    with started(monkeypatch, 3) as running:

        def examine_or_kill(self, *arguments):
            used.append(place := self._session.device.link.transport._place.name)
            if place == used[0] and used.count(place) == 3:
                for process in running.processes[place]:
                    process.close()
            return examine(self, *arguments)

        monkeypatch.setattr(lab.Examiner, "examine", examine_or_kill)
        records = tmp_path / "records.jsonl"
        tvmicro.tune(tvmicro.load(DIGITS), "qemu_m4", place="board=qemu_m4", records=records, trials=21)
        assert each_once(records) == ["ok"] * 21
        assert set(used) == set(running.boards) and used.count(used[0]) == 3
        assert f"Going on without {used[0]}" in caplog.text
        with farm.hold(["board=qemu_m4"], every=True) as free:
            assert {place.name for place in free} == set(running.boards) - {used[0]}


@pytest.mark.long
def test_a_linux_board_is_reached_by_ssh(monkeypatch, tmp_path):
    with (
        linux_place("pi", monkeypatch, tmp_path) as calls,
        tvmicro.connect(tvmicro.build(FUNCTIONS, "host"), place="pi", wait=60) as session,
    ):
        assert works(session)
    assert set(calls.read_text().splitlines()) == {"-oBatchMode=yes -p2222 -lpi -- 127.0.0.1"}


def test_what_a_place_lacks_is_named(monkeypatch):
    firmware = tvmicro.build(FUNCTIONS, "qemu_m4")
    for place, message in (Place("p"), "serial port"), (Place("p", "loop://"), "nothing says how to flash p"):
        with pytest.raises(UsageError, match=message):
            open_session(firmware, Route(place=place))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("LG_COORDINATOR", f"127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(rpc.LinkError, match="Set LG_COORDINATOR"):
            tvmicro.connect(firmware, place="p")
