import shutil

import pytest

from tvmicro import boards
from tvmicro.boards.tools import can_include


@pytest.fixture(scope="session")
def pocl():
    if not can_include("cc", "CL/cl.h").ok:
        pytest.skip("OpenCL's headers are not installed")
    return boards.find_board("opencl")


@pytest.fixture(scope="session")
def oclgrind(pocl):
    """A simulator with only the limits that OpenCL 1.2 promises, which reports races and stray accesses."""
    if not shutil.which("oclgrind"):
        pytest.skip("oclgrind is not installed")
    return pocl.changed(emulator=["oclgrind", "--data-races", "--max-wgsize", "256"])


@pytest.fixture(scope="session")
def nvidia():
    if not shutil.which("nvidia-smi"):
        pytest.skip("there is no NVIDIA GPU")
    return boards.find_board("cuda")
