"""On a Cortex-M0+ a sum lies in the link register, which a far branch would overwrite."""

import numpy as np
import pytest

from tests.codegen.networks import Network
from tests.kernels.harness import check_steps, step_for
from tvmicro import boards
from tvmicro.kernels.scalar.wide import ThumbWide


@pytest.mark.parametrize("height", [9, 15, 17])
def test_the_longest_tiles_fit(height):
    board, net = boards.find_board("qemu_m0"), Network()
    options = {"scale": 2e-4, "zero_point": 0, "activation": "relu6", "padding": "valid"}
    one, many = (
        net.input((1, height, width, depth), np.int16, scale=1e-4, zero_point=0) for width, depth in ((130, 1), (9, 15))
    )
    convolved = net.conv(one, *net.parameters((8, height, 1, 1), 0), **options)
    filtered = net.depthwise(many, *net.parameters((1, height, 1, 15), 3), **options)
    steps = [step_for(node, ThumbWide(1, 8, False), board.target) for node in net.build(convolved, filtered).nodes]
    check_steps(steps, board, np.random.default_rng(0))
