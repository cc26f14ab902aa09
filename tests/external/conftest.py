import shutil

import pytest

from tests.conftest import ROOT
from tvmicro.boards import find_board


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The example firmware, in a folder whose name a shell would misread."""
    folder = tmp_path / "my $(firmware) é"
    shutil.copytree(ROOT / "examples" / "firmware", folder, ignore=shutil.ignore_patterns("tvmicro", "*.elf"))
    monkeypatch.setenv("TVMICRO_BOARDS", str(folder / "boards.yaml"))
    return folder


@pytest.fixture
def mine(project):
    return find_board("mine")
