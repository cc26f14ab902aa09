import re

import pytest

from tests.projects.helpers import DIGITS, cli, dense_model, program_for
from tvmicro.boards import find_board
from tvmicro.boards.platform import Application
from tvmicro.boards.zephyr import PLATFORM
from tvmicro.errors import UsageError
from tvmicro.projects import open_project
from tvmicro.projects.generate import render_project


@pytest.mark.parametrize(
    ("board", "size", "section"),
    [
        ("stm32f746g_disco", 60_000, "DTCM"),
        ("stm32f746g_disco", 70_000, None),
        ("mimxrt1050_evk", 130_000, "DTCM"),
        ("mimxrt1050_evk", 200_000, None),
        ("mimxrt1050_evk", 255_000, "SDRAM0"),
        ("nrf5340dk", 1000, None),
    ],
)
def test_the_arena_goes_into_the_fastest_ram_that_holds_it(board, size, section):
    assert find_board(board).section_for(size, system=20_000) == section


def test_the_section_reaches_the_header_and_only_a_product_keeps_its_console():
    board = find_board("stm32f746g_disco")
    program = program_for(dense_model(490, 12), board)
    for kind in "standalone", "mlperf-tiny":
        files, _ = render_project(program, board, kind)
        assert 'section("DTCM")' in files["src/net.h"]
        assert ("CONFIG_UART_CONSOLE=n" in files["prj.conf"]) == (kind != "standalone")


def test_the_stack_follows_the_kernels():
    files = PLATFORM.render(Application({}, 20_000), find_board("nrf5340dk"))
    assert "CONFIG_MAIN_STACK_SIZE=24576\n" in files["prj.conf"]


def test_users_settings_add_to_the_boards_own(tmp_path):
    overlay, folder = tmp_path / "mine.overlay", tmp_path / "project"
    overlay.write_text('\ufeff&i2c1 { status = "disabled"; };\r\n', "utf-8")
    settings = ["--stack", "8K", "--baud", 921600, "--overlay", overlay, "--west", "'/my env/west' -v"]
    lines = ["--kconfig", 'BT_DEVICE_NAME = "a b"', "--kconfig", "CONFIG_DCACHE=n"]
    cli("project", DIGITS, "--board", "mimxrt1050_evk", "-o", folder, *settings, *lines)
    configuration = (folder / "prj.conf").read_text().splitlines()
    assert {"CONFIG_MAIN_STACK_SIZE=8192", 'CONFIG_BT_DEVICE_NAME="a b"', "CONFIG_ICACHE=y"} <= set(configuration)
    assert [line for line in configuration if "DCACHE" in line] == ["CONFIG_DCACHE=n"]
    devicetree = (folder / "app.overlay").read_text()
    assert "current-speed = <921600>" in devicetree
    assert "zephyr,sram = &ocram" in devicetree
    assert devicetree.endswith('\n&i2c1 { status = "disabled"; };\n')
    assert open_project(folder).board.west == ("/my env/west", "-v")


def test_an_overlay_in_another_encoding_is_named(tmp_path):
    (tmp_path / "mine.overlay").write_text("/ { };", "utf-16")
    arguments = ["--board", "nrf5340dk", "--overlay", tmp_path / "mine.overlay", "-o", tmp_path]
    assert "mine.overlay is not text in UTF-8" in cli("project", DIGITS, *arguments, status=2)["error"]


def test_flags_stay_text_in_cmake():
    board = find_board("nrf5340dk").changed(cflags=['-DNAME="${a}"'])
    assert r'"-DNAME=\"\${a}\"")' in PLATFORM.render(Application({}, 0), board)["CMakeLists.txt"]


OWN_BOARD = """
boards:
  mine:
    platform: zephyr
    cpu: cortex-m4
    ram: 256 KiB
    flash: 1 MiB
    zephyr_board: nrf52840dk/nrf52840
    uart: uart0
    runners: [nrfutil]
    kconfig: |
      # CONFIG_GPIO is not set
"""


@pytest.fixture
def own_board(monkeypatch, tmp_path):
    def find(text):
        (tmp_path / "boards.yaml").write_text(text)
        return find_board("mine")

    monkeypatch.chdir(tmp_path)
    return find


def test_a_board_of_ones_own(own_board):
    assert "CONFIG_GPIO=n" in PLATFORM.render(Application({}, 0), own_board(OWN_BOARD))["prj.conf"]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("zephyr_board", "zephir_board", "Did you mean 'zephyr_board'"),
        ("[nrfutil]", "[nrfutils]", "Did you mean 'nrfutil'"),
        ("[nrfutil]", "[]", "name those that can flash"),
        ("# CONFIG_GPIO is not set", "GPIO", "not a line such as"),
        ("uart0", "uart0\n    memories: {dtcm: 64K}", "one of them `main`"),
    ],
)
def test_a_mistake_in_it_is_named(own_board, right, wrong, message):
    with pytest.raises(UsageError, match=message):
        own_board(OWN_BOARD.replace(right, wrong))


@pytest.mark.parametrize("name", ["nrf5340dk", "mimxrt1050_evk"])
def test_nothing_is_used_that_zephyr_4_5_removes_or_deprecates(name):
    text = "".join(PLATFORM.render(Application({}, 0), find_board(name)).values())
    assert not re.findall(r"RING_BUF|CONFIG_SRAM_|nrf_clock_control|nrfx_clock|\S *uart_irq_update", text)


def test_assertions_and_the_stack_guard_do_not_depend_on_the_board():
    files = PLATFORM.render(Application({}, 0), find_board("mimxrt1050_evk").changed(cflags="-DNDEBUG"))
    assert '-UNDEBUG "-DNDEBUG"' in files["CMakeLists.txt"]
    assert "imply ARM_MPU" in files["Kconfig"]
