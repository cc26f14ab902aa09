"""Layers of a rolled-up network, in cases that the sweep does not meet."""

from dataclasses import replace
from itertools import cycle, product

import numpy as np
import pytest

from tests.kernels import cases
from tests.kernels.cases import activation, values
from tests.kernels.harness import check_steps, step_for
from tvmicro import boards, kernels
from tvmicro.graph import Node, Quantization, Tensor, constant, ops
from tvmicro.kernels.fixed_point import Requantization
from tvmicro.machine.isa.arm import R
from tvmicro.targets import TARGETS

CORES = "cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc"
DENSE = [
    ("dense_varying", "host"),
    ("dense_varying", "qemu_m0"),
    ("dense_varying_dsp", "qemu_m4"),
    ("dense_varying_helium", "qemu_m55"),
]


def varying(steps):
    return Node(
        ops.Varying(tuple(steps)), (*steps[0].activations, Tensor("trip", (), np.dtype(np.int32))), steps[0].outputs
    )


def dense(rng, shape, biases, scale_count=None, steps=10, spread=2, gain=None):
    """Biases are `converted` from real ones, `random`, `none` or `shared`. `fixed` shares the input's scale too."""
    batch, units, depth = shape
    scales = np.float32(0.01 / spread ** rng.random(scale_count or units))
    quantization = Quantization(tuple(scales.tolist()), (0,) * len(scales), 0)
    weights = constant("weights", rng.integers(-127, 128, (units, depth), np.int8), quantization)
    real, shared = rng.normal(0, 60, units), rng.integers(-999, 999, units)
    fixed = activation(rng, "", (batch, depth), np.int8, 0.9)

    def step():
        data = fixed if biases == "fixed" else activation(rng, "", fixed.shape, np.int8, rng.uniform(0.9, 1))
        result = activation(
            rng, "", (batch, units), np.int8, rng.uniform(1, 1.1) * (0.01 / gain if gain else depth**0.5)
        )
        drawn = {"converted": np.rint(real / data.scale / scales), "random": rng.integers(-40_000, 40_000, units)}
        bias = constant("bias", drawn.get(biases, shared * (biases != "none")).astype(np.int32))
        return Node(ops.Dense(), (data, weights, bias), (result,))

    return varying([step() for _ in range(steps)])


def check(nodes, family, board, rng):
    """Each in a step that is neither the first nor the last."""
    board = boards.find_board(board)
    steps = [step_for(n, next(kernels.families()[family].candidates(n, board.target)), board.target) for n in nodes]
    inputs = [[*(values(rng, t, ends=False) for t in node.inputs[:-1]), np.array(4, np.int32)] for node in nodes]
    check_steps(steps, board, rng, inputs)


@pytest.mark.parametrize(("family", "board"), DENSE)
def test_results_near_a_tie_get_the_exact_multiplier_and_bias(family, board):
    """It takes thousands of results to meet one that the shortcut alone would get wrong."""
    rng = np.random.default_rng(3)
    batch = 24 if board == "qemu_m0" else 100
    nodes = [dense(rng, (batch, 70, 3), kind, spread=1.1, gain=0.0078) for kind in ("converted", "converted", "random")]
    check(nodes, family, board, rng)


@pytest.mark.parametrize(("family", "board"), DENSE)
def test_every_kind_of_bias_with_one_scale_and_with_many(family, board):
    rng = np.random.default_rng(4)
    kinds = product(("converted", "random", "shared", "fixed", "none"), (1, None))
    shapes = cycle([(2, 13, 21), (1, 40, 32), (1, 7, 130), (3, 4, 3), (1, 9, 300), (1, 2, 16), (1, 34, 50)])
    check([dense(rng, shape, *kind) for kind, shape in zip(kinds, shapes, strict=False)], family, board, rng)


def test_sums_on_both_sides_of_a_threshold_with_scales_that_lie_far_apart():
    """Such large sums show the last bits of a multiplier. With weights of zero, the biases set them."""
    rng = np.random.default_rng(6)

    def on_edge(step):
        data, weights, _ = step.inputs
        level = -20 if step.output.zero_point > 0 else 20
        edges = Requantization.of(step).thresholds()[127 + step.output.zero_point + level] - rng.integers(2, size=30)
        return replace(step, inputs=(data, replace(weights, data=weights.value * 0), constant("", np.int32(edges))))

    nodes = [dense(rng, (1, 30, 4), "none", spread=spread, gain=2**-24 * spread) for spread in (2, 2**10, 2**18)]
    check([varying([*map(on_edge, node.op.steps)]) for node in nodes], "dense_varying_helium", "qemu_m55", rng)


@pytest.mark.parametrize(
    ("suffix", "board"), [("thumb", "qemu_m0"), ("thumb", "qemu_m3"), ("rv32", "qemu_rv32"), ("helium", "qemu_m55")]
)
@pytest.mark.parametrize(("family", "kind"), [("sum_varying", "sub"), ("product_varying", "mul")])
def test_arithmetic_with_many_ties(family, kind, suffix, board):
    """Sums of such scales have no short form."""
    rng = np.random.default_rng(8)

    def step(scale):
        first, second, result = (activation(rng, "", (1, 1003), np.int8, own) for own in (2**-4, scale, 2**-2))
        return Node(ops.Binary(kind), (first, second), (result,))

    check([varying([step(scale) for _ in range(6)]) for scale in (2**-3, 0.031)], f"{family}_{suffix}", board, rng)


@pytest.mark.parametrize("cpu", CORES)
def test_biases_that_a_converter_made_are_not_listed_for_each_step(cpu):
    def flash(kind):
        node = dense(np.random.default_rng(7), (1, 96, 32), kind, steps=50)
        return min(kernel.cost(node, TARGETS[cpu]).flash for kernel in kernels.shortlist(node, TARGETS[cpu]))

    assert flash("converted") < flash("shared") + 1000 < flash("random") - 15_000


@pytest.mark.parametrize("reserved", [0, pytest.param(R[9].bits, marks=pytest.mark.long)])
@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m4", "cortex-m7", "cortex-m55", "cortex-m85"])
def test_the_assembly_finds_its_registers_in_each_cores_order(cpu, reserved):
    """No kernel in C is weighed beside it."""
    target, rng = replace(TARGETS[cpu], reserved=reserved), np.random.default_rng(5)
    kinds = product(("converted", "random"), (1, None), (3, 32, 130))
    nodes = [dense(rng, (1, 13, depth), kind, scales) for kind, scales, depth in kinds]
    for node in (*nodes, *(cases.varying(rng, np.int8) for _ in range(30))):
        assert all(kernel.cost(node, target) for kernel in kernels.shortlist(node, target))
