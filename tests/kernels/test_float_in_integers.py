"""Float products on Arm cores without an FPU, on the numbers that one shared scale suits worst."""

import numpy as np
import pytest

import tvmicro
from tests.codegen.test_slices import slice_times
from tests.kernels.harness import check_steps, step_for
from tvmicro import boards, kernels
from tvmicro.graph import Builder

FAMILIES = {"qemu_m0": "conv_f32_thumb", "qemu_m3": "conv_f32_thumb2"}
on_each_core = pytest.mark.parametrize("board", FAMILIES)


def pointwise(weights, pixels, bias=None):
    net = Builder()
    data = net.input((1, 1, pixels, weights.shape[1]))
    return net.build(net.conv(data, weights[:, None, None], np.zeros(len(weights)) if bias is None else bias))


def check(board, layers):
    """Each is weights, the pixels, and perhaps a bias. Every pixel is judged by its own peak."""
    board, steps = boards.find_board(board), []
    for weights, pixels, *bias in layers:
        (node,) = pointwise(weights, len(pixels), *bias).nodes
        (kernel,) = kernels.families()[FAMILIES[board.name]].candidates(node, board.target)
        steps.append(step_for(node, kernel, board.target))

    def compare(got, want, where):
        for mine, theirs in zip(got[0, 0], want[0, 0], strict=True):
            peak = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(mine, theirs, rtol=0, atol=1e-4 * peak + 1e-43, err_msg=where)

    with np.errstate(all="ignore"):
        inputs = [[np.float32(pixels)[None, None]] for _, pixels, *_ in layers]
        check_steps(steps, board, np.random.default_rng(0), inputs, compare=compare)


@on_each_core
def test_the_largest_factors_overflow_no_sum(board):
    sizes, signs = (1, np.nextafter(np.float32(2), 0), 1.997), np.array([[1], [-1]])
    pixels = np.vstack([signs * size for size in sizes])
    check(board, [(pixels * np.ones(terms), pixels * np.ones(terms)) for terms in (1, 8, 9, 64, 600)])


@on_each_core
def test_sizes_that_differ_by_many_orders(board):
    rng = np.random.default_rng(0)
    layers = []
    for orders in (1, 2, 3, 4, 6, 12):
        sizes = 10 ** rng.uniform(-orders, orders, 21)
        layers.append((rng.normal(size=(5, 21)) / sizes, rng.normal(size=(4, 21)) * sizes))
    check(
        board,
        [
            *layers,
            (np.array([[1e-20, 1], [3e-25, 0]]), np.array([[1e15, 0], [1, 1e-22]])),
            (np.array([[3e-37, 1]]), np.array([[1e37, 0]])),
        ],
    )


@on_each_core
def test_the_ends_of_the_floats(board):
    rng = np.random.default_rng(0)
    weights, pixels = rng.normal(size=(4, 11)), rng.normal(size=(9, 11))
    weights[1] = weights[2, 3] = 0
    pixels *= np.array([1, 1, 1, 0, 1e-40, 1e-30, 1e-20, 1e25, 1e37])[:, None]
    pixels[:3, 3] = np.nan, np.inf, -np.inf
    check(board, [(weights, pixels), (weights, pixels, rng.normal(size=4)), (weights * 1e-22, pixels[[0, 1, 7, 8]])])


def test_weights_beyond_its_range_are_left_to_c():
    (node,) = pointwise(np.array([[1, np.inf]]), 2).nodes
    assert not list(kernels.families()["conv_f32_thumb"].candidates(node, boards.find_board("qemu_m0").target))


@pytest.mark.parametrize(("board", "most"), [("qemu_m0", 17), ("qemu_m3", 5.2)])
def test_it_keeps_its_speed(board, most):
    """In instructions for a product. The library takes ten times as many."""
    rng = np.random.default_rng(0)
    with tvmicro.connect(tvmicro.build(pointwise(rng.normal(size=(32, 96)), 2), board)) as session:
        profile = session.profile()
    assert 0.8 * most < sum(profile.times) / (2 * 32 * 96) < most


@pytest.mark.parametrize("cycles", [10_000, 200_000])
def test_a_slice_keeps_its_budget_where_every_sum_is_made_again(cycles):
    model, values = pointwise(np.random.default_rng(0).normal(size=(24, 200)), 1), np.ones((1, 1, 1, 200), np.float32)
    values[..., -1] = np.inf
    assert tvmicro.compile(model, board="qemu_m3", slice=cycles).plan.steps[0].kernel.family == FAMILIES["qemu_m3"]
    assert max(slice_times(model, "qemu_m3", cycles, values)[0]) <= cycles
