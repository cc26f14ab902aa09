import json
import os
import sys
from pathlib import Path

import pytest

from tests.zephyr.usb_bus import bus
from tvmicro.boards import find_board
from tvmicro.boards.zephyr.runners import RUNNERS

__all__ = ["bus"]


class Installation:
    """A Zephyr tree with nothing in it, a west that only takes notes, and a PATH with nothing but what is installed."""

    def __init__(self, root):
        self.base, self.programs = root / "zephyr", root / "bin"
        self.base.mkdir(), self.programs.mkdir()
        (self.base / "Kconfig.zephyr").touch()
        self.install("arm-none-eabi-gcc")
        self.set_version(4, 3)
        self.script()

    def set_version(self, major, minor):
        (self.base / "VERSION").write_text(f"VERSION_MAJOR = {major}\nVERSION_MINOR = {minor}\nPATCHLEVEL = 0\n")

    def script(self, runners=tuple(RUNNERS), **failures):
        (self.base / "west.json").write_text(json.dumps({"runners": runners, **failures}))

    def install(self, *programs):
        for program in programs:
            (self.programs / program).touch(0o755)

    def board(self, name):
        return find_board(name).changed(west=[sys.executable, str(Path(__file__).with_name("fake_west.py"))])

    @property
    def calls(self):
        path = self.base / "calls"
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


@pytest.fixture
def installation(monkeypatch, tmp_path):
    result = Installation(tmp_path)
    for name in [name for name in os.environ if name.startswith(("ZEPHYR_", "GNUARMEMB_"))]:
        monkeypatch.delenv(name)
    values = {
        "ZEPHYR_BASE": result.base,
        "PATH": result.programs,
        "HOME": tmp_path,
        "TVMICRO_CACHE": tmp_path / "cache",
    }
    for name, value in (values | {"ZEPHYR_TOOLCHAIN_VARIANT": "gnuarmemb"}).items():
        monkeypatch.setenv(name, str(value))
    return result
