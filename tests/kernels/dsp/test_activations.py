"""Random scales seldom give a tie, and the two roundings differ only there."""

import numpy as np

from tests.kernels.harness import check_steps, step_for
from tvmicro import boards
from tvmicro.graph import Builder, ops
from tvmicro.kernels.dsp_activations.binary import DspBinary
from tvmicro.kernels.dsp_activations.matmul import DspMatMul


def test_ties_round_as_in_tflm():
    board, steps, values = boards.find_board("qemu_m4"), [], np.arange(-24, 24)
    for dtype, zero_point in (("int8", 3), ("int16", 0)):
        net = Builder()
        column = net.input((48, 1), dtype, scale=1, zero_point=zero_point)
        row = net.input((1, 48), dtype, scale=0.25, zero_point=-zero_point)
        operators = [*map(ops.Binary, ("add", "sub", "mul")), *([ops.MatMul()] if dtype == "int8" else [])]
        for node in net.build(*(net.apply(op, column, row, scale=2, zero_point=zero_point) for op in operators)).nodes:
            steps.append(step_for(node, DspMatMul(2, 4) if node.op == ops.MatMul() else DspBinary(4), board.target))
    inputs = [[values.astype(tensor.dtype).reshape(tensor.shape) for tensor in step.node.inputs] for step in steps]
    check_steps(steps, board, np.random.default_rng(0), inputs)
