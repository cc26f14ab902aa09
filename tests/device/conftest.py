import pytest

from tests.device.functions import MODULE
from tvmicro import boards


@pytest.fixture(scope="session")
def firmware(board):
    return boards.build_firmware(MODULE, board)


@pytest.fixture
def transport(firmware, pytestconfig):
    """The board's bare serial link."""
    platform = boards.platform.find_platform(firmware.board.platform)
    link = platform.launch(firmware, pytestconfig.getoption("port"), pytestconfig.getoption("probe_serial"))
    yield link
    link.close()
