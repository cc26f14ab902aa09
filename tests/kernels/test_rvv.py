"""What the random sweep seldom draws for RISC-V's vectors: fused layers, and packed weights."""

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import Network
from tests.kernels import cases, other_cases
from tests.kernels.harness import check_steps
from tests.kernels.test_helium import four_bits, steps_of
from tvmicro import boards
from tvmicro.graph import ops
from tvmicro.kernels.rvv.convolution import VectorConv
from tvmicro.kernels.rvv.depthwise import VectorDepthwise


@pytest.mark.parametrize(
    ("family", "maker", "wanted"),
    [
        (VectorConv, cases.pooled_convolution, lambda kernel: True),
        (VectorConv, cases.layer_with_table, lambda kernel: True),
        (VectorDepthwise, cases.layer_with_table, lambda kernel: True),
        (VectorConv, other_cases.four_bit_layer, lambda kernel: kernel.nibbles and kernel.pixels == 1),
        (VectorConv, four_bits, lambda kernel: kernel.nibbles and kernel.pixels > 1),
    ],
    ids=["pool", "table", "depthwise table", "int4 in runs", "int4 in tiles"],
)
def test_fused_and_packed_layers_match_the_reference(family, maker, wanted):
    board, rng = boards.find_board("qemu_rv32v"), np.random.default_rng(0)
    check_steps(steps_of(rng, maker, family, 8, wanted, board.target), board, rng)


def test_pooling_and_tables_cost_less_within_a_convolution():
    net = Network()
    data = net.max_pool(net.convolve(net.image(1, 12, 12, 1), 8), (2, 2))
    data = net.apply(ops.Unary("hard_swish"), net.convolve(data, 16), scale=0.02, zero_point=-100)
    steps = tvmicro.compile(net.build(data), cpu="rv32imc-zve32x").plan.steps
    assert [step.kernel.family for step in steps if step.kernel] == ["conv_rvv"] * 2
