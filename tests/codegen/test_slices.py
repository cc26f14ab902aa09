"""A run in slices gives the same bits, and no slice is much longer than was asked."""

import re
import subprocess

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import LINEAR, Network, assert_runs_like_the_reference, random_network, residual_network
from tests.codegen.test_control import Programs
from tests.codegen.test_streaming import random_stream
from tests.frontends.tflite_cases import assert_runs_agree
from tests.kernels.harness import SANITIZED, STRICT
from tvmicro.codegen import BudgetError
from tvmicro.deploy.arena import Arena
from tvmicro.deploy.samples import random_samples
from tvmicro.graph import Builder, Graph, Layer, Tensor, ops
from tvmicro.graph.make import make_node
from tvmicro.graph.nesting import bodies_of
from tvmicro.reference import Interpreter


def least_slice(model, cpu=None, **options):
    with pytest.raises(BudgetError, match=r"That is set by") as refusal:
        tvmicro.compile(model, cpu, slice=1, **options)
    return int(re.search(r"is ([\d,]+) cycles", str(refusal.value))[1].replace(",", ""))


@pytest.mark.parametrize("seed", [0, 2, pytest.param(3, marks=pytest.mark.long)])
def test_random_networks_and_slices(seed, tmp_path, pytestconfig):
    seed += 100 * pytestconfig.getoption("--seed")
    model, hop, axis = random_stream(seed)
    model, options = (random_network(seed), {}) if seed % 3 else (model, {"stream": hop, "stream_axis": axis})
    cycles = round(least_slice(model, **options) * np.random.default_rng(seed).choice([1, 1.5, 4, 20]))
    program = tvmicro.compile(model, name="model", slice=cycles, optimize=["speed", "ram"][seed % 2], **options)
    assert program.slices.longest <= cycles
    assert_runs_like_the_reference(program, tmp_path, runs=8)


def wide_network():
    """One row of its middle layers takes more than a slice."""
    net = Network()
    data = net.convolve(net.filter(net.convolve(net.image(1, 6, 6, 3), 64)), 192, (1, 1))
    return net.build(net.classify(net.mean(net.convolve(data, 64, (1, 1)))))


def float_network():
    net, rng = Builder(), np.random.default_rng(0)
    data = net.dense(net.input((1, 200)), rng.normal(size=(120, 200)), activation="relu")
    return net.build(net.softmax(net.mul(data, data)))


@pytest.mark.parametrize(
    ("network", "board"),
    [
        (wide_network, "qemu_m4"),
        pytest.param(float_network, "qemu_rv32", marks=pytest.mark.long),
    ],
)
def test_the_budget_is_kept_within_a_long_layer(network, board):
    """In the emulator's instructions, each of which takes a cycle or more."""
    cycles = 50_000
    with tvmicro.connect(tvmicro.build(network(), board, slice=cycles)) as session:
        assert session.check().passed
        profile, program = session.profile(), session.program
    assert cycles / 3 < max(profile.slices) <= cycles
    assert len(profile.slices) == pytest.approx(program.slices.number, rel=0.25)
    assert profile.stack <= program.plan.stack
    whole = tvmicro.compile(network(), board=board).plan
    assert max(step.cycles / step.height for step in whole.steps) > cycles
    assert program.plan.cycles < 1.1 * whole.cycles


def slice_times(model, board, cycles, *inputs, **options):
    """In instructions, with the header's number of slices. The outputs must be right."""
    with tvmicro.connect(tvmicro.build(model, board, slice=cycles, **options)) as session:
        program = session.program
        inputs = inputs or random_samples(program.model, 1)[0]
        assert_runs_agree([session.run(*inputs)], [Interpreter(program.model).run(*inputs)])
        (arena := Arena(session, program)).write_inputs(inputs)
        return arena.time_slices(), program.slices.number


@pytest.mark.long
def test_long_copies_stop_halfway_even_where_they_go_byte_by_byte():
    net = Network()
    data = net.input((1, 90_001), np.int8, scale=1)
    model = net.build(net.apply(ops.Pad((0, 3), (0, 90_000), 7), data))
    times, _ = slice_times(model, "qemu_m0", 50_000, stream=45_001)
    assert max(times) <= 50_000


@pytest.mark.parametrize("op", [ops.Suppress(20, 20, 0.5, 0), ops.SuppressQueued(20, 0.5, 0, 0)], ids=["scan", "heap"])
def test_suppression_keeps_to_the_budget_whatever_it_finds(op):
    """Boxes that are all alike are the most work, since each is held against the first."""
    rng, count, is_scan = np.random.default_rng(0), 600, isinstance(op, ops.Suppress)
    boxes = Tensor("boxes", (1, count, 4) if is_scan else (count, 4), np.dtype(np.float32))
    scores = Tensor("scores", (1, 1, count) if is_scan else (count,), np.dtype(np.float32))
    node = make_node(op, (boxes, scores), Layer(0, "NMS", "picks"))
    model, corners = Graph("picks", node.inputs, node.outputs, (node,)), rng.random((count, 2))
    usual = np.float32(np.hstack([corners, corners + 0.1])).reshape(boxes.shape), rng.random(scores.shape, np.float32)
    times, said = slice_times(model, "qemu_m4", 10_000, *usual)
    assert max(times) <= 10_000 and said / 2 < len(times) < said * 2
    crowded = np.float32(np.hstack([corners / 50, corners / 50 + 1])).reshape(boxes.shape), np.sort(usual[1])
    assert max(slice_times(model, "qemu_m4", 10_000, *crowded)[0]) <= 10_000


def test_a_c_library_may_copy_even_floats_byte_by_byte():
    """The one for RISC-V here does."""
    net = Builder()
    model = net.build(net.apply(ops.Pad((0, 1, 1, 0), (0, 1, 1, 0), mode="reflect"), net.input((1, 6, 90, 6))))
    assert max(slice_times(model, "qemu_rv32", 50_000, stream=4, stream_axis=2)[0]) <= 50_000


def test_a_filter_bank_keeps_to_the_budget_in_its_long_bands():
    net, widths = Builder(), np.r_[np.ones(60, int), np.full(4, 250)]
    model = net.build(net.dense(net.input((1, 256)), np.arange(256) < widths[:, None]))
    assert max(slice_times(model, "qemu_m3", 20_000)[0]) <= 20_000


@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m4", "rv32imc"])
def test_a_single_sum_that_is_longer_than_a_slice(cpu):
    net = Network()
    model = net.build(net.classify(net.image(1, 60_000), 2))
    assert tvmicro.compile(model, cpu, slice=50_000).slices.number > 2


def test_a_long_kernel_on_whole_tensors_runs_in_parts():
    net = Network()
    data = net.image(1, 23, 9, 47)
    model = net.build(net.mul(data, net.max_pool(data, (23, 9), stride=1, padding="valid"), **LINEAR))
    whole, cut = (tvmicro.compile(model, "cortex-m4", slice=cycles).plan for cycles in (None, 30_000))
    assert cut.cycles < 1.1 * whole.cycles and max(step.cycles for step in whole.steps) > 60_000
    assert max(slice_times(model, "qemu_m4", 30_000)[0]) <= 30_000


def test_the_least_slice_that_a_refusal_names_is_kept():
    least = least_slice(model := float_network(), "cortex-m4")
    assert tvmicro.compile(model, "cortex-m4", slice=least).slices.longest <= least < 5000
    with pytest.raises(tvmicro.Error, match="number of cycles"):
        tvmicro.compile(residual_network(), slice="50k")


def test_a_run_ends_once_and_init_abandons_it(tmp_path):
    tvmicro.compile(residual_network(), name="model", slice=20_000).write(tmp_path)
    (tmp_path / "main.c").write_text("""
        #include <assert.h>
        #include "model.h"
        static uint8_t arena[MODEL_ARENA_SIZE] MODEL_ARENA_ATTRIBUTES;
        static int count(void) { int slices = 1; while (!model_run_slice(arena)) slices++; return slices; }
        int main(void) {
            model_init(arena);
            const int slices = count();
            assert(slices > 5 && slices == count() && MODEL_SLICE_CYCLES <= 20000);
            assert(slices > MODEL_SLICE_COUNT * 0.8 && slices < MODEL_SLICE_COUNT * 1.2);
            assert(!model_run_slice(arena) && count() == slices - 1 && !model_run_slice(arena));
            model_init(arena);
            assert(count() == slices);
        }""")
    subprocess.run(["cc", *STRICT, *SANITIZED, *tmp_path.glob("*.c"), "-lm"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)


def test_slices_are_counted_through_loops_of_any_length():
    def around(op):
        net = Builder()
        return net.build(net.apply(op, net.input((1, 500))))

    def said(outer, inner):
        model = around(ops.Loop((around(ops.Loop((around(ops.Unary("neg")),), inner)),), outer))
        return tvmicro.compile(model, slice=50_000).slices.number

    assert said(10**6, 10**4) == pytest.approx(said(10, 10**4) * 10**5, rel=0.1)


def test_slices_end_inside_loops_and_branches(tmp_path):
    models = (Programs(seed).graph() for seed in range(100))
    model = next(
        m
        for m in models
        if any(isinstance(n.op, ops.Loop) and any(map(bodies_of, n.op.bodies[0].nodes)) for n in m.nodes)
    )
    program = tvmicro.compile(model, name="model", slice=least_slice(model))
    assert re.search(r"^ {16,}resume", program.files["model.c"].partition("run_slice(")[2], re.MULTILINE)
    assert_runs_like_the_reference(program, tmp_path)
