"""Operators' own float loops in assembly: on an FPU that fuses products, on one that does not, and on Helium."""

import numpy as np
import pytest

import tvmicro
from tests.kernels import cases, other_cases
from tests.kernels.generic import nodes, test_operators
from tests.kernels.harness import check_steps, step_for
from tvmicro import boards, kernels, reference
from tvmicro.graph import Builder, constant, ops
from tvmicro.graph.signatures import SIGNATURES

FAMILIES = {"qemu_m4": "loops_f32_fpu", "qemu_m7": "loops_f32_fpu", "qemu_m55": "loops_f32_helium"}
FUNCTIONS = ["sigmoid", "tanh", "exp", "erf", "gelu", "softplus", "log", "sqrt", "rsqrt", "abs", "sign"]
on_each_core = pytest.mark.parametrize("board", FAMILIES)


def steps_for(drawn, board, rng):
    choices = ((node, list(kernels.families()[FAMILIES[board.name]].candidates(node, board.target))) for node in drawn)
    return [step_for(node, cases.pick(rng, own), board.target) for node, own in choices if own]


@on_each_core
@pytest.mark.parametrize(("rows", "length"), [(2, 22), (7, 69)])
def test_every_kind_of_layer_with_ragged_rows(board, rows, length):
    board, rng = boards.find_board(board), np.random.default_rng(length)
    drawn = other_cases.float_layers(rng, rows, length)
    steps = steps_for(drawn, board, rng)
    assert len(steps) == len(drawn)
    check_steps(steps, board, rng)


@on_each_core
def test_every_float_operator_that_has_regular_loops(board, pytestconfig):
    board, rng = boards.find_board(board), np.random.default_rng(pytestconfig.getoption("seed"))
    signatures = [(key, types) for key, options in SIGNATURES.items() for types in options if set(types) == {"float32"}]
    drawn = [test_operators.with_valid_constants(nodes.random_node(rng, *signature)) for signature in signatures]
    steps = steps_for(drawn, board, rng)
    assert len(steps) > 20
    check_steps(steps, board, rng, [test_operators.valid_inputs(rng, step.node) for step in steps])


def run(graph, board, *inputs):
    firmware = tvmicro.build(graph, board)
    with tvmicro.connect(firmware) as session, np.errstate(all="ignore"):
        return firmware.program, session.run(*inputs), reference.Interpreter(graph).run(*inputs)


@on_each_core
def test_functions_keep_their_precision_and_their_ends(board):
    """Helium takes what is nearly subnormal for zero."""
    sizes = [*np.geomspace(1e-12, 70, 120), 0, 88, 89, 200, 1e30, 3e38, np.inf, np.nan]
    values, net = np.float32([*sizes, *np.negative(sizes)]), Builder()
    x, others = net.input(values.shape), (ops.Unary("elu", 0.5), ops.Unary("clamp", clamp=ops.Clamp(0, 6)))
    graph = net.build(*(net.apply(op, x) for op in (*map(ops.Unary, FUNCTIONS), *others)))
    board = boards.find_board(board)
    steps = steps_for(graph.nodes, board, rng := np.random.default_rng(0))
    assert len(steps) == len(graph.nodes)

    def compare(got, want, where):
        is_in_tail = (values < -4) & ("gelu" in where)  # where the rounding of x² shows
        np.testing.assert_allclose(got[~is_in_tail], want[~is_in_tail], rtol=2e-6, atol=2e-37, err_msg=where)
        is_in_tail &= values > -1e30
        np.testing.assert_allclose(got[is_in_tail], want[is_in_tail], rtol=1e-4, atol=1e-12)

    with np.errstate(all="ignore"):
        check_steps(steps, board, rng, [[values]] * len(steps), compare=compare)


@on_each_core
def test_extremes_treat_nan_as_c_does(board):
    """A pooling passes over it, and MAXIMUM keeps it only from its first input. No idle lane adds a zero."""
    rng, net = np.random.default_rng(0), Builder()
    x, y = net.input((1, 4, 16, 6)), net.input((1, 4, 16, 6))
    graph = net.build(net.max_pool(x, 2), net.apply(ops.Binary("maximum"), x, y), net.apply(ops.Reduce("min", (3,)), x))
    inputs = [np.where(rng.random(x.shape) < 0.3, np.nan, rng.normal(5, size=x.shape)).astype(np.float32) for _ in "xy"]
    (program, got, _), (_, want, _) = run(graph, board, *inputs), run(graph, "host", *inputs)
    assert FAMILIES[board] in {step.kernel.family for step in program.plan.steps if step.kernel}
    for mine, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(mine, theirs)


@on_each_core
def test_a_chain_with_more_inputs_than_argument_registers(board):
    rng, net = np.random.default_rng(0), Builder()
    total = net.input((9, 4, 30))
    for shape, kind in zip([(30,), (9, 1, 1), (4, 1), (9, 4, 30), (9, 1, 30)], other_cases.KINDS, strict=False):
        total = net.apply(ops.Binary(kind), total, net.input(shape))
    graph = net.build(net.mul(total, constant("gain", rng.normal(size=30).astype(np.float32))))
    program, (got,), (want,) = run(graph, board, *(cases.values(rng, tensor) for tensor in graph.inputs))
    assert FAMILIES[board] in {step.kernel.family for step in program.plan.steps if step.kernel}
    np.testing.assert_allclose(got, want, atol=1e-5)


# Instructions for an element of the largest operand, a little above what each takes.
MOST_FOR_AN_ELEMENT = {
    "qemu_m7": {"matmul": 62, "softmax": 43, "gelu": 80, "mean": 2.5, "sub": 4},
    "qemu_m55": {"matmul": 17, "softmax": 12, "gelu": 23, "mean": 1.2, "sub": 1.0},
}


@pytest.mark.parametrize(("board", "most"), MOST_FOR_AN_ELEMENT.items())
def test_an_attention_block_keeps_its_speed(board, most):
    net = Builder()
    x = net.input((32, 32))
    shares = net.softmax(net.apply(ops.MatMul(), x, x))
    mean = net.apply(ops.Reduce("mean", (1,)), active := net.apply(ops.Unary("gelu"), shares), shape=(32, 1))
    with tvmicro.connect(tvmicro.build(net.build(net.apply(ops.Binary("sub"), active, mean)), board)) as session:
        profile, steps = session.profile(), session.program.plan.steps
    taken = {
        steps[layer.step].node.op.name: time / x.size for layer, time in zip(profile.layers, profile.times, strict=True)
    }
    assert all(0.8 * most[name] < taken[name] < most[name] for name in most), taken
