"""Layers of a rolled-up network, in cases that the sweep does not meet."""

from dataclasses import replace

import numpy as np
import pytest

from tests.kernels.cases import activation
from tests.kernels.harness import check_steps, step_for
from tests.kernels.test_sweep import random_steps
from tvmicro import boards, kernels
from tvmicro.graph import Node, Quantization, Tensor, constant, ops
from tvmicro.machine.isa.arm import R
from tvmicro.targets import TARGETS


@pytest.mark.parametrize(("family", "board"), [("dense_varying", "host"), ("dense_varying_dsp", "qemu_m4")])
def test_results_near_a_tie_get_the_exact_multiplier(family, board):
    """It takes thousands of results to meet one that the shortcut alone would get wrong."""
    rng, board, (batch, units, depth) = np.random.default_rng(3), boards.find_board(board), (60, 70, 8)
    scales = Quantization(tuple(np.float32(rng.uniform(0.008, 0.015, units)).tolist()), (0,) * units, 0)
    weights = constant("weights", rng.integers(-20, 21, (units, depth), np.int8), scales)

    def step():
        data, result = (activation(rng, "", (batch, length), np.int8, rng.uniform(0.9, 1)) for length in (depth, units))
        return Node(ops.Dense(), (data, weights, constant("bias", rng.integers(-999, 999, units, np.int32))), (result,))

    steps = tuple(step() for _ in range(10))
    node = Node(ops.Varying(steps), (steps[0].inputs[0], Tensor("trip", (), np.dtype(np.int32))), steps[0].outputs)
    (kernel,) = kernels.families()[family].candidates(node, board.target)
    inputs = [rng.integers(-128, 128, (batch, depth), np.int8), np.array(4, np.int32)]
    check_steps([step_for(node, kernel, board.target)], board, rng, [inputs])


@pytest.mark.long
@pytest.mark.parametrize("family", ["dense_varying_dsp", "product_varying_dsp", "sum_varying_thumb2"])
def test_the_assembly_needs_no_r9(family):
    """No kernel in C is weighed beside it."""
    target = replace(TARGETS["cortex-m4"], reserved=R[9].bits)
    assert random_steps(kernels.families()[family], target, np.random.default_rng(5), 6)
