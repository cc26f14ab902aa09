"""What tvmicro asks of west, and what it makes of the answers."""

import os
import time
from contextlib import closing

import pytest

from tests.zephyr.usb_bus import DAP_LINK, J_LINK, ST_LINK
from tvmicro.boards import BuildError, TooLargeError, connection
from tvmicro.boards.access import Route
from tvmicro.boards.firmware import build_application
from tvmicro.boards.platform import Application
from tvmicro.boards.probes import ProbeError
from tvmicro.boards.process import Terminal
from tvmicro.boards.zephyr import PLATFORM
from tvmicro.errors import UsageError
from tvmicro.files import write_files
from tvmicro.rpc.errors import LinkError

APPLICATION = Application({"src/main.c": ""}, 1024)


@pytest.fixture
def cable():
    with closing(Terminal()) as terminal:
        yield terminal


def launch(installation, board, port=None):
    return connection.launch(build_application(APPLICATION, installation.board(board)), Route(port))


@pytest.mark.parametrize(
    ("board", "version", "name"),
    [
        ("nrf5340dk", (4, 3), "nrf5340dk/nrf5340/cpuapp"),
        ("nrf5340dk_nrf5340_cpuapp", (3, 7), "nrf5340dk/nrf5340/cpuapp"),
        ("nrf5340dk", (3, 6), "nrf5340dk_nrf5340_cpuapp"),
        ("mimxrt1050_evk", (3, 4), "mimxrt1050_evk"),
        ("nucleo_l4r5zi", (3, 4), "nucleo_l4r5zi"),
    ],
)
def test_the_board_has_the_name_that_this_zephyr_knows(installation, board, version, name):
    installation.set_version(*version)
    build_application(APPLICATION, installation.board(board))
    assert installation.calls[0][:3] == ["build", "--board", name]


def test_cached_builds_share_a_folder_and_keep_their_own_images(installation):
    board = installation.board("nucleo_l4r5zi")
    one, other, again = (build_application(Application({f"src/{n}.c": ""}, 1024), board) for n in "aba")
    assert (one.path.read_text(), other.path.read_text(), again.path) == ("a.c", "b.c", one.path)
    first, second = installation.calls
    assert first == second


def test_a_project_is_reached_without_spaces_and_is_reconfigured_when_it_has_moved(installation, tmp_path):
    board, folder = installation.board("nucleo_l4r5zi"), tmp_path / "mon projét"
    write_files(folder, PLATFORM.render(APPLICATION, board))
    for _ in range(2):
        assert PLATFORM.build(folder, board) == folder / "build/zephyr/zephyr.elf"
    assert all(word.isascii() and " " not in word for word in installation.calls[0])
    assert (folder / "build/CMakeCache.txt").read_text().count("configured") == 2
    folder = folder.rename(tmp_path / "moved")
    PLATFORM.build(folder, board)
    assert (folder / "build/CMakeCache.txt").read_text().count("configured") == 1


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            "FAILED: a.obj\ngcc -Werror=implicit-int a.c\na.c:3:1: error: expected ';'\nninja: build stopped: failed.",
            "a.c:3:1: error: expected ';'",
        ),
        (
            "prj.conf:9: warning: attempt to assign the value 'y' to the undefined symbol LOGG\n"
            "error: Aborting due to Kconfig warnings\nCMake Error at kconfig.cmake:393 (message):\n  command failed\n",
            "undefined symbol LOGG",
        ),
        (
            "scripts/kconfig/kconfig.py: Kconfig:119: 'a/Kconfig' not found\nCMake Error at k.cmake:3:\n  failed\n",
            "'a/Kconfig' not found",
        ),
        (
            "warning: SWO_HZ (defined at soc/Kconfig:6) defined without a type\n\n"
            "error: Aborting due to Kconfig warnings\n\nCMake Error at kconfig.cmake:3:\n  failed\n",
            "SWO_HZ (defined at soc/Kconfig:6) defined without a type",
        ),
        (
            "error: ARM (defined at arch/Kconfig:3) is assigned in a configuration file, but is not directly\n"
            "user-configurable (has no prompt).\n\nCMake Error at kconfig.cmake:3:\n  failed\n",
            "but is not directly user-configurable",
        ),
        (
            "No board named 'x' found.\nCMake Error at boards.cmake:2 (message):\n  Invalid BOARD\n",
            "No board named 'x'",
        ),
        (
            "CMake Error at a.cmake:2 (message):\n  Could not find\n  a package\n\nFATAL ERROR:",
            "Could not find a package",
        ),
        ("Traceback\nModuleNotFoundError: No module named 'jsonschema'\n", "'jsonschema'. Run `west packages"),
    ],
)
def test_a_failed_build_shows_its_cause_and_its_log(installation, output, cause):
    installation.script(build=output)
    with pytest.raises(BuildError) as raised:
        build_application(APPLICATION, installation.board("nucleo_l4r5zi"))
    first, second = str(raised.value).splitlines()
    assert cause in first
    with open(second.removeprefix("The whole log is ")) as log:  # noqa: PTH123
        assert output in log.read()


def test_an_overflow_is_measured_against_the_main_ram(installation):
    installation.script(build="ld: region `RAM' overflowed by 100 bytes")
    with pytest.raises(TooLargeError, match="needs 262,244 bytes of RAM"):
        build_application(APPLICATION, installation.board("mimxrt1050_evk"))


@pytest.mark.parametrize(
    ("board", "ids", "serial", "program", "arguments"),
    [
        ("nucleo_l4r5zi", ST_LINK, "066D", "openocd", ["openocd", "--cmd-pre-init=adapter serial 066D"]),
        (
            "stm32f746g_disco",
            ST_LINK,
            "066D",
            "STM32_Programmer_CLI",
            ["stm32cubeprogrammer", "--conn-modifiers=sn=066D"],
        ),
        ("mimxrt1050_evk", DAP_LINK, "0227", "LinkServer", ["linkserver", "--probe=0227"]),
        ("mimxrt1050_evk", DAP_LINK, "0227", "pyocd", ["pyocd", "--tool-opt=-Oauto_unlock=false", "--dev-id=0227"]),
        ("mimxrt1050_evk", J_LINK, "000621000000", "JLinkExe", ["jlink", "--dev-id=621000000"]),
        ("nrf5340dk", J_LINK, "001050012345", "nrfutil", ["nrfutil", "--dev-id=1050012345"]),
        ("nrf5340dk", J_LINK, "001050012345", "nrfjprog", ["nrfjprog", "--dev-id=1050012345"]),
    ],
)
def test_each_runner_is_told_the_probe_in_its_own_way(installation, bus, cable, board, ids, serial, program, arguments):
    installation.install(program)
    bus.plug(ids, serial, cable.port)
    with launch(installation, board):
        action, _, _, *rest = installation.calls[-1]
    assert [action, *rest] == ["flash", "--no-rebuild", "--runner", *arguments]


def test_a_runner_that_this_zephyr_lacks_is_passed_over(installation, bus, cable):
    installation.set_version(3, 4)
    installation.script(runners=["jlink", "pyocd"])
    installation.install("LinkServer", "pyocd")
    bus.plug(DAP_LINK, "0227", cable.port)
    with launch(installation, "mimxrt1050_evk"):
        assert installation.calls[-1][3:6] == ["--skip-rebuild", "--runner", "pyocd"]


def test_the_nrf5340_is_never_flashed_with_software_that_may_unlock_it(installation, bus, cable):
    installation.install("JLinkExe")
    bus.plug(J_LINK, "001050012345", "/nowhere", cable.port)
    with pytest.raises(ProbeError, match=r"Install nrfutil .* or nrfjprog"):
        launch(installation, "nrf5340dk")
    installation.install("nrfutil")
    with connection.debug(build_application(APPLICATION, installation.board("nrf5340dk"))) as debugger:
        deadline = time.monotonic() + 60
        while len(installation.calls) < 3 and time.monotonic() < deadline:
            time.sleep(0.1)
        _, flash, server = installation.calls
        assert flash[-2:] == ["nrfutil", "--dev-id=1050012345"]
        gdb_port = debugger.command[-1].removeprefix("target remote 127.0.0.1:")
        assert [server[0], *server[-3:]] == ["debugserver", "jlink", "--dev-id=1050012345", f"--gdb-port={gdb_port}"]
        assert debugger.port == cable.port


def test_a_session_holds_the_board_and_its_last_port_until_it_ends(installation, bus, cable):
    installation.install("nrfutil")
    bus.plug(J_LINK, "001050012345", "/nowhere0", "/nowhere1", cable.port)
    with launch(installation, "nrf5340dk") as link:
        with pytest.raises(ProbeError, match="another tvmicro session"):
            launch(installation, "nrf5340dk")
        assert link.restart()
        link.write(b"hello")
        assert os.read(cable.far, 5) == b"hello"
    assert [call[0] for call in installation.calls] == ["build", "flash", "flash"]
    with launch(installation, "nrf5340dk"):
        pass


def test_failures_to_flash_or_to_open_the_port_free_the_board(installation, bus, cable):
    installation.install("openocd")
    bus.plug(ST_LINK, "066D", cable.port)
    installation.script(flash="Error: init mode failed")
    with pytest.raises(ProbeError, match=r"(?s)init mode failed.*flash\.log"):
        launch(installation, "nucleo_l4r5zi")
    installation.script()
    with pytest.raises(LinkError, match="cannot open /nowhere"):
        launch(installation, "nucleo_l4r5zi", port="/nowhere")
    with launch(installation, "nucleo_l4r5zi"):
        pass


def test_doctor_names_what_is_missing(installation, monkeypatch, tmp_path):
    def missing():
        return {f.name: f.detail for f in connection.examine(installation.board("nucleo_l4r5zi")) if not f.ok}

    assert list(missing()) == ["cmake", "ninja", "runner for nucleo_l4r5zi"]
    installation.install("cmake", "ninja", "openocd")
    assert not missing()
    installation.set_version(2, 7)
    (installation.programs / "arm-none-eabi-gcc").unlink()
    assert "too old" in missing()["Zephyr"]
    assert "west sdk install" in missing()["toolchain for Zephyr"]
    monkeypatch.setenv("ZEPHYR_BASE", str(tmp_path))
    assert "not a Zephyr tree" in missing()["Zephyr"]
    monkeypatch.delenv("ZEPHYR_BASE")
    monkeypatch.chdir(installation.programs)
    assert "Set ZEPHYR_BASE" in missing()["Zephyr"]
    write_files(tmp_path, {".west/config": ""})
    installation.set_version(4, 3)
    assert "Zephyr" not in missing()


def test_any_runner_of_wests_flashes_a_board_whose_port_is_given(installation, bus, cable):
    installation.script(runners=["bossac", "dfu-util"])
    board = installation.board("nrf5340dk").changed(runners="uf2 dfu-util", runner_options="--pid=1:2")
    firmware = build_application(APPLICATION, board)
    with pytest.raises(UsageError, match="Give --port"):
        connection.launch(firmware)
    with connection.launch(firmware, Route(cable.port, "77")) as link:
        assert link.name == cable.port
    assert installation.calls[-1][4:] == ["--runner", "dfu-util", "--dev-id=77", "--pid=1:2"]
    installation.script(runners=["bossac"])
    with pytest.raises(ProbeError, match=r"is offered by this Zephyr \(bossac\)"):
        connection.launch(build_application(APPLICATION, board.changed(baud=9600)), Route(cable.port))
