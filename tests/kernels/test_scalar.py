"""What the sweep leaves out: Thumb-2, blocks, a reserved register, and sums at the very ends of their ranges."""

import zlib
from dataclasses import astuple, replace

import numpy as np
import pytest

from tests.kernels import cases
from tests.kernels.harness import check_steps, step_for
from tests.kernels.test_sweep import random_steps
from tvmicro import boards, kernels
from tvmicro.graph import Node, Quantization, Tensor, constant, ops
from tvmicro.kernels.scalar.channel_lanes import ThumbChannelLanes
from tvmicro.kernels.scalar.depthwise import ThumbDepthwise
from tvmicro.kernels.scalar.packing import Packing
from tvmicro.kernels.scalar.pixel_lanes import ThumbPixelLanes
from tvmicro.kernels.scalar.weight_words import ReversedBytes
from tvmicro.kernels.scalar.winograd import ThumbWinograd
from tvmicro.targets import find_target

CONVOLUTIONS = [ThumbChannelLanes, ThumbPixelLanes, ReversedBytes]
BOARDS = ["qemu_m0", "qemu_m3", pytest.param("qemu_rv32", marks=pytest.mark.long)]


def family_for(board, kind):
    """`kind` has a place for the instruction set."""
    return kernels.families()[kind.format({"qemu_rv32": "rv32", "qemu_rv32v": "rvv"}.get(board.name, "thumb"))]


def layer(op, shape, weights, factors, bias=0, zero_point=-128):
    """A 1×1 layer whose accumulators are multiplied by `factors`."""
    channels = weights.shape[3 if isinstance(op, ops.Depthwise) else 0]
    axis = None if np.size(factors) == 1 else 3 if isinstance(op, ops.Depthwise) else 0
    scales = Quantization(tuple(np.float32(factors).ravel().tolist()), (0,) * np.size(factors), axis)
    data = Tensor("data", shape, np.dtype(np.int8), Quantization((1.0,), (0,)))
    result = Tensor("result", (*shape[:3], channels), data.dtype, Quantization((1.0,), (zero_point,)))
    biases = constant("bias", np.broadcast_to(bias, channels).astype(np.int32))
    return Node(op, (data, constant("weights", weights.astype(np.int8), scales), biases), (result,))


@pytest.mark.long
@pytest.mark.parametrize("level", [2, 0])
def test_families_match_the_reference_on_thumb2(level, pytestconfig):
    rng, board = np.random.default_rng([level, pytestconfig.getoption("--seed")]), boards.find_board("qemu_m3")
    families = [*CONVOLUTIONS, ThumbDepthwise, ThumbWinograd]
    steps = [step for family in families for step in random_steps(family, board.target, rng, 10)]
    check_steps(steps, board, rng, flags=[f"-O{level}"])


@pytest.mark.parametrize("bits", range(16, 30))
def test_packed_lanes_can_be_told_apart(bits):
    rng = np.random.default_rng(bits)
    for lanes in range(1, 32 * 6 // bits + 1):
        packing = Packing(lanes, bits)
        for values in (rng.integers(2**bits, size=lanes), rng.choice([0, 2**bits - 1], lanes)):
            found = [0] * lanes
            for word, fields in zip(packing.pack(values).tolist(), packing.words, strict=True):
                word = (word - sum(found[field.lane] << field.shift for field in fields)) % 2**32
                for field in fields:
                    found[field.lane] += (word >> field.position) % 2**field.width << field.seen
            assert found == values.tolist()


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("kind", ["conv_{}_channels", "conv_{}_pixels", "conv_{}_bytes"])
def test_sums_at_both_ends_of_their_lanes(kind, board):
    """Neighbouring lanes get the greatest and the least sum, and each channel's bias brings one end into view."""
    family = family_for(board := boards.find_board(board), kind)
    rng = np.random.default_rng(zlib.crc32(family.family.encode()))
    steps, inputs = [], []
    # The weights' magnitudes add up to one below a power of two, where one more would need another bit.
    for bits in (16, 17, 19, 20, 21, 22, 24, 25):
        total = 2 ** (bits - 8) - 1
        magnitudes = np.array([127] * (total // 127) + [total % 127])
        signs = np.array([1, -1, -1, 1, 1, 1, -1, -1, 1])[: 9 if bits < 24 else 5]
        ends = np.where(np.arange(len(signs)) % 2, 127, -128) * signs * total
        pixels = 9 if bits < 22 else 3
        weights = np.outer(signs, magnitudes)[:, None, None]
        node = layer(ops.Conv(), (1, 1, pixels, len(magnitudes)), weights, 0.25, bias=-ends, zero_point=0)
        widest = max(family.candidates(node, board.target), key=lambda kernel: (kernel.lanes, -kernel.unroll))
        if (step := step_for(node, widest, board.target)).cost.scratch < 6000:
            steps.append(step)
            values = np.array([-128, 127, 127, -128, -128, 127, -128, 127, 127], np.int8)[:pixels, None]
            inputs.append([np.broadcast_to(values, node.inputs[0].shape)])
    assert len(steps) >= 6
    check_steps(steps, board, rng, inputs)


@pytest.mark.parametrize("board", BOARDS)
def test_winograd_with_its_largest_operands(board):
    """Signs that follow a row of the transforms make the transformed inputs and filters as large as they get."""
    family, rng = family_for(board := boards.find_board(board), "conv_winograd_{}"), np.random.default_rng(1)
    rows = np.array([[1, 1, -1, 1, 1, 1], [1, -1, -1, 1, 1, 1], [1, 1, -1, -1, 1, 1], [1, 1, 1, -1, 1, 1]])
    patterns = np.stack([sign * np.outer(row, row) for row in rows for sign in (1, -1)], axis=-1)
    data = np.where(np.tile(patterns, (2, 2, 1))[None, :10, :10] > 0, 127, -128).astype(np.int8)
    weights = np.stack([np.full((3, 3, 8), -128), np.full((3, 3, 8), 127), *rng.choice([-128, 127], (2, 3, 3, 8))])
    node = layer(ops.Conv(ops.Window((3, 3))), data.shape, weights, 2e-4, zero_point=0)
    node = replace(node, outputs=(replace(node.output, shape=(1, 8, 8, 4)),))
    chosen = [k for k in family.candidates(node, board.target) if (k.batch, k.lanes, k.sharers) == (4, 4, 1)]
    assert len(chosen) == 3
    check_steps([step_for(node, kernel, board.target) for kernel in chosen], board, rng, [[data]] * 3)


@pytest.mark.parametrize("board", [*BOARDS, pytest.param("qemu_rv32v", marks=pytest.mark.long)])
def test_every_accumulator_around_the_steps_and_ties(board):
    """Inputs count through 256 neighbouring accumulators, which the bias puts around zero and around both clamps."""
    board, rng = boards.find_board(board), np.random.default_rng(0)
    steps = []
    for factors in ([2**-2] * 4, [2**-3, 2**-5, 2**-7, 2**-8], [0.3, 0.07, 0.011, 0.0009], [0.0123], [2**-13, 1e-5]):
        for clamp, zero_point in (
            (ops.Clamp(), 5),
            (ops.Clamp(0), -128),
            (ops.Clamp(0, 6), -20),
            (ops.Clamp(-9, 9), 0),
        ):
            scales = np.tile(factors, 12 // len(factors))
            bias = np.repeat([-128.5 - zero_point, -0.5, 126.5 - zero_point], 4) / scales
            node = layer(ops.Depthwise(clamp=clamp), (1, 16, 16, 1), np.ones((1, 1, 1, 12)), scales, bias, zero_point)
            if board.name == "qemu_rv32v":  # whose depthwise kernel takes no multiplier
                node = layer(ops.Conv(clamp=clamp), (1, 16, 16, 1), np.ones((12, 1, 1, 1)), scales, bias, zero_point)
            family = family_for(board, "conv_{}" if board.name == "qemu_rv32v" else "depthwise_{}")
            steps.append(step_for(node, cases.pick(rng, list(family.candidates(node, board.target))), board.target))
    check_steps(steps, board, rng, [[np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1)]] * len(steps))


@pytest.mark.parametrize("board", BOARDS)
def test_long_dense_layers_stay_in_assembly(board):
    board, rng = boards.find_board(board), np.random.default_rng(0)
    nodes = [
        layer(ops.Conv(), (1, 1, 1, depth), rng.choice([-128, 127], (units, 1, 1, depth)), 2e-4, zero_point=3)
        for depth, units in ((600, 9), (1024, 8), (4000, 4))
    ]
    steps = [
        step_for(node, next(family_for(board, "conv_{}_bytes").shortlist(node, board.target)), board.target)
        for node in nodes
    ]
    check_steps(steps, board, rng, [[rng.integers(-128, 128, node.inputs[0].shape, np.int8)] for node in nodes])


@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m3"])
def test_an_accumulator_that_could_overflow_is_left_to_plain_c(cpu):
    node = layer(ops.Conv(), (1, 2, 2, 8), np.ones((4, 1, 1, 8)), 0.01)
    risky = replace(node, inputs=(*node.inputs[:2], constant("bias", np.full(4, 2**31 - 100, np.int32))))
    assert any("thumb" in kernel.family for kernel in kernels.shortlist(node, find_target(cpu)))
    assert not any("thumb" in kernel.family for kernel in kernels.candidates(risky, find_target(cpu)))


@pytest.mark.parametrize(
    ("board", "kinds"),
    [
        ("qemu_m0", ["conv_{}_channels", "conv_{}_pixels", "conv_{}_bytes"]),
        ("qemu_rv32v", ["conv_{}"]),
    ],
)
def test_a_last_block_may_be_smaller_than_the_others(board, kinds):
    board, rng = boards.find_board(board), np.random.default_rng(0)
    window = ops.Window((3, 3), before=(1, 1), after=(1, 1))
    node = layer(ops.Conv(window), (1, 3, 5, 8), rng.integers(-127, 128, (37, 3, 3, 8)), np.linspace(1e-3, 3e-3, 37))
    chosen = (next(family_for(board, kind).shortlist(node, board.target)) for kind in kinds)
    check_steps([step_for(node, replace(kernel, blocks=2), board.target) for kernel in chosen], board, rng)


@pytest.mark.parametrize("family", CONVOLUTIONS)
def test_blocks_spare_an_rp2040_from_reading_weights_again(family):
    weights = np.random.default_rng(0).integers(-127, 128, (160, 1, 1, 128))
    node, target = layer(ops.Conv(), (1, 8, 8, 128), weights, 1e-3), find_target("cortex-m0plus")
    kernel = next(family.shortlist(node, target))
    cost, whole = kernel.cost(node, target), replace(kernel, blocks=1).cost(node, target)
    once = cost.flash * target.chip.flash_wait / target.chip.flash_width
    assert cost.causes.flash_data <= once < whole.causes.flash_data / 2


@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m3"])
def test_the_widest_tiles_leave_a_reserved_register_alone(cpu):
    rng, target = np.random.default_rng(0), find_target(cpu)
    target = replace(target, reserved=target.isa.platform_register.bits)
    scales = np.geomspace(1e-4, 1e-2, 24)
    nodes = [
        layer(ops.Conv(), (1, 2, 12, 40), rng.integers(-127, 128, (24, 1, 1, 40)), scales, zero_point=3),
        layer(ops.Depthwise(), (1, 2, 12, 24), rng.integers(-127, 128, (1, 1, 1, 24)), scales, zero_point=3),
    ]
    for node, family in zip([nodes[0]] * 3 + nodes[1:], [*CONVOLUTIONS, ThumbDepthwise], strict=True):
        source = max(family.candidates(node, target), key=astuple).generate(node, target).source
        assert "r8" in source and "r9" not in source


@pytest.mark.long
def test_vector_kernels_are_right_with_longer_vectors():
    board, rng = boards.find_board("qemu_rv32v"), np.random.default_rng(0)
    board = board.changed(emulator=[word.replace("vlen=128", "vlen=512") for word in board.emulator])
    families = [family for name, family in kernels.families().items() if name.endswith("_rvv")]
    check_steps([step for family in families for step in random_steps(family, board.target, rng, 2)], board, rng)
