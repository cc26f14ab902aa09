"""Runs a project's device tests on the boards that the command line names. See docs/pytest-plugin.md.

pytest loads this in every project where tvmicro is installed, so the rest of tvmicro loads only when it is used.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

from tvmicro.errors import Error

if TYPE_CHECKING:
    from tvmicro.boards import Board, Firmware
    from tvmicro.rpc import Session


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tvmicro")
    group.addoption("--board", action="append", default=[], help="run device tests on this board (repeatable)")
    group.addoption("--port", help="the physical board's serial port or URL, if it is not to be found by itself")
    group.addoption("--probe-serial", help="the debug probe to use, if several are attached")
    parser.addini("tvmicro_boards", "boards to use without --board", type="args", default=["host"])


@pytest.hookimpl(trylast=True)  # so that a conftest.py may choose the boards
def pytest_configure(config: pytest.Config) -> None:
    def find(name: str) -> "Board":
        from tvmicro.boards import find_board

        try:
            return find_board(name)
        except Error as error:
            raise pytest.UsageError(str(error)) from None

    names = [find(name).name for name in config.getoption("board")] or config.getini("tvmicro_boards")

    @pytest.fixture(scope="session", params=list(dict.fromkeys(names)))
    def board(request: pytest.FixtureRequest) -> "Board":
        """Each of the chosen boards in turn."""
        return find(request.param)

    # A fixture with parameters, unlike pytest_generate_tests, yields to a project's own `board`.
    plugin = ModuleType(f"{__name__}.boards")
    vars(plugin)["board"] = board
    config.pluginmanager.register(plugin)


@pytest.fixture
def firmware(board: "Board") -> "Firmware":
    """What `session` runs: no functions at all, until a test module defines a `firmware` of its own."""
    from tvmicro.boards.firmware import build_firmware
    from tvmicro.module import Module

    return build_firmware(Module({}, ()), board)


@pytest.fixture
def connect(pytestconfig: pytest.Config) -> Iterator[Callable[["Firmware"], "Session"]]:
    """Opens a session on some firmware, through the chosen port and probe. It is closed when the test ends."""
    from tvmicro import api

    link = pytestconfig.getoption("port"), pytestconfig.getoption("probe_serial")
    only_board = len(pytestconfig.getoption("board")) == 1

    def open_session(firmware: "Firmware") -> "Session":
        port, probe_serial = link if firmware.board.physical or only_board else (None, None)
        return sessions.enter_context(api.connect(firmware, port, probe_serial))

    with ExitStack() as sessions:
        yield open_session


@pytest.fixture
def session(connect: Callable[["Firmware"], "Session"], firmware: "Firmware") -> "Session":
    """A session on a freshly started `firmware`."""
    return connect(firmware)
