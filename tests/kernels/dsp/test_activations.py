"""Random scales seldom give a tie, and the two roundings differ only there."""

import numpy as np
import pytest

from tests.kernels.harness import check_steps, step_for
from tvmicro import boards, kernels
from tvmicro.graph import Builder, ops
from tvmicro.kernels.activations.matmul import DspMatMul

BOARDS = ["qemu_m0", "qemu_m3", "qemu_m4", "qemu_rv32"]


def in_assembly(node, target):
    """The last such kernel, if there is one."""
    offered = [kernel for kernel in kernels.candidates(node, target) if kernel.needs]
    return [step_for(node, kernel, target) for kernel in offered[-1:]]


@pytest.mark.parametrize("board", BOARDS)
def test_ties_round_as_in_tflm(board):
    board, steps, values = boards.find_board(board), [], np.arange(-24, 24)
    for dtype, zero_point in (("int8", 3), ("int16", 0)):
        net = Builder()
        column = net.input((48, 1), dtype, scale=1, zero_point=zero_point)
        row = net.input((1, 48), dtype, scale=0.25, zero_point=-zero_point)
        operators = [*map(ops.Binary, ("add", "sub", "mul", "squared_difference")), ops.MatMul()]
        for node in net.build(*(net.apply(op, column, row, scale=2, zero_point=zero_point) for op in operators)).nodes:
            steps += in_assembly(node, board.target)
    assert len(steps) >= 7
    inputs = [[values.astype(tensor.dtype).reshape(tensor.shape) for tensor in step.node.inputs] for step in steps]
    check_steps(steps, board, np.random.default_rng(0), inputs)


def test_products_of_int16_round_on_both_sides_of_a_word():
    board, steps = boards.find_board("qemu_m4"), []
    for depth, columns, shift in (1, 3, 12), (5, 2, 16), (32, 5, 17), (33, 4, 18), (70, 7, 20):
        net = Builder()
        left, right = (net.input(shape, "int16", scale=1, zero_point=0) for shape in ((2, 3, depth), (depth, columns)))
        (node,) = net.build(net.apply(ops.MatMul(), left, right, scale=1.3 * 2**shift, zero_point=0)).nodes
        steps.append(step_for(node, DspMatMul(2, 2), board.target))
    check_steps(steps, board, np.random.default_rng(0))


@pytest.mark.parametrize("board", BOARDS)
def test_softmax_is_exact_near_steps_and_where_one_element_has_nearly_all(board):
    board, rng, net = boards.find_board(board), np.random.default_rng(0), Builder()
    (node,) = net.build(net.softmax(net.input((1024, 4), "int8", scale=0.043, zero_point=0))).nodes
    rows = rng.integers(-20, 20, (1024, 4))
    rows[:200] = 127 - np.arange(56, 256)[:, None] * [0, 1, 2, 2]
    (step,) = in_assembly(node, board.target)
    check_steps([step], board, rng, [[rows.clip(-128).astype(np.int8)]])


def test_a_long_mean_of_extremes_does_not_overflow():
    board, net = boards.find_board("qemu_m4"), Builder()
    (node,) = net.build(net.mean(net.input((1, 24, 25, 4), "int8", scale=0.1, zero_point=3))).nodes
    (step,) = in_assembly(node, board.target)
    check_steps([step], board, np.random.default_rng(0), [[np.tile(np.int8([-128, 127, 127, -128]), (1, 24, 25, 1))]])


@pytest.mark.parametrize("board", BOARDS)
def test_an_operand_that_all_rows_share_is_read_once(board):
    board, net = boards.find_board(board), Builder()
    rows, gate = (net.input(shape, "int8", scale=0.05, zero_point=3) for shape in ((2, 19, 12), (2, 1, 12)))
    results = net.mul(rows, gate, scale=0.1, zero_point=-2), net.add(gate, rows, scale=0.077, zero_point=9)
    steps = [step for node in net.build(*results).nodes for step in in_assembly(node, board.target)]
    assert [step.kernel.downwards for step in steps] == [True, True]
    check_steps(steps, board, np.random.default_rng(0))
