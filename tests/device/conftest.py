import pytest

from tests.device.functions import MODULE
from tvmicro.boards.access import Route
from tvmicro.boards.connection import launch
from tvmicro.boards.firmware import build_firmware


@pytest.fixture(scope="session")
def firmware(board):
    return build_firmware(MODULE, board)


@pytest.fixture
def transport(firmware, pytestconfig):
    """The board's bare serial link."""
    link = map(pytestconfig.getoption, ["port", "probe_serial"]) if firmware.board.physical else ()
    with launch(firmware, Route(*link)) as transport:
        yield transport
