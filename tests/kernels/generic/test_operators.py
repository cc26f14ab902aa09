"""The generic family against the reference, in every signature that the verifier admits."""

from dataclasses import replace

import numpy as np
import pytest

import tvmicro
from tests.kernels import cases, harness, other_cases
from tests.kernels.generic import nodes
from tvmicro import boards, kernels, reference, te
from tvmicro.graph import constant, ops
from tvmicro.graph.builder import Builder
from tvmicro.graph.expressions import floats
from tvmicro.graph.signatures import SIGNATURES
from tvmicro.kernels.generic.family import Generic

EVERY = [(key, types) for key, options in SIGNATURES.items() for types in options]


def _needs_positive_inputs(node):
    """Floats stay in the domain of the function, so that a peak exists to measure errors by."""
    has_domain = node.op.name in ("log", "sqrt", "rsqrt", "pow", "div", "floor_div", "floor_mod")
    return has_domain and node.output.dtype.kind == "f"


def _positive(values, least=0.25):
    return np.asarray(np.abs(values) + np.float32(least))


def valid_inputs(rng, node):
    drawn = [nodes.values(rng, tensor) for tensor in node.activations]
    return [_positive(values) for values in drawn] if _needs_positive_inputs(node) else drawn


def with_valid_constants(node):
    if not _needs_positive_inputs(node):
        return node
    raised = (replace(t, data=_positive(t.data, 0.5)) if t.is_constant else t for t in node.inputs)
    return replace(node, inputs=tuple(raised))


def _general_kernel(node, target):
    return Generic() if hasattr(node.op, "kernel") else kernels.candidates(node, target)[0]


def check(signatures, board_name, seed, flags=()):
    rng, board = np.random.default_rng(seed), boards.find_board(board_name)
    drawn = [with_valid_constants(nodes.random_node(rng, key, types)) for key, types in signatures]
    steps = [harness.step_for(node, _general_kernel(node, board.target), board.target) for node in drawn]
    harness.check_steps(steps, board, rng, [valid_inputs(rng, node) for node in drawn], flags)


@pytest.mark.parametrize("part", range(4))
def test_every_signature_on_the_host(part, pytestconfig):
    check(EVERY[part::4], "host", [part, pytestconfig.getoption("seed")], ["-O0", "-fsanitize=float-cast-overflow"])


def test_large_tensors_take_their_shortcuts_exactly_and_in_place():
    rng, builder = np.random.default_rng(7), Builder()
    x = builder.input((256, 1), "int8", scale=0.031, zero_point=-5)
    y = builder.input((256,), "int8", scale=0.017, zero_point=40)
    total = builder.add(x, y, scale=0.04, zero_point=3)
    scaled = builder.mul(total, constant("c", np.array(-77, np.int8), y.quantization), scale=0.05, zero_point=-9)
    squashed = builder.apply(ops.Unary("tanh"), scaled, scale=1 / 128, zero_point=0)
    graph = builder.build(builder.dequantize(builder.quantize(squashed, 0.011, 7)))
    inputs = [rng.permutation(256).astype(np.int8).reshape(tensor.shape) for tensor in graph.inputs]
    with tvmicro.connect(tvmicro.build(graph, "host")) as session:
        np.testing.assert_array_equal(session.run(*inputs), reference.Interpreter(graph).run(*inputs))


@pytest.mark.parametrize(
    "board",
    ["qemu_m4", *(pytest.param(f"qemu_{core}", marks=pytest.mark.long) for core in ("m3", "m55", "rv32", "rv32v"))],
)
def test_paired_multiplies(board):
    integer = [(key, types) for key, types in EVERY if key in ("conv", "lstm", "svdf") and types[0] != "float32"]
    check(integer * 2, board, 6)


@pytest.mark.parametrize(
    "board", ["qemu_m0", *(pytest.param(f"qemu_{c}", marks=pytest.mark.long) for c in ("m3", "rv32", "rv32v"))]
)
def test_the_idioms_and_the_projection_of_a_core_without_dsp(board, pytestconfig):
    rng, board = np.random.default_rng(pytestconfig.getoption("seed")), boards.find_board(board)
    drawn = [maker(rng, np.int8) for maker in (other_cases.wide_layer, other_cases.broadcast, cases.product) * 4]
    for rows, depth, columns in (7, 13, 9), (6, 16, 8):
        net = Builder()
        left = net.input((2, rows, depth), "int8", scale=0.1, zero_point=-128)
        right = net.input((2, depth, columns), "int8", scale=0.1, zero_point=37)
        drawn += net.build(net.apply(ops.MatMul(), left, right, scale=9, zero_point=3)).nodes
    harness.check_steps([harness.step_for(node, Generic(), board.target) for node in drawn], board, rng)


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (floats.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (floats.tanh, np.tanh),
        (floats.log, np.log),
        (lambda x: floats.exp_of_negative(-abs(x)), lambda x: np.exp(-abs(x))),
    ],
)
def test_float_functions_keep_their_relative_precision(function, exact):
    sizes = np.append(np.geomspace(1e-20, 85, 5000), [0, 1e-40, 1e30, np.inf, np.nan])
    values, x = np.float32([*sizes, *-sizes]), te.placeholder(2 * len(sizes))
    (got,) = te.evaluate([x, te.compute(x.shape, lambda i: function(x[i]))], values)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, exact(values.astype(float)), rtol=1e-6, atol=1e-37)


@pytest.mark.long
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_core_agrees_and_keeps_within_the_stack_bound(level):
    check([(key, types) for key, options in SIGNATURES.items() for types in options[:2]], "qemu_m4", 5, [level])
