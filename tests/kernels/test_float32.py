"""The float32 search spaces, and every method on an image of several blocks."""

from dataclasses import replace

import numpy as np
import pytest

import tvmicro
from tests.kernels import cases
from tests.kernels.harness import check_steps, step_for
from tests.kernels.test_sweep import random_steps
from tvmicro import boards, kernels, reference
from tvmicro.graph import Builder, Node, Tensor, ops
from tvmicro.targets import TARGETS, Feature

SAME = ops.Window((3, 3), before=(1, 1), after=(1, 1))


def layer(op, shape, weight_shape):
    data, is_conv = Tensor("data", (1, *shape), np.dtype(np.float32)), isinstance(op, ops.Conv)
    sides = [op.window.output_length(axis, shape[axis]) for axis in (0, 1)]
    axis = 0 if is_conv else 3
    return cases.weighted(np.random.default_rng(0), op, data, (1, *sides, weight_shape[axis]), weight_shape, axis)


def own_candidates(node, target):
    return [kernel for kernel in kernels.candidates(node, target) if "f32" in kernel.family]


@pytest.mark.parametrize(
    "target", [t for t in TARGETS.values() if not t.has(Feature.GPU)], ids=lambda target: target.cpu
)
def test_the_spaces_give_a_tuner_something_to_search(target):
    conv = layer(ops.Conv(ops.Window((5, 5), before=(2, 2), after=(2, 2))), (16, 16, 3), (8, 5, 5, 3))
    depthwise = layer(ops.Depthwise(ops.Window((3, 3), (2, 2), (1, 1), (1, 1), (1, 1))), (14, 14, 576), (1, 3, 3, 576))
    for node in (conv, depthwise):
        choices = own_candidates(node, target)
        assert len(set(choices)) == len(choices) >= 20
        assert {kernel for kernel in kernels.shortlist(node, target) if "f32" in kernel.family} <= set(choices)


def test_compact_winograd_keeps_the_weights_at_their_size():
    node, target = layer(ops.Conv(SAME), (8, 8, 64), (64, 3, 3, 64)), TARGETS["cortex-m4"]
    for kernel in kernels.families()["winograd_f32_fpu"].shortlist(node, target):
        stored = kernel.generate(node, target).constants[0].nbytes
        assert stored <= kernel.cost(node, target).flash
        assert (stored == node.inputs[1].nbytes) == kernel.compact


@pytest.mark.parametrize(
    ("board", "family"),
    [
        ("qemu_m4", "winograd_f32_fpu"),
        ("qemu_m55", "winograd_f32_helium"),
        pytest.param("host", "winograd_f32_vector", marks=pytest.mark.long),
    ],
)
def test_every_winograd_method_over_ragged_blocks_with_a_residual(board, family):
    board, conv = boards.find_board(board), layer(ops.Conv(SAME), (9, 19, 4), (8, 3, 3, 4))
    op = ops.Conv(SAME, ops.Clamp(-1, 1), residual=ops.Residual(1.0, 0, ops.Clamp(0)))
    node = Node(op, (*conv.inputs, Tensor("other", conv.output.shape, conv.output.dtype)), conv.outputs)
    methods = {(k.height, k.width, k.compact): k for k in kernels.families()[family].candidates(node, board.target)}
    assert len(methods) == 7
    check_steps([step_for(node, kernel, board.target) for kernel in methods.values()], board, np.random.default_rng(1))


@pytest.mark.parametrize(
    "family",
    [
        "conv_f32_fpu",
        "dense_f32_fpu",
        "winograd_f32_fpu",
        "loops_f32_fpu",
        "sliding_f32_fpu",
        "winograd_f32_helium",
        "conv_f32_helium",
        "loops_f32_helium",
    ],
)
def test_assembled_products_also_run_in_a_build_without_float_instructions(family):
    board = boards.find_board("qemu_m55") if "helium" in family else boards.find_board("qemu_m4").changed(fpu=None)
    flags = ["-O0", *["-mcpu=cortex-m55+nomve.fp"] * ("helium" in family)]
    rng = np.random.default_rng(0)
    check_steps(random_steps(kernels.families()[family], board.target, rng, 5), board, rng, flags=flags)


@pytest.mark.long
def test_a_maximum_passes_over_nan_as_tflm_does():
    net = Builder()
    graph = net.build(net.max_pool(net.input((1, 2, 64, 16)), (2, 2)))
    values = np.random.default_rng(0).normal(size=(1, 2, 64, 16)).astype(np.float32)
    values[:, 0, ::2, :8] = values[:, 1, 1::2, 4:] = np.nan
    with tvmicro.connect(tvmicro.build(graph, "host")) as session:
        (pooled,) = session.run(values)
    np.testing.assert_array_equal(pooled[0, 0], np.nanmax(values.reshape(2, 32, 2, 16), axis=(0, 2)))
    np.testing.assert_array_equal(reference.Interpreter(graph).run(values)[0], pooled)


def pooled(pool, clamp):
    conv = layer(ops.Conv(SAME), (9, 14, 4), (6, 3, 3, 4))
    result = replace(conv.output, shape=(1, 9 // pool[0], 14 // pool[1], 6))
    return Node(ops.Conv(SAME, clamp, pool=pool), conv.inputs, (result,))


@pytest.mark.parametrize(
    ("board", "flags"), [("qemu_m4", []), ("qemu_m55", []), ("qemu_m55", ["-mcpu=cortex-m55+nomve.fp"])]
)
def test_every_method_pools(board, flags):
    board, steps = boards.find_board(board), []
    for node in pooled((2, 2), ops.Clamp(0, 1)), pooled((1, 2), ops.Clamp()):
        own = [k for k in own_candidates(node, board.target) if ("helium" in k.family) == ("m55" in board.name)]
        methods = {(k.family, *list(vars(k).values())[5:]): k for k in own}
        assert len({method for method in methods if "conv" in method[0]}) == 3
        steps += [step_for(node, kernel, board.target) for kernel in methods.values()]
    assert any("winograd" in step.kernel.family for step in steps) == (board.name == "qemu_m4")
    check_steps(steps, board, np.random.default_rng(1), flags=flags)


@pytest.mark.parametrize(("board", "family"), [("qemu_m4", "conv_f32_fpu"), ("qemu_m55", "conv_f32_helium")])
def test_a_pooling_in_a_convolution_passes_over_nan(board, family):
    board, rng, node = boards.find_board(board), np.random.default_rng(0), pooled((2, 2), ops.Clamp())
    values = cases.values(rng, node.inputs[0])
    values[0, 2::5, 1::3, 0] = np.nan
    step = step_for(node, next(kernels.families()[family].candidates(node, board.target)), board.target)

    def compare(got, want, where):
        assert np.isinf(want).any()
        np.testing.assert_allclose(got, want, atol=1e-4, equal_nan=False)

    check_steps([step], board, rng, [[values]], compare=compare)


@pytest.mark.parametrize(
    ("board", "most"),
    [("qemu_m4", {"conv": 1.3, "depthwise": 3}), ("qemu_m55", {"conv": 0.27, "depthwise": 0.66})],
)
def test_windows_keep_their_speed(board, most):
    """In instructions for a product."""
    net, rng = Builder(), np.random.default_rng(0)
    data = net.conv(net.input((1, 16, 16, 16)), rng.normal(size=(16, 3, 3, 16)), padding="same")
    graph = net.build(net.depthwise(data, rng.normal(size=(1, 3, 3, 16)), padding="same"))
    with tvmicro.connect(tvmicro.build(graph, board)) as session:
        profile, steps = session.profile(), session.program.plan.steps
    nodes = [steps[layer.step].node for layer in profile.layers]
    taken = {node.op.name: time / node.op.macs(node) for node, time in zip(nodes, profile.times, strict=True)}
    assert all(0.8 * most[name] < taken[name] < most[name] for name in most), taken
