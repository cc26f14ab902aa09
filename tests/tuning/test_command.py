import json
import os
import pty
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from tests.cli.test_commands import tvmicro
from tests.conftest import DIGITS, ROOT
from tests.tuning.helpers import trials

TUNE = [sys.executable, "-m", "tvmicro", "tune", DIGITS, "--board", "qemu_m4"]


def test_a_killed_run_resumes_and_every_command_replays(tmp_path):
    path = tmp_path / "mes réglages" / "records.jsonl"
    with subprocess.Popen([*TUNE, "--records", path, "--trials", "12"], cwd=ROOT, stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and not (path.exists() and path.read_text().count("\n") >= 3):
            time.sleep(0.02)
        first.kill()
    path.write_bytes(path.read_bytes()[:-40])
    kept = path.read_text().rpartition("\n")[0]

    result = tvmicro("flash-and-tune", DIGITS, "--board", "qemu_m4", "--records", path, "--trials", 16, "--json")
    assert path.read_text().startswith(kept)
    assert (result["resumed"], result["resumed"] + result["trials"]) == (len(kept.splitlines()), 16)
    assert len({json.dumps([record["task"], record["config"]]) for record in trials(path)}) == 16
    assert result["rejected"] is None
    assert result["estimated"] == pytest.approx(result["measured"], rel=0.03)

    compiled = tvmicro("compile", DIGITS, "--cpu", "cortex-m4", "--records", path, "-o", tmp_path / "c", "--json")
    assert compiled["records_used"] == 16
    profile = tvmicro("profile", DIGITS, "--board", "qemu_m4", "--records", path, "--json")
    assert profile["total"] == result["measured"]


def test_a_terminal_gets_a_live_table(tmp_path):
    near, far = pty.openpty()
    command = [*TUNE, "--records", tmp_path / "records.jsonl", "--trials", "3"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"}
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=far, text=True, env=environment) as process:
        os.close(far)
        live = b""
        with suppress(OSError), os.fdopen(near, "rb", buffering=0) as terminal:  # Linux ends a terminal with an error
            while chunk := terminal.read(4096):
                live += chunk
        report = process.stdout.read()
    assert process.returncode == 0
    assert b"measuring" in live and b"Share" in live
    assert "MACs/instruction" in report and "A physical board is the real judge" in report


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["tune", "--board", "host"], "Give --records"),
        (["tune", "--board", "host", "--records", "x", "--time-limit", "soon"], "is no duration"),
        (["inspect", "--records", "missing.jsonl"], "there is no records file"),
    ],
)
def test_mistakes(arguments, cause):
    assert cause in tvmicro(*arguments, DIGITS, status=2)
