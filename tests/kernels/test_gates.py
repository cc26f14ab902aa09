"""The gates of an integer LSTM on scalar cores. The sweep seldom draws four scales."""

import numpy as np
import pytest

from tests.kernels.cases import activation
from tests.kernels.harness import check_steps, step_for
from tvmicro import boards, kernels
from tvmicro.graph import Node, Quantization, Tensor, constant, ops


@pytest.mark.parametrize(
    ("family", "board"), [("gates_thumb", "qemu_m0"), ("gates_thumb2", "qemu_m3"), ("gates_rv32", "qemu_rv32")]
)
def test_each_gate_has_its_own_scale(family, board):
    rng, board, units = np.random.default_rng(1), boards.find_board(board), 11
    scales = np.repeat([0.002, 0.0031, 0.0007, 2**-7], units)
    quantization = Quantization(tuple(scales.tolist()), (0,) * len(scales), 0)
    weights = constant("weights", rng.integers(-127, 128, (4 * units, 1, 1, 13), np.int8), quantization)
    bias = constant("bias", rng.integers(-9999, 9999, 4 * units, np.int32))
    sums = Tensor("sums", (1, 2, 5, 4 * units), np.dtype(np.int16), Quantization((2**-12,), (0,)))
    node = Node(ops.Conv(), (activation(rng, "data", (1, 2, 5, 13), np.int8, 0.02), weights, bias), (sums,))
    found = list(kernels.families()[family].candidates(node, board.target))
    assert found
    check_steps([step_for(node, kernel, board.target) for kernel in found], board, rng)
