"""Sizes that the sweep does not reach."""

import numpy as np

from tests.kernels import cases
from tests.kernels.harness import check_steps, step_for
from tvmicro import boards, kernels
from tvmicro.graph import Node, Quantization, Tensor, ops
from tvmicro.kernels.int8_c.convolution import PortableDepthwise
from tvmicro.kernels.int8_c.mean import PortableMean
from tvmicro.kernels.int8_c.pool import PortablePool
from tvmicro.kernels.int8_c.softmax import PortableSoftmax


def tensor(shape, scale=0.1, zero_point=3):
    return Tensor("tensor", shape, np.dtype(np.int8), Quantization((scale,), (zero_point,)))


def test_sums_that_fill_or_outgrow_sixteen_bits():
    board, steps = boards.find_board("host"), []
    for size in ((257, 1), (43, 6), (30, 20)):
        operands = (tensor((1, *size, 4)),), (tensor((1, 1, 1, 4)),)
        for family, op in (
            (PortableMean, ops.Reduce("mean", (1, 2))),
            (PortablePool, ops.Pool("average_pool", ops.Window(size))),
        ):
            *_, widest = family.candidates(node := Node(op, *operands), board.target)
            steps.append(step_for(node, widest, board.target))
    inputs = [[np.broadcast_to(np.int8([127, -128, 126, 127]), step.node.inputs[0].shape)] for step in steps]
    check_steps(steps, board, np.random.default_rng(0), inputs)


def test_softmax_of_many_classes_and_extreme_scales():
    board, rng = boards.find_board("host"), np.random.default_rng(0)
    nodes = [
        Node(ops.Softmax(), (tensor((20, depth), scale),), (tensor((20, depth), 2**-8, -128),))
        for depth in (2, 500)
        for scale in (2**-20, 2**-9, 2**-4, 0.5, 40.0)
    ]
    inputs = [[rng.integers(-128, 128, node.output.shape, np.int8)] for node in nodes]
    check_steps([step_for(node, PortableSoftmax(), board.target) for node in nodes], board, rng, inputs)


def test_pooling_with_dsp_instructions():
    board, rng = boards.find_board("qemu_m4"), np.random.default_rng(0)
    nodes = [cases.pool(rng, np.int8) for _ in range(40)]
    nodes = [node for node in nodes if node.op.kind == "max_pool" and node.output.shape[3] % 4 == 0]
    check_steps([step_for(node, PortablePool(4, True), board.target) for node in nodes], board, rng)


def test_a_depthwise_layer_gives_the_host_tuner_choices():
    rng, window = np.random.default_rng(0), ops.Window((3, 3))
    data = tensor((1, 6, 6, 8))
    node = cases.weighted(rng, ops.Depthwise(window), data, (1, 4, 4, 8), (1, 3, 3, 8), 3)
    found = kernels.candidates(node, boards.find_board("host").target)
    assert sum(isinstance(kernel, PortableDepthwise) for kernel in found) >= 6
