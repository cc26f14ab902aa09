import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.device.functions import MODULE, add_works
from tvmicro import rpc
from tvmicro.boards.access import Route
from tvmicro.boards.connection import open_session
from tvmicro.boards.firmware import build_firmware
from tvmicro.files import write_files
from tvmicro.rpc.transport import Transport

TVMICRO = [sys.executable, "-m", "tvmicro"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}

USERS_TEST = """
import numpy as np, pytest, tvmicro
from tvmicro import te

@pytest.fixture
def firmware(board):
    a = te.placeholder((2,), "int8")
    return tvmicro.build({"twice": [a, te.compute(a.shape, lambda i: a[i] + a[i])]}, board=board)

def test_twice(session):
    out = session.zeros(2, "int8")
    session.function("twice")(session.array(np.int8([2, 3])), out)
    assert out.numpy().tolist() == [4, 6]

@pytest.mark.parametrize("board", ["chess"])
def test_unrelated(board):
    assert board == "chess"
"""


def run(command, cwd=None, **environment):
    return subprocess.run(command, cwd=cwd, env=ENVIRONMENT | environment, capture_output=True, text=True)


def test_boards_lists_the_catalog():
    listed = {board["name"]: board for board in json.loads(run([*TVMICRO, "boards", "--json"]).stdout)["boards"]}
    assert (listed["qemu_m7"]["cpu"], listed["qemu_m7"]["emulated"]) == ("cortex-m7", True)
    assert re.search(r"qemu_m7 +cortex-m7 +4 MiB", run([*TVMICRO, "boards"], COLUMNS="200").stdout)


def test_doctor_says_what_is_missing():
    well = run([*TVMICRO, "doctor", "--board", "qemu_m4", "--json"])
    assert (well.returncode, json.loads(well.stdout)["ready"]) == (0, ["qemu_m4"])
    ill = run([*TVMICRO, "doctor", "--board", "qemu_m4"], PATH="", COLUMNS="200")
    assert ill.returncode == 1
    assert "sudo apt install qemu-system-arm" in ill.stdout


@pytest.mark.parametrize("name", ["host", "qemu_m4", pytest.param("linux_aarch64", marks=pytest.mark.long)])
def test_a_session_works_under_gdb(name, monkeypatch):
    monkeypatch.setattr(Transport, "patience", 120)
    firmware = build_firmware(MODULE, name)
    script = ["break accumulate", "continue", "print step", "list", "delete", "break spin", "continue", "kill"]
    command = [*TVMICRO, "debug", firmware.path, "--board", name, "--", "-batch", *(f"-ex={line}" for line in script)]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as gdb:
        try:
            port = re.search(r"attach\('(.*)'\)", gdb.stderr.readline())[1]
            with open_session(firmware, Route(port)) as session:
                total = session.zeros(2, "int32")
                session.function("accumulate")(total, 1234)
                assert total.numpy().tolist() == [1234, 1]
                assert add_works(session)
                with pytest.raises(rpc.LinkError, match="was lost"):
                    session.function("spin")(1)
            output = gdb.communicate(timeout=120)[0]
        finally:
            gdb.kill()
    assert "$1 = 1234" in output
    assert "total[1] += 1;" in output


def test_the_plugin_serves_a_users_project(tmp_path):
    (tmp_path / "test_mine.py").write_text(USERS_TEST)
    pytest_ = [sys.executable, "-m", "pytest", "-p", "tvmicro.pytest_plugin", "-v"]
    output = run([*pytest_, "--board", "host", "--board", "QEMU_M4"], tmp_path).stdout
    assert re.findall(r"::(\S+) PASSED", output) == ["test_twice[host]", "test_twice[qemu_m4]", "test_unrelated[chess]"]
    assert "Did you mean 'qemu_m4'?" in run([*pytest_, "--board", "qemum4"], tmp_path).stderr


OWN_OPTIONS = """
def pytest_addoption(parser):
    parser.addoption("--board", default="chess")
    parser.addoption("--port", type=int, default=80)
"""
READS_THEM = """
def test_options(pytestconfig, board):
    print("got", pytestconfig.getoption("board"), pytestconfig.getoption("port") + 1, board.name)
"""


@pytest.mark.parametrize(
    ("folder", "words", "expected"),
    [
        (".", "--board go --port=8080 --tvmicro-board qemu_m4", "got go 8081 qemu_m4"),
        ("found/late", "", "got chess 81 host"),
    ],
)
def test_a_projects_own_options_stay_its_own(tmp_path, folder, words, expected):
    write_files(tmp_path / folder, {"conftest.py": OWN_OPTIONS, "test_mine.py": READS_THEM})
    result = run([sys.executable, "-m", "pytest", "-p", "tvmicro.pytest_plugin", "-s", *words.split()], tmp_path)
    assert expected in result.stdout, result.stdout + result.stderr
