"""The wheel, installed alone and used away from the checkout."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from tests.conftest import DIGITS, ROOT

OPTIONAL = ["PIL", "labgrid", "onnxruntime", "pyocd", "scipy", "soundfile", "usb", "west"]


@pytest.mark.long
def test_the_wheel_checks_a_model_and_writes_a_project(tmp_path):
    home = tmp_path / "un dossier accentué"
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "ZEPHYR_BASE")}

    def run(*command, status=0):
        done = subprocess.run(
            command, cwd=home, env=environment | {"TVMICRO_CACHE": str(home / "cache")}, text=True, capture_output=True
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    venv.create(home / "env")
    python, tvmicro = home / "env" / "bin" / "python", home / "env" / "bin" / "tvmicro"
    run(sys.executable, "-m", "build", "--outdir", home, ROOT)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile", *home.glob("*.whl"))
    model = shutil.copy(DIGITS, home)
    assert "bit for bit" in run(tvmicro, "check", model, "--board", "qemu_m4")
    for board in ("qemu_m4", "nucleo_l4r5zi"):
        run(tvmicro, "project", model, "--board", board, "--kind", "standalone", "-o", board)
    assert (home / "nucleo_l4r5zi" / "prj.conf").exists()
    assert ".elf" in run(tvmicro, "build", "qemu_m4")
    assert ".[zephyr]" in run(tvmicro, "doctor", "--board", "nucleo_l4r5zi", "--json", status=1)
    assert "qemu_m4" in run(tvmicro, "doctor") and "qemu_m4" in run(tvmicro, "boards")
    run(python, "-c", f"import importlib.util; assert not any(map(importlib.util.find_spec, {OPTIONAL}))")
