"""What the random sweep seldom meets: rounding ties at every shift, and sizes past the reach of immediates."""

import itertools
import math
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import Network
from tests.codegen.test_c_interface import clang, cross_compile
from tests.kernels import cases, other_cases
from tests.kernels.harness import check_steps, step_for
from tests.kernels.test_sweep import in_batches, random_steps
from tvmicro import boards, kernels
from tvmicro.codegen.bench import Bench
from tvmicro.codegen.estimator import Estimator
from tvmicro.files import write_files
from tvmicro.graph import Node, Quantization, Tensor, constant, ops
from tvmicro.kernels.fixed_point import Addition, Requantization
from tvmicro.kernels.helium.binary import HeliumAdd
from tvmicro.kernels.helium.convolution import METHODS, HeliumConv
from tvmicro.kernels.helium.dense import HeliumDense
from tvmicro.kernels.helium.depthwise import HeliumDepthwise
from tvmicro.kernels.helium.dots import HeliumDots
from tvmicro.kernels.helium.last_axis import HeliumRowMean
from tvmicro.kernels.helium.pool import HeliumMean, HeliumPool
from tvmicro.kernels.requantize import fit_scaled_sum
from tvmicro.machine.isa.arm import R
from tvmicro.targets import Feature, find_target

M55 = find_target("cortex-m55")
FAMILIES = [family for family in kernels.families().values() if family.needs is Feature.HELIUM]


def int8(name, shape, scale=1.0, zero_point=0):
    return Tensor(name, shape, np.dtype(np.int8), Quantization((scale,), (zero_point,)))


def check(steps, rng, inputs=None):
    check_steps(steps, boards.find_board("qemu_m55"), rng, inputs)


def tied_layer(shifts, clamp, zero_point):
    """As the input runs through its values, each channel's sum crosses a tie of the second rounding."""
    levels = [-255.5, -128.5, -3.5, -0.5, 0.5, 126.5, 254.5]
    shifts, levels = np.array(list(itertools.product(shifts, levels))).T
    scales = Quantization(tuple((2.0 ** -(shifts + 1)).tolist()), (0,) * len(shifts), 0)
    weights = constant("weights", np.ones((len(shifts), 1, 1, 1), np.int8), scales)
    bias = constant("bias", (levels * 2 ** (shifts + 1)).astype(np.int32))
    result = int8("result", (1, 16, 1, len(shifts)), zero_point=zero_point)
    return Node(ops.Conv(clamp=clamp), (int8("data", (1, 16, 1, 1)), weights, bias), (result,))


def test_ties_round_away_from_zero_in_every_form_of_the_epilogue():
    groups, ends = [range(12), [12], [0, 13, 21], [-2, 5], [-2, 14]], [(ops.Clamp(), z) for z in (-128, 0, 127)]
    nodes = [tied_layer(shifts, *end) for shifts in groups for end in [*ends, (ops.Clamp(0), 5)]]
    steps = [step_for(node, kernel, M55) for node in nodes for kernel in (HeliumConv("direct", 0, 4), HeliumDense(0))]
    check(steps, np.random.default_rng(0), [[np.arange(-8, 8, dtype=np.int8).reshape(1, 16, 1, 1)]] * len(steps))


@pytest.mark.parametrize("zero_point", [-128, 17])
def test_a_fitted_epilogue_equals_tflms_for_every_sum(zero_point):
    rng, sums = np.random.default_rng(8), np.arange(-50_000, 150_000)[:, None]
    scaling = Requantization(rng.integers(2**30, 2**31, 12), rng.integers(-9, -5, 12), zero_point, zero_point, 127)
    left, offsets, factors, shift = fit_scaled_sum(scaling, np.full(12, sums.min()), np.full(12, sums.max()))
    fitted = ((((sums << left) + offsets).astype(np.int32) * factors >> 31) + (1 << shift - 1)) >> shift
    np.testing.assert_array_equal(np.clip(fitted, zero_point, 127), scaling.apply(sums))


def test_add_is_exact_with_and_without_the_affine_form():
    shape, rng = (1, 1, 6, 256), np.random.default_rng(1)
    scales = [(0.02, 0.03, 0.02), (0.5, 0.25, 1.0), (0.0391, 0.104, 0.0509), (0.01, 0.01, 3.0), (3.0, 0.01, 0.01)]
    nodes = [
        Node(ops.Binary("add"), (int8("a", shape, a, -128), int8("b", shape, b, 5)), (int8("sum", shape, c, -3),))
        for a, b, c in scales
    ]
    assert {Addition.of(node).affine() is None for node in nodes} == {False, True}
    pairs = list(np.mgrid[-128:128:51, -128:128].astype(np.int8).reshape(2, *shape))
    check([step_for(node, HeliumAdd(4), M55) for node in nodes], rng, [pairs] * len(nodes))


@pytest.mark.long
def test_the_largest_average_rounds_as_a_division_does():
    size, channels = (16, 181), 4
    data = int8("data", (1, *size, channels))
    node = Node(ops.Pool("average_pool", ops.Window(size)), (data,), (int8("result", (1, 1, 1, channels)),))
    values = np.zeros((16 * 181, channels), np.int8)
    for channel, (level, nudge) in enumerate([(-128, 0), (-128, 1), (126, -1), (126, 0)]):
        values[:, channel] = level + (np.arange(len(values)) < len(values) // 2 + nudge)
    step = step_for(node, next(HeliumPool.candidates(node, M55)), M55)
    check([step], np.random.default_rng(2), [[values.reshape(data.shape)]])
    larger = replace(node, op=ops.Pool("average_pool", ops.Window((16, 182))))
    assert not list(HeliumPool.candidates(larger, M55))


def layer(rng, shape, outputs, size, stride=(1, 1), dilation=(1, 1)):
    """Padded to keep its size at stride 1. Without `outputs` it is depthwise."""
    margin = tuple((length - 1) * gap // 2 for length, gap in zip(size, dilation, strict=True))
    window = ops.Window(size, stride, dilation, margin, margin)
    data = cases.activation(rng, "data", (1, *shape), np.int8)
    result = (1, *(window.output_length(axis, shape[axis]) for axis in (0, 1)), outputs or shape[2])
    if outputs:
        return cases.weighted(rng, ops.Conv(window), data, result, (outputs, *size, shape[2]), 0)
    return cases.weighted(rng, ops.Depthwise(window), data, result, (1, *size, shape[2]), 3)


def pooled(rng, dtype):
    node = cases.pick(rng, [cases.convolution, cases.pointwise, other_cases.wide_layer])(rng, dtype)
    if not isinstance(node.op, ops.Conv) or node.output.shape[2] < 2:
        return pooled(rng, dtype)
    op = replace(node.op, pool=(min(cases.pick(rng, [1, 2]), node.output.shape[1]), 2))
    (shape,) = op.shapes([tensor.shape for tensor in node.inputs], None)
    return Node(op, node.inputs, (replace(node.output, shape=shape),))


def steps_of(rng, maker, family, count, wanted=lambda kernel: True, target=M55):
    steps = []
    while len(steps) < count:
        node = maker(rng, np.int8)
        choices = list(filter(wanted, family.candidates(node, target))) if family.knows(node.op) else []
        if choices and cases.responds(rng, node):
            steps.append(step_for(node, cases.pick(rng, choices), target))
    return steps


def test_every_method_pools_its_sums():
    rng, steps = np.random.default_rng(9), []
    for method in METHODS:
        steps += steps_of(rng, pooled, HeliumConv, 5, lambda kernel, method=method: kernel.method == method)
    check(steps, rng)


def test_sums_that_a_left_shift_may_wrap_are_not_pooled():
    def offered(shift):
        node = tied_layer([shift], ops.Clamp(), 0)
        data, result = (replace(t, shape=(1, 1, n, t.shape[3])) for t, n in ((node.inputs[0], 16), (node.output, 8)))
        return any(HeliumConv.candidates(Node(ops.Conv(pool=(1, 2)), (data, *node.inputs[1:]), (result,)), M55))

    assert offered(-2) and not offered(-27)


def test_every_layer_looks_up_its_results():
    rng = np.random.default_rng(10)
    families = HeliumConv, HeliumDense, HeliumDepthwise
    check([step for family in families for step in steps_of(rng, cases.layer_with_table, family, 6)], rng)


def four_bits(rng, dtype):
    node = cases.pick(rng, [other_cases.wide_layer, pooled, cases.convolution, cases.dense])(rng, dtype)
    data, weights, bias = node.inputs
    return replace(node, inputs=(data, replace(weights, data=weights.value >> 4), bias))


@pytest.mark.parametrize("family", [HeliumConv, HeliumDense])
def test_weights_of_four_bits_stay_packed(family):
    rng = np.random.default_rng(11)
    check(steps_of(rng, four_bits, family, 12, lambda kernel: kernel.nibbles), rng)


def test_packed_weights_halve_a_dense_layer_at_about_its_speed():
    node = layer(np.random.default_rng(12), (1, 1, 640), 128, (1, 1))
    node = replace(
        node, inputs=(node.inputs[0], replace(node.inputs[1], data=node.inputs[1].value >> 4), node.inputs[2])
    )
    plain, packed = (HeliumDense(8, nibbles).cost(node, M55) for nibbles in (False, True))
    assert set(HeliumDense.shortlist(node, M55)) == {HeliumDense(1, True), HeliumDense(8, True)}
    assert packed.flash < 0.52 * plain.flash and packed.cycles < 1.03 * plain.cycles


def deep_layer(shape, size, gain):
    """Its input can take each channel's sum far past 32 bits, and back again."""
    depth, rng = math.prod(size) * shape[2], np.random.default_rng(13)
    signs = [
        np.ones(depth),
        -np.ones(depth),
        np.sign(np.arange(depth) - depth / 2 + 0.5),
        *rng.choice([-1, 1], (5, depth)),
    ]
    filters = (127 * np.array(signs)).astype(np.int8).reshape(-1, *size, shape[2])
    weights = constant("weights", filters, Quantization((gain,), (0,)))
    bias = constant("bias", rng.integers(-(2**24), 2**24, len(filters)))
    result = (1, shape[0] - size[0] + 1, shape[1] - size[1] + 1, len(filters))
    data, result = (other_cases.widened(int8("wide", own)) for own in ((1, *shape), result))
    return Node(ops.Conv(ops.Window(size)), (data, weights, bias), (result,))


def test_sums_that_pass_32_bits_saturate():
    rng, steps, inputs = np.random.default_rng(14), [], []
    for node in (deep_layer((1, 1, 2070), (1, 1), 2e-5), deep_layer((3, 6, 140), (3, 3), 1e-4)):
        offered = [
            k for family in (HeliumConv, HeliumDense) for k in family.candidates(node, M55) if k.unroll in (1, 4)
        ]
        for kernel, level in itertools.product(offered, (30000, 9000, 8100)):
            steps.append(step_for(node, kernel, M55))
            inputs.append([(level - rng.integers(200, size=node.inputs[0].shape)).astype(np.int16)])
    assert {step.kernel.family for step in steps} == {"conv_helium", "dense_helium"}
    check(steps, rng, inputs)
    assert not list(HeliumDense.candidates(deep_layer((1, 1, 2070), (1, 1), 1.5e-5), M55))


def wide_mean(rng, dtype):
    node = cases.mean(rng, dtype) if rng.random() < 0.5 else other_cases.row_mean(rng, dtype)
    node = in_batches(node, 2) if len(node.inputs[0].shape) > 1 else node
    return Node(node.op, (other_cases.widened(node.inputs[0]),), (other_cases.widened(node.output),))


@pytest.mark.parametrize("family", [HeliumMean, HeliumRowMean])
def test_means_of_int16(family):
    rng = np.random.default_rng(15)
    check(steps_of(rng, wide_mean, family, 8), rng)


def test_products_of_shallow_and_deep_matrices():
    rng = np.random.default_rng(16)
    nodes = [
        Node(
            ops.MatMul(), (int8("a", (2, 3, n), 0.1, -7), int8("b", (n, 19), 0.1, 9)), (int8("c", (2, 3, 19), n**0.5),)
        )
        for n in (1, 8, 16, 33, 64, 65, 96, 130)
    ]
    nodes += [
        Node(node.op, tuple(map(other_cases.widened, node.inputs)), (other_cases.widened(node.output),))
        for node in nodes
    ]
    check([step_for(node, HeliumDots(), M55) for node in nodes], rng)


def test_pooling_and_tables_cost_less_within_a_convolution():
    net = Network()
    data = net.max_pool(net.convolve(net.image(1, 14, 14, 3), 8), (2, 2))
    data = net.apply(ops.Unary("hard_swish"), net.convolve(data, 16), scale=0.02, zero_point=-100)
    steps = tvmicro.compile(net.build(data), cpu="cortex-m55").plan.steps
    assert [step.kernel.family for step in steps if step.kernel] == ["conv_helium"] * 2


LARGE = [
    ((1, 262, 16), 4, (3, 3)),
    ((1, 4, 1030), 1, (3, 3), (2, 1)),
    ((1, 2, 4200), 4, (1, 1)),
    ((1, 1, 4201), 9, (1, 1)),
    ((1, 1, 4), 4200, (1, 1)),
    ((1, 140, 20), 4, (1, 3), (1, 1), (1, 64)),
    ((3, 1, 8), 8, (3, 1), (1, 1), (500, 1)),
    ((2, 1400, 3), 4, (7, 7), (4, 4)),
    ((2, 3, 576), None, (3, 3), (2, 2)),
    ((1, 2, 1101), None, (3, 3)),
    ((1, 262, 20), None, (5, 5)),
    ((1, 140, 8), None, (1, 3), (1, 1), (1, 64)),
    ((3, 1, 32), None, (3, 1), (1, 1), (500, 1)),
]


@pytest.mark.long
def test_sizes_beyond_the_reach_of_immediates():
    rng, steps = np.random.default_rng(3), []
    for node in (layer(rng, *shape) for shape in LARGE):
        choices = [kernel for kernel in kernels.shortlist(node, M55) if kernel.needs is Feature.HELIUM]
        assert choices, node
        steps += [step_for(node, kernel, M55) for kernel in {k.name: k for k in choices}.values()]
    check(steps, rng)


def test_a_window_too_tall_for_an_offset_is_left_to_other_families():
    node = layer(np.random.default_rng(4), (3, 1, 8), 8, (3, 1), dilation=(512, 1))
    assert {kernel.needs is Feature.HELIUM for kernel in kernels.candidates(node, M55)} == {False}


def test_the_epilogue_hides_between_the_products():
    node = layer(np.random.default_rng(5), (4, 16, 16), 64, (3, 3))
    products = node.op.macs(node) / 16
    assert 2 * products < HeliumConv("strips", 0, 0).cost(node, M55).cycles < 2.2 * products


@pytest.mark.long
def test_a_reserved_register_is_left_alone_and_a_helium_kernel_remains():
    target, rng = replace(M55, reserved=R[9].bits), np.random.default_rng(7)
    estimator, steps = Estimator(target), []
    for node in (step.node for family in FAMILIES for step in random_steps(family, M55, rng, 3)):
        choices = [k for k in estimator.kernels(node) if k.needs is Feature.HELIUM and estimator.cost(node, k)]
        assert choices, node
        steps.append(step_for(node, choices[0], target))
        assert not re.search(r"\br9\b", choices[0].generate(node, target).source)
    check(steps, rng)


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
@pytest.mark.long
def test_clang_assembles_every_family(tmp_path):
    rng = np.random.default_rng(6)
    steps = [step for family in FAMILIES for step in random_steps(family, M55, rng, 6)]
    write_files(tmp_path, Bench(steps, M55).module.files)
    done = cross_compile(tmp_path, "cortex-m55", "-O0", compiler=clang())
    assert done.returncode == 0, done.stderr
