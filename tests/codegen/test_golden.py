"""Generated C, small enough to read. After a deliberate change: pytest tests/codegen/test_golden.py --refresh"""

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import Network
from tests.conftest import ROOT

GOLDEN = ROOT / "tests" / "golden"


def pointwise():
    net = Network(name="pointwise")
    return net.build(net.convolve(net.image(1, 2, 4, 8), 4, (1, 1)))


def gate():
    net = Network(name="gate")
    data = net.input((1, 8), np.float32)
    return net.build(net.mul(data, net.relu(data)))


def interleaved():
    net = Network(name="interleaved")
    return net.build(net.max_pool(net.convolve(net.image(1, 8, 8, 1), 32, (1, 1)), 2))


@pytest.mark.parametrize(
    ("network", "cpu", "goal", "suffixes"),
    [
        (interleaved, "generic", "ram", [".h", ".c"]),
        (gate, "generic", "speed", [".c"]),
        (pointwise, "cortex-m0plus", "flash", [".c"]),
        (pointwise, "cortex-m4", "flash", [".c"]),
        (pointwise, "cortex-m55", "flash", [".c"]),
    ],
)
def test_generated_c(pytestconfig, network, cpu, goal, suffixes):
    program = tvmicro.compile(network(), cpu, optimize=goal)
    for suffix in suffixes:
        golden, text = GOLDEN / f"{program.name}_{cpu}{suffix}", program.files[program.name + suffix]
        if pytestconfig.getoption("--refresh"):
            golden.write_text(text)
        assert text == golden.read_text(), "if the change is meant, run this test with --refresh and read the diff"
