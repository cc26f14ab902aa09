"""Writes that fail."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import DIGITS, ROOT
from tvmicro import cli

FULL = Path("/dev/full")
needs_full = pytest.mark.skipif(not FULL.exists(), reason="this system has no /dev/full")


def run(*arguments, **settings):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run([sys.executable, "-m", "tvmicro", *arguments], text=True, cwd=ROOT, **streams | settings)


def allow_only_small_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


@needs_full
@pytest.mark.parametrize("arguments", [["--help"], ["inspect", DIGITS], ["inspect", DIGITS, "--json"]])
def test_a_full_standard_output_gets_one_line(arguments):
    with FULL.open("w") as full:
        done = run(*arguments, stdout=full)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "standard output: No space left on device" in line


@needs_full
def test_a_full_standard_error_costs_no_result():
    with FULL.open("w") as full:
        done = run("inspect", "absent.tflite", "--json", stderr=full)
    assert done.returncode == 2 and "absent.tflite" in json.loads(done.stdout)["error"]


def test_a_failed_write_names_its_file(tmp_path):
    done = run("compile", DIGITS, "-o", tmp_path / "out", preexec_fn=allow_only_small_files)
    assert done.returncode == 2 and f"{tmp_path / 'out' / 'digits.h'}: File too large" in done.stderr
    assert not list(tmp_path.iterdir())


def test_running_out_of_memory_gets_one_line(monkeypatch, capsys):
    monkeypatch.setattr(cli, "cli", lambda standalone_mode: bytearray(1 << 60))
    assert cli._run() == 2 and "ran out of memory" in capsys.readouterr().err
