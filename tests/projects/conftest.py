import pytest

import tvmicro
from tests.projects.helpers import DIGITS


@pytest.fixture(scope="session")
def digits():
    return tvmicro.load(DIGITS)
