"""Each shortcut at the edge of the range that was proven for it, on an emulated Cortex-M4."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from tests.kernels import cases, other_cases
from tests.kernels.harness import check_steps, step_for
from tvmicro import boards
from tvmicro.codegen.bench import Bench
from tvmicro.files import write_files
from tvmicro.graph import Layout, Node, Quantization, Tensor, constant, ops
from tvmicro.kernels.dsp.add import DspAdd
from tvmicro.kernels.dsp.arithmetic import arithmetic
from tvmicro.kernels.dsp.conv import DspConv
from tvmicro.kernels.dsp.depthwise import DspDepthwise
from tvmicro.kernels.dsp.winograd import DspWinograd
from tvmicro.targets import find_target

M4, M7 = find_target("cortex-m4"), find_target("cortex-m7")
SAME = ops.Window((3, 3), before=(1, 1), after=(1, 1))


def layer(op, shape, weights, factor, bias=0, zero_points=(0, 0)):
    """`factor` takes a sum to the output."""
    channels = weights.shape[0 if isinstance(op, ops.Conv) else 3]
    sides = [op.window.output_length(axis, shape[axis]) for axis in range(2)]
    data, result = (
        Tensor(name, (1, *size), np.dtype(np.int8), Quantization((1.0,), (zero_point,)))
        for name, size, zero_point in zip(("data", "result"), (shape, (*sides, channels)), zero_points, strict=True)
    )
    filters = constant("weights", weights.astype(np.int8), Quantization((float(np.float32(factor)),), (0,)))
    return Node(op, (data, filters, constant("bias", np.broadcast_to(bias, channels).astype(np.int32))), (result,))


def check(trials):
    """Trials are (node, kernel, input), and optionally the layout to write."""
    steps = [step_for(node, kernel, M4, *writes) for node, kernel, _, *writes in trials]
    inputs = [[np.broadcast_to(values, node.inputs[0].shape).astype(np.int8)] for node, _, values, *_ in trials]
    check_steps(steps, boards.find_board("qemu_m4"), np.random.default_rng(0), inputs)


def fastest(family, node):
    plain = (kernel for kernel in family.shortlist(node, M4) if kernel.reads().is_plain)
    return min(plain, key=lambda kernel: kernel.cost(node, M4).cycles)


def test_stacked_weights_up_to_their_limit_and_past_it():
    signs = np.array([1, 1, -1, -1, 1, -1, -1, 1])[:, None, None, None]
    trials = []
    for depth, least, stacks in [(516, -127, True), (520, -127, False), (16, -128, False)]:
        weights = np.where(signs > 0, 127, least) * np.ones(depth, int)
        node = layer(ops.Conv(), (1, 3, depth), weights, 0.9 / (128 * depth))
        assert arithmetic(node).can_stack == stacks
        trials.append((node, fastest(DspConv, node), np.array([-128, 127, -128])[:, None]))
    check(trials)


def test_rounding_ties_in_every_epilogue():
    """With weights of one, the sums go through 256 neighbouring values around each bias."""
    trials, methods = [], set()
    for factor in (3.0, 1.0, 0.5, 0.375, 0.25, 2**-3, 3 * 2**-7, 2**-13, 2**-14, 2**-15):
        biases = np.array([0.5, -0.5, -1.5, 0.5, 100.5, -100.5, -127.5, 126.5]) / factor
        for clamp in (ops.Clamp(), ops.Clamp(0)):
            conv = layer(ops.Conv(clamp=clamp), (1, 256, 1), np.ones((8, 1, 1, 1)), factor, biases)
            methods.add(arithmetic(conv).epilogue.method)
            trials.append((conv, fastest(DspConv, conv), np.arange(-128, 128)[:, None]))
    assert methods == {"fitted", "twice", "general"}
    check(trials)


def test_winograd_with_its_largest_operands():
    """Signs that follow a row of the transforms make the transformed inputs and filters as large as they get."""
    rng = np.random.default_rng(1)
    rows = np.array([[1, 1, -1, 1, 1, 1], [1, -1, -1, 1, 1, 1], [1, 1, -1, -1, 1, 1], [1, 1, 1, -1, 1, 1]])
    patterns = np.stack([sign * np.outer(row, row) for row in rows for sign in (1, -1)], axis=-1)
    data = np.where(np.tile(patterns, (2, 2, 1))[:10, :10] > 0, 127, -128)
    weights = np.stack([np.full((3, 3, 8), -128), np.full((3, 3, 8), 127), *rng.choice([-128, 127], (2, 3, 3, 8))])
    node = layer(ops.Conv(ops.Window((3, 3))), (10, 10, 8), weights, 1e-4)
    kernels = [k for k in DspWinograd.candidates(node, M4) if k.rows > 1 and k.batch <= 4 and k.unroll == 8]
    assert len(kernels) == 6
    check([(node, kernel, data) for kernel in kernels])


def test_winograd_along_the_width_for_every_number_of_taps():
    """Rows of the window, and columns within a stride, count as depth. Each is odd here, and the operands extreme."""
    rng, trials = np.random.default_rng(2), []
    for size, stride in [((3, 2), 1), ((3, 3), 1), ((3, 4), 1), ((3, 5), 1), ((5, 4), 2), ((1, 6), 3)]:
        window = ops.Window(size, (2, stride), (1, 1), before=(1, 1), after=(0, 2))
        weights = np.stack([np.full((*size, 3), -128), *rng.choice([-128, 127], (3, *size, 3))])
        node = layer(ops.Conv(window), (7, 19, 3), weights, 5e-4, zero_points=(9, -5))
        kernels = [k for k in DspWinograd.candidates(node, M4) if k.batch in (0, 8) and k.unroll == 8]
        trials += [(node, kernel, rng.choice([-128, 127], (7, 19, 3))) for kernel in kernels]
    assert {(node.op.window.size[1], kernel.columns) for node, kernel, _ in trials} == {
        *[(2, 3), (2, 5), (3, 2), (3, 4), (4, 3), (5, 2)],
        *[(4, 5), (6, 3), (6, 5)],
    }
    check(trials)


def test_winograd_sums_up_to_their_limit():
    """F(4×4) scales sums by 64, which leaves them 25 bits."""
    trials = []
    for bias, fits in [(2**25 - 1_200_000, True), (2**25, False)]:
        signs = np.array([1, -1, 1, -1])
        weights = signs[:, None, None, None] * np.full((3, 3, 8), 127)
        node = layer(ops.Conv(SAME), (4, 8, 8), weights, 3.5e-6, bias * signs)
        kernels = list(DspWinograd.shortlist(node, M4))
        assert any(kernel.rows == kernel.columns == 4 for kernel in kernels) == fits
        trials.append((node, kernels[-1], 127))
    check(trials)


def test_weights_with_a_zero_point():
    """Less their zero point they need nine bits."""
    rng, trials = np.random.default_rng(6), []
    for op, size, family in [
        (ops.Conv(SAME), (5, 3, 3, 3), DspConv),
        (ops.Conv(), (8, 1, 1, 72), DspConv),
        (ops.Depthwise(SAME), (1, 3, 3, 4), DspDepthwise),
    ]:
        for zero_point, least in [(-128, -128), (127, -127)]:
            node = layer(op, (3, 3, size[3]), rng.choice([least, 127], size), 5e-4, zero_points=(9, 0))
            data, weights, bias = node.inputs
            weights = replace(weights, quantization=Quantization((weights.scale,), (zero_point,)))
            node, values = replace(node, inputs=(data, weights, bias)), rng.integers(-128, 128, data.shape)
            trials += [(node, kernel, values) for kernel in list(family.shortlist(node, M4))[::2]]
    assert len(trials) >= 12
    check(trials)


def test_the_core_takes_15_cycles_for_16_products():
    def cycles(depth):
        node = layer(ops.Conv(), (1, 2, depth), np.ones((4, 1, 1, depth)), 0.01)
        causes = DspConv("wide", 2, 4, 16, 0, False).cost(node, find_target("cortex-m33")).causes
        return causes.execute + causes.interlock

    assert cycles(32) - cycles(16) == pytest.approx(8 * 15)


def test_blocks_of_channels_with_and_without_staging():
    rng, trials = np.random.default_rng(7), []
    for op, size, source in [(ops.Conv(SAME), (22, 3, 3, 4), "strip"), (ops.Conv(), (30, 1, 1, 20), "wide")]:
        node = layer(op, (3, 5, size[3]), rng.integers(-127, 128, size), 1e-3)
        for block, staged in [(8, False), (12, True), (0, True)]:
            kernel = DspConv(source, 2, 4, 8, 6 if source == "strip" else 0, True, block, staged)
            trials.append((node, kernel, rng.integers(-128, 128, node.inputs[0].shape)))
    check(trials)


def test_layers_of_16_bits_in_every_epilogue():
    rng, steps = np.random.default_rng(8), {}
    while len(steps) < 10:
        node = other_cases.wide_layer(rng, np.int8)
        family = DspConv if isinstance(node.op, ops.Conv) else DspDepthwise
        if kernels := list(family.shortlist(node, M4)):
            epilogue = arithmetic(node).epilogue
            kind = family, node.inputs[0].dtype, epilogue.method, epilogue.lowered_by != 0
            steps.setdefault(kind, step_for(node, cases.pick(rng, kernels), M4))
    assert {kind[2] for kind in steps} == {"long", "twice", "general"}
    check_steps(list(steps.values()), boards.find_board("qemu_m4"), rng)


def test_weights_of_four_bits_stay_packed_while_their_sums_fit():
    rng, trials = np.random.default_rng(9), []
    signs = np.array([-8, 7] * 4)[:, None, None, None]
    for op, shape, weights in [
        (ops.Conv(), (1, 1, 510), signs * np.ones(510, int)),
        (ops.Conv(clamp=ops.Clamp(0)), (3, 3, 22), rng.integers(-8, 8, (10, 1, 1, 22))),
        (ops.Conv(SAME), (3, 5, 3), rng.integers(-8, 8, (12, 3, 3, 3))),
    ]:
        node = layer(op, shape, weights, 2e-4 if shape[2] > 100 else 0.02)
        packed = [kernel for kernel in DspConv.shortlist(node, M4) if kernel.nibbles]
        inputs = np.int8(-128) if shape[2] > 100 else rng.integers(-128, 128, (1, *shape))
        trials += [(node, packed[0], inputs), (node, packed[-1], inputs)]
    dense, packed, _ = trials[0]
    assert packed.cost(dense, M4).flash < 0.7 * replace(packed, nibbles=False).cost(dense, M4).flash
    assert not arithmetic(layer(ops.Conv(), (1, 1, 512), signs * np.ones(512, int), 2e-4)).fits_nibbles
    check(trials)


def test_a_dead_channel_does_not_slow_its_layer():
    weights = np.random.default_rng(2).integers(-127, 128, (4, 1, 1, 8))
    node = layer(ops.Conv(clamp=ops.Clamp(0)), (1, 2, 8), weights, 0.004, [0, 2**30, -(2**30), 5], (0, -128))
    assert arithmetic(node).can_stack
    assert arithmetic(node).epilogue.method == "fitted"
    check([(node, fastest(DspConv, node), np.arange(16).reshape(2, 8) * 16 - 128)])


def test_offsets_beyond_the_reach_of_an_instruction():
    rng = np.random.default_rng(3)
    nodes = {
        layer(ops.Conv(), (1, 2, 2100), rng.integers(-20, 20, (4, 1, 1, 2100)), 1e-3): DspConv,
        layer(ops.Conv(), (1, 1100, 2), rng.integers(-99, 99, (8, 1, 1, 2)), 1e-2): DspConv,
        layer(ops.Depthwise(SAME), (2, 6, 1100), rng.integers(-99, 99, (1, 3, 3, 1100)), 3e-3): DspDepthwise,
        layer(ops.Conv(SAME), (4, 4, 144), rng.integers(-99, 99, (4, 3, 3, 144)), 3e-4): DspWinograd,
    }
    check(
        [
            (node, fastest(family, node), rng.integers(-128, 128, node.inputs[0].shape), Layout(planar=True, wide=True))
            for node, family in nodes.items()
        ]
    )


def favourites_on_m7(rng):
    makers = {DspConv: cases.convolution, DspDepthwise: cases.depthwise, DspAdd: cases.addition}
    steps = []
    for family, maker in [*makers.items()] * 3:
        while not (kernels := list(family.shortlist(node := maker(rng, np.int8), M7))):
            pass
        steps.append(step_for(node, cases.pick(rng, kernels), M7))
    for batch in (0, 4):
        node = layer(ops.Conv(SAME), (7, 9, 8), rng.integers(-127, 128, (4, 3, 3, 8)), 1e-3)
        steps.append(step_for(node, DspWinograd(4, 4, batch, 16), M7))
    return steps


def test_the_dual_issue_order():
    rng = np.random.default_rng(4)
    steps = favourites_on_m7(rng)
    check_steps(steps, boards.find_board("qemu_m7"), rng)


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_clang_assembles_every_family(tmp_path):
    write_files(tmp_path, Bench(favourites_on_m7(np.random.default_rng(5)), M7).module.files)
    for header in ("string.h", "math.h"):  # clang brings no C library, and these kernels need none
        (tmp_path / header).touch()
    flags = ["--target=arm-none-eabi", "-mcpu=cortex-m7", "-ffreestanding", "-I.", "-O2", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["clang", *flags, "-c", "bench_steps.c"], cwd=tmp_path, check=True)
