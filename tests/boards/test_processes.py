import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.device.functions import MODULE, add_works
from tvmicro import boards, rpc
from tvmicro.boards.access import Route
from tvmicro.boards.connection import launch, open_session
from tvmicro.boards.firmware import build_firmware
from tvmicro.errors import UsageError

HANGS = """
import sys
from tests.device.functions import MODULE
from tvmicro import connect
from tvmicro.boards.firmware import build_firmware
session = connect(build_firmware(MODULE, sys.argv[1]))
print(session.device.link.transport.process.pid, flush=True)
session.function("hang", timeout=1000)()
"""


def group_of(session):
    return os.getpgid(session.device.link.transport.process.pid)


def ends(group):
    """Whether every process of the group is soon dead."""

    def running():
        table = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True, check=True).stdout
        return any(int(pgid) == group and state[0] != "Z" for pgid, state in map(str.split, table.splitlines()))

    deadline = time.monotonic() + 30
    while running() and time.monotonic() < deadline:
        time.sleep(0.1)
    return not running()


@pytest.mark.parametrize(("name", "how"), [("qemu_m4", "SIGINT"), ("qemu_m4", "SIGKILL"), ("host", "SIGKILL")])
def test_firmware_dies_with_python(name, how):
    command = [sys.executable, "-c", f"import signal; signal.signal(2, signal.default_int_handler){HANGS}", name]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) as python:
        group = os.getpgid(int(python.stdout.readline()))
        python.send_signal(signal.Signals[how])
    assert ends(group)


def test_firmware_dies_with_its_session():
    firmware = build_firmware(MODULE, "qemu_m4")
    closed, dropped = open_session(firmware), open_session(firmware)
    groups = [group_of(closed), group_of(dropped)]
    closed.close()
    del dropped
    assert all(map(ends, groups))


def test_a_session_outlives_the_thread_that_opened_it():
    opened = []
    thread = threading.Thread(target=lambda: opened.append(open_session(build_firmware(MODULE, "host"))))
    thread.start()
    thread.join()
    with opened[0] as session:
        assert add_works(session)


@pytest.mark.parametrize("name", ["qemu_m4", "host"])
def test_a_killed_emulator_is_named_and_started_again(name):
    with open_session(build_firmware(MODULE, name)) as session:
        pid = session.device.link.transport.process.pid
        children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
        os.kill(int(children[0]) if children else pid, signal.SIGKILL)
        with pytest.raises(rpc.ResetError, match=r"killed by signal 9.*out of memory") as killed:
            session.zeros(1, "int8")
        with pytest.raises(rpc.ResetError, match="reset itself") as reset:
            session.function("restart")()
        assert "power" not in f"{killed.value} {reset.value}"
        assert add_works(session)


def test_an_emulator_that_cannot_start_is_quoted():
    board = boards.find_board("qemu_m4").changed(emulator="qemu-system-arm -M nonesuch")
    with pytest.raises(rpc.LinkError, match="unsupported machine type"):
        open_session(build_firmware(MODULE, board))


def test_a_remote_board_is_reached_through_a_command(tmp_path):
    board = boards.find_board("host").changed(remote=["env", f"TMPDIR={tmp_path}", "sh", "-c"])
    with open_session(build_firmware(MODULE, board)) as session:
        with pytest.raises(rpc.HardFaultError, match="in bad_instruction at"):
            session.function("bad_instruction")()
        assert add_works(session)
        assert list(tmp_path.iterdir()) == []
    refusing = board.changed(remote=["sh", "-c", "echo Permission denied >&2; exit 255"])
    with pytest.raises(rpc.LinkError, match="Permission denied"):
        open_session(build_firmware(MODULE, refusing))


def test_boards_load_without_terminals_as_on_windows(monkeypatch):
    script = "import sys; sys.modules['tty'] = None; from tvmicro import boards, projects; boards.all_boards()"
    subprocess.run([sys.executable, "-c", script], check=True)
    monkeypatch.delattr(os, "openpty")
    with pytest.raises(UsageError, match="Use WSL"):
        launch(build_firmware(MODULE, "host"))


def test_an_emulator_has_no_probe_and_no_port(tmp_path):
    firmware = build_firmware(MODULE, "qemu_m4")
    with pytest.raises(UsageError, match="no debug probe"):
        open_session(firmware, Route(probe_serial="123"))
    with pytest.raises(UsageError, match="no port"):
        launch(firmware, Route(str(tmp_path / "port")))
