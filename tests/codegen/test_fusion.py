"""Tables, rings and split recurrent operators: what the passes make, and that it gives the same bytes."""

from dataclasses import replace

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import LINEAR, Network, assert_runs_like_the_reference
from tests.frontends.host import run_compiled
from tests.kernels.generic import nodes
from tvmicro.codegen.passes.recurrent import split_recurrent
from tvmicro.graph import Graph, Quantization, State, constant, ops
from tvmicro.graph.signatures import SIGNATURES
from tvmicro.reference import Interpreter, evaluate
from tvmicro.tuning.workloads import task_name


def compiled(net, outputs, folder, **options):
    program = tvmicro.compile(net.build(*outputs) if outputs else net, name="model", **options)
    assert_runs_like_the_reference(program, folder)
    return program


def operators(program):
    return [step.node.op.name for step in program.plan.steps if step.kernel]


def by_channel(net, kind, data, low=20):
    factors = constant("factors", net.rng.integers(low, 128, data.shape[3:], np.int8), Quantization((0.01,), (0,)))
    return net.apply(ops.Binary(kind), data, factors, scale=0.04, zero_point=3)


def silu(net, data):
    gate = net.apply(ops.Unary("sigmoid"), data, scale=1 / 256, zero_point=-128)
    return net.apply(ops.Binary("mul"), data, gate, scale=0.02, zero_point=-110)


def prelu(net, data):
    slopes = constant("slopes", net.rng.integers(60, size=data.shape[3:], dtype=np.int8), Quantization((0.01,), (0,)))
    return net.apply(ops.Binary("maximum"), data, net.apply(ops.Binary("mul"), data, slopes))


def through_floats(net, data):
    real = net.apply(ops.Unary("softplus"), net.apply(ops.Convert(), data, dtype=np.float32))
    return net.apply(ops.Convert(), real, dtype=np.int8, scale=0.02, zero_point=-128)


def batch_norm(net, data):
    return by_channel(net, "add", by_channel(net, "mul", data))


@pytest.mark.parametrize("chain", [silu, prelu, through_floats, batch_norm])
def test_a_chain_is_one_table_that_runs_by_rows(chain, tmp_path):
    net = Network()
    wide = chain(net, net.convolve(net.image(1, 16, 16, 2), 16, output=LINEAR))
    program = compiled(net, [net.convolve(wide, 2)], tmp_path, optimize="ram")
    assert operators(program) == ["conv", "lookup", "conv"]
    assert program.arena < wide.nbytes / 2


def test_a_table_is_the_last_stage_of_a_dsp_convolution_and_keeps_its_records():
    net = Network()
    wide = silu(net, net.convolve(net.image(1, 4, 4, 4), 4, (1, 1), LINEAR))
    shared = net.filter(wide)
    program = tvmicro.compile(net.build(shared, silu(net, shared)), "cortex-m4")
    assert operators(program) == ["conv", "depthwise", "lookup"]
    fused = program.plan.steps[0].node
    assert [layer.operator for layer in fused.layers] == [node.layers[0].operator for node in program.model.nodes[:3]]
    assert task_name(fused) == task_name(program.model.nodes[0])
    data, model = net.rng.integers(-128, 128, fused.inputs[0].shape, np.int8), net.build(wide)
    assert np.array_equal(evaluate(fused, [data, *(t.value for t in fused.inputs[1:])]), Interpreter(model).run(data))


def checked(model, board):
    with tvmicro.connect(tvmicro.build(model, board)) as session:
        assert session.check().passed
        return session.program


@pytest.mark.parametrize("board", ["qemu_m0", "qemu_m3", "qemu_m4", "qemu_m55", "qemu_rv32"])
def test_pooling_and_a_table_join_the_convolution_before_them(board):
    net = Network()
    pooled = net.max_pool(net.convolve(net.image(1, 6, 25, 2), 16, (3, 3), LINEAR), (1, 2))
    step = next(step for step in checked(net.build(silu(net, pooled)), board).plan.steps if step.kernel)
    table = [] if board == "qemu_m55" else ["SIGMOID", "MUL"]  # whose own step gathers 16 bytes at once
    assert [layer.operator for layer in step.node.layers] == ["CONV", "MAX_POOL", *table]


@pytest.mark.parametrize(
    ("window", "taken"),
    [
        (ops.Window((2, 2), (2, 2)), (1, 2)),
        (ops.Window((3, 4), (3, 2)), (1, 2)),
        (ops.Window((3, 2), (2, 2), after=(1, 0)), (1, 2)),
        (ops.Window((2, 3), (2, 2)), (1, 1)),
        (ops.Window((2, 2), (2, 2), after=(0, 1)), (1, 1)),
    ],
)
def test_a_convolution_takes_the_part_of_a_pooling_that_its_tile_can(window, taken):
    net = Network()
    pooled = net.apply(ops.Pool("max_pool", window, ops.Clamp(0, 1)), net.convolve(net.image(1, 12, 17, 1), 8))
    first, last = (step.node.op for step in checked(net.build(pooled), "qemu_m4").plan.steps)
    assert first.pool == taken
    assert last.window.size == (window.size[0], window.size[1] // taken[1])


def test_a_sum_joins_the_convolution_before_it_unless_that_is_read_again():
    net = Network()
    data = net.image(1, 8, 8, 16)
    total = net.add(data, own := net.convolve(data, 16, (1, 1), LINEAR), **LINEAR)
    assert operators(checked(net.build(total), "qemu_m4")) == ["conv"]
    assert operators(tvmicro.compile(net.build(total, own), "cortex-m4")) == ["conv", "add"]


def test_what_is_read_from_the_middle_of_a_chain_is_still_written(tmp_path):
    net = Network()
    middle = by_channel(net, "mul", data := net.image(1, 8, 8, 4))
    other = net.apply(ops.Binary("mul"), silu(net, middle), net.filter(data), scale=0.05)
    compiled(
        net, [middle, other, net.reshape(by_channel(net, "add", net.reshape(middle, (1, 8, 4, 8))), (-1,))], tmp_path
    )


@pytest.mark.parametrize(("low", "order"), [(20, ["max_pool", "lookup"]), (-128, ["lookup", "max_pool"])])
def test_pooling_goes_before_a_table_only_if_that_never_falls(low, order, tmp_path):
    net = Network()
    scaled = by_channel(net, "mul", net.image(1, 8, 8, 8), low)
    assert operators(compiled(net, [net.max_pool(scaled, 2)], tmp_path)) == order


def test_tables_for_each_channel_give_way_to_a_budget_of_flash():
    net = Network()
    model = net.build(batch_norm(net, net.image(1, 8, 8, 64)))
    assert tvmicro.compile(model).flash > 64 * 256 > tvmicro.compile(model, flash=8192).flash


def test_what_no_table_can_stand_for_is_one_loop(tmp_path):
    net = Network()
    first, second = (net.input((3, 20), np.int16, scale=scale) for scale in (0.001, 0.002))
    gate = net.apply(ops.Unary("sigmoid"), net.apply(ops.Binary("sub"), first, second, scale=0.003))
    assert operators(compiled(net, [net.apply(ops.Binary("mul"), first, gate, scale=0.001)], tmp_path)) == ["chain"]


def test_a_long_chain_through_bytes(tmp_path):
    net = Network()
    stored = net.apply(ops.Convert(), net.input((1, 6, 8, 8, 4)), dtype=np.int8, scale=0.199, zero_point=5)
    one = constant("one", np.array(127, np.int8), Quantization((1 / 255,), (-128,)))
    raised = net.apply(ops.Binary("add"), stored, one, scale=0.0949, zero_point=-128)
    compiled(net, [net.apply(ops.Convert(), raised, dtype=np.float32)], tmp_path)


def test_state_is_not_shifted(tmp_path):
    net = Network()
    new, old = net.image(1, 3, 1, 32), net.image(1, 7, 1, 32)
    whole = net.concat([old, new], 1)
    kept = net.apply(ops.Slice((0, 3, 0, 0), (1, 1, 1, 1)), whole, shape=old.shape)
    graph = net.build(net.filter(whole, (8, 1), padding="valid"), kept)
    state = State(old, kept, net.rng.integers(-128, 128, old.shape, np.int8))
    program = compiled(replace(graph, inputs=(new,), outputs=graph.outputs[:1], states=(state,)), (), tmp_path)
    assert operators(program) == ["delay", "depthwise"]


def test_check_compares_every_step_of_a_split_lstm():
    net = Network()
    data, hidden, cell = net.input((1, 6, 16)), net.input((1, 16)), net.input((1, 16))
    weights = [constant("weights", np.float32(net.rng.normal(size=shape) / 4)) for shape in [(64, 16), (64, 16), (64,)]]
    model = net.build(net.apply(ops.Lstm(reverse=True), data, *weights, hidden, cell))
    with tvmicro.connect(tvmicro.build(model, "qemu_m4")) as session:
        report, steps = session.check(), session.program.plan.steps
    (cell_step,) = (index for index, step in enumerate(steps) if isinstance(step.node.op, ops.LstmCell))
    assert report.passed and report.errors[cell_step] is not None


@pytest.mark.parametrize(("reset_after", "steps"), [(True, 6), (False, 6), (True, 1)])
def test_a_gru_runs_as_dense_layers(reset_after, steps):
    net = Network()
    data, hidden, shapes = net.input((2, steps, 10)), net.input((2, 20)), [(60, 10), (60, 20), (60,), (60,)]
    weights = [constant("weights", np.float32(net.rng.normal(size=shape) / 4)) for shape in shapes]
    model = net.build(net.apply(ops.Gru(reset_after, reverse=not reset_after), data, *weights, hidden))
    with tvmicro.connect(tvmicro.build(model, "qemu_m55")) as session:
        assert session.check().passed
        assert not any(isinstance(step.node.op, ops.Gru) for step in session.program.plan.steps)


@pytest.mark.long
def test_split_recurrent_operators_compute_the_same():
    rng, jobs, expected = np.random.default_rng(0), [], []
    for key, types in [(name, option) for name in ("lstm", "svdf") for option in SIGNATURES[name]]:
        node = nodes.random_node(rng, key, types)
        whole = Graph(key, node.activations, node.outputs, (node,))
        if (split := split_recurrent(whole)) is not whole:
            jobs.append((split, [[nodes.values(rng, tensor) for tensor in node.activations]]))
            expected.append(Interpreter(whole).run(*jobs[-1][1][0]))
    assert len(jobs) >= 5
    for (split, (inputs,)), (found,), wanted in zip(jobs, run_compiled(jobs), expected, strict=True):
        for mine, theirs in zip([*found, *Interpreter(split).run(*inputs)], wanted * 2, strict=True):
            allowed = 1e-4 * np.abs(theirs).max() if theirs.dtype.kind == "f" else 0
            np.testing.assert_allclose(mine, theirs, rtol=0, atol=allowed)
