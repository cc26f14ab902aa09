import pytest

from tests.device.functions import MODULE
from tvmicro.boards.connection import launch
from tvmicro.boards.firmware import build_firmware


@pytest.fixture(scope="session")
def firmware(board):
    return build_firmware(MODULE, board)


@pytest.fixture
def transport(firmware, tvmicro_route):
    """The board's bare link."""
    with launch(firmware, tvmicro_route(firmware.board)) as transport:
        yield transport
