import re

import pytest

from tvmicro import boards
from tvmicro.errors import UsageError
from tvmicro.resources import PACKAGE

MINE = """version: 1
boards:
  small_m4:
    extends: qemu_m4
    ram: 64 KiB
    cflags: -Os -DWHO="a b"
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TVMICRO_BOARDS", raising=False)
    return lambda text, encoding="utf-8": (tmp_path / "boards.yaml").write_bytes(text.encode(encoding))


def test_known_boards():
    by_name = {board.name: board for board in boards.all_boards()}
    assert by_name["qemu_m0"].target.cpu == "cortex-m0plus"
    assert [by_name[name].unit for name in ("host", "linux_aarch64", "qemu_m4")] == [
        "seconds",
        "emulator ticks",
        "instructions",
    ]
    assert boards.find_board(" QEMU_M4") == by_name["qemu_m4"]
    with pytest.raises(UsageError, match=r"Did you mean 'qemu_m55'\? `tvmicro boards`"):
        boards.find_board("qemu-m55")


def test_python_names_no_board():
    names = re.compile("|".join(board.name for board in boards.all_boards() if board.name not in ("host", board.cpu)))
    assert [path for path in PACKAGE.rglob("*.py") if names.search(path.read_text(encoding="utf-8"))] == []


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (MINE, "utf-8"),
        (MINE.replace("\n", "\r\n\r\n"), "utf-8-sig"),
        (MINE, "utf-16"),
        (MINE.replace("boards", "Boards").replace("ram: 64 KiB", "RAM: 64k").replace("_m4", "_M4"), "utf-8"),
        (MINE.replace("version: 1\n", "# réglages\n").replace("64 KiB", "0x10000"), "utf-8"),
    ],
)
def test_an_own_board_extends_a_known_one(own, text, encoding):
    own(text, encoding)
    board = boards.find_board("small_m4")
    assert (board.ram, board.cpu, board.cflags) == (65536, "cortex-m4", ("-Os", "-DWHO=a b"))


def test_an_empty_value_is_the_default(own):
    own("boards:\n  plain:  # a:\xa0b\n    extends: qemu_m4\n    description:\n    fpu:\n    frame:\n    cflags:\n")
    board = boards.find_board("plain")
    assert (board.description, board.fpu, board.frame, board.cflags) == ("", None, 256, ())


def test_files_are_named_by_the_environment(own, tmp_path, monkeypatch):
    (tmp_path / "lab.yaml").write_text("boards:\n  qemu_m4: {extends: qemu_m4, flash: 1M}\n")
    monkeypatch.setenv("TVMICRO_BOARDS", str(tmp_path / "lab.yaml"))
    assert boards.find_board("qemu_m4").flash == 2**20
    monkeypatch.setenv("TVMICRO_BOARDS", "absent.yaml")
    with pytest.raises(UsageError, match=r"absent\.yaml, which is not a file"):
        boards.find_board("host")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ram:", "rams:", "unknown key 'rams'. Did you mean 'ram'?"),
        ("extends:", "extend:", "It has 'extend'. Did you mean 'extends'?"),
        ("extends: qemu_m4", "extends: qemum4", "Did you mean 'qemu_m4'?"),
        ("boards:", "board:", "Did you mean 'boards'?"),
        ("ram: 64 KiB", "ram: lots", "ram: 'lots' is not a size"),
        ("ram: 64 KiB", "ram: yes", "is not a size"),
        ("ram: 64 KiB", "cpu: cortex-m44", "Did you mean 'cortex-m4'?"),
        ("ram: 64 KiB", "platform: baremetl", "Did you mean 'baremetal'?"),
        ("ram: 64 KiB", "uart: {driver: cmsdk, at: 4, irg: 1}", "uart: unknown key 'irg'. Did you mean 'irq'?"),
        ("ram: 64 KiB", "ram: 1K\n    Ram: 2K", "line 6: 'Ram' is given twice"),
        ("    ram", "\tram", "line 5"),
        ("    ram", "\xa0\xa0\xa0\xa0ram", "line 5 has a no-break space"),
        ("ram: ", "ram:\xa0", "line 5 has a no-break space"),
        ("ram: 64 KiB", "ram:", "ram: Field required"),
        ("ram: 64 KiB", "description: 2026-31-01", "takes for a date"),
        ("version: 1", "version: 2", "has version 2"),
    ],
)
def test_mistakes_are_named(own, old, new, message):
    own(MINE.replace(old, new))
    with pytest.raises(UsageError, match=r"boards\.yaml") as caught:
        boards.find_board("small_m4")
    assert message in str(caught.value)
