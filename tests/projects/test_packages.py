import json
import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

import tvmicro
from tests.conftest import DIGITS, ROOT
from tests.projects.helpers import cli
from tests.test_docs import blocks
from tvmicro.boards import Firmware, find_board
from tvmicro.boards.catalog import parse_board
from tvmicro.boards.connection import launch
from tvmicro.errors import UsageError
from tvmicro.files import write_files, write_generated
from tvmicro.projects.packages import PACKAGES, package_files
from tvmicro.reference import Interpreter


@pytest.fixture
def arduino(tmp_path):
    """Arduino's own builder, with a small core for a board in QEMU."""
    platform = shutil.copytree(Path(__file__).with_name("arduino"), tmp_path / "hardware" / "test" / "mps2")
    shutil.copy(ROOT / "examples" / "firmware" / "link.ld", platform)
    shutil.copy(ROOT / "examples" / "firmware" / "startup.c", platform / "cores" / "arduino")
    (tmp_path / "build").mkdir()
    hardware = ["-hardware", "/usr/share/arduino-builder", "-hardware", tmp_path / "hardware", "-tools", "/usr/bin"]
    command = ["arduino-builder", *hardware, "-fqbn", "test:mps2:an386", "-build-path", tmp_path / "build"]
    return [*map(str, command), "-libraries", str(tmp_path / "libraries")]


def test_the_arduino_sketch_builds_and_runs(arduino, tmp_path, digits):
    library = tmp_path / "libraries" / "digits"
    cli("compile", DIGITS, "--cpu", "cortex-m4", "--package", "arduino", "-o", library)
    subprocess.run([*arduino, library / "examples" / "Run" / "Run.ino"], check=True)
    (scores,) = Interpreter(digits).run(np.zeros(digits.inputs[0].shape, np.int8))
    with launch(Firmware(find_board("qemu_m4"), tmp_path, tmp_path / "build" / "firmware.elf")) as link:
        said = b""
        for _ in range(600):
            if (said := said + link.read()).count(b"\n") > 1:
                break
    assert said.decode().split()[:3] == ["largest:", str(scores.argmax()), "microseconds:"]


@pytest.mark.long
def test_the_manuals_arduino_port_passes_check(arduino, tmp_path, digits):
    sketch = tmp_path / "libraries"
    write_files(tmp_path, {"port/port.ino": blocks(ROOT / "docs" / "porting.md", "cpp")[0]})
    sketch.mkdir()
    command = shlex.join([*arduino, "../port/port.ino"])
    keys = {"project": str(sketch), "build_command": command, "image": "../build/firmware.elf"}
    values = {"name": "sketch", "platform": "external", "cpu": "cortex-m4", "ram": "32K", "flash": "1M"}
    board = parse_board({**values, **keys, "emulator": find_board("qemu_m4").emulator}, "")
    with tvmicro.connect(tvmicro.build(digits, board)) as session:
        assert session.check().passed


def test_each_manifest_names_what_is_there(digits, tmp_path):
    program = tvmicro.compile(digits, name="x")
    files = {kind: package_files(program, kind) for kind in PACKAGES}
    for kind in PACKAGES:
        write_generated(tmp_path / kind, files[kind])
        write_generated(tmp_path / kind, files[kind])
    assert json.loads(files["platformio"]["library.json"])["headers"] == "x.h"
    assert yaml.safe_load(files["esp-idf"]["idf_component.yml"])["version"] == "1.0.0"
    listed = {file.get("name") for file in ElementTree.fromstring(files["cmsis-pack"]["tvmicro.x.pdsc"]).iter("file")}
    assert listed == files["cmsis-pack"].keys() - {"tvmicro.x.pdsc"}
    (tmp_path / "esp-idf" / "CMakeLists.txt").write_text("mine")
    with pytest.raises(UsageError, match="would be overwritten"):
        write_generated(tmp_path / "esp-idf", files["esp-idf"])
    with pytest.raises(UsageError, match="runs code for cortex-m4"):
        package_files(tvmicro.compile(digits, "cortex-m4"), "esp-idf")
