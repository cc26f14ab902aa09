"""Unrolled recurrent networks become loops, and give the same bytes."""

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import Network, assert_runs_like_the_reference
from tvmicro import kernels
from tvmicro.codegen.control import Repeat
from tvmicro.deploy.arena import Arena
from tvmicro.graph import ops
from tvmicro.machine.registers import OutOfRegistersError

UNITS = 8
UNIT_RANGES = {"sigmoid": {"scale": 1 / 256, "zero_point": -128}, "tanh": {"scale": 1 / 128, "zero_point": 0}}


class Unrolled(Network):
    """As a converter leaves it: with int8, every tensor of every step has a scale of its own."""

    def __init__(self, steps, dtype=np.int8):
        super().__init__()
        self.is_quantized, self.is_wide = dtype != np.float32, dtype == np.int16
        sequence = self.input((steps, 1, 5), dtype, **self.own(0.02))
        cuts = (self.apply(ops.Slice((step, 0, 0), (1, 1, 1)), sequence, shape=(1, 1, 5)) for step in range(steps))
        self.steps = [self.reshape(cut, (1, 5)) for cut in cuts]

    def own(self, scale):
        found = {"scale": scale * self.rng.uniform(0.7, 1.4), "zero_point": int(self.rng.integers(-20, 20))}
        return self.stored(found)

    def stored(self, narrow):
        wide = {"scale": narrow["scale"] / 256, "zero_point": 0}
        return wide if self.is_wide else narrow if self.is_quantized else {}

    def squash(self, kind, data):
        return self.apply(ops.Unary(kind), data, **self.stored(UNIT_RANGES["tanh" if self.is_wide else kind]))

    def gated(self, steps):
        """Gives each step's state. The first has none to start from."""
        ahead, back = self.parameters((2 * UNITS, steps[0].size), 0), self.parameters((2 * UNITS, UNITS), 0)
        states = []
        for step in steps:
            sums = self.dense(step, *ahead, **self.own(0.03))
            if states:
                sums = self.add(sums, self.dense(states[-1], *back, **self.own(0.02)), **self.own(0.04))
            gate, new = (self.apply(ops.Slice((0, at), (1, 1)), sums, shape=(1, UNITS)) for at in (0, UNITS))
            state = self.apply(
                ops.Binary("mul"), self.squash("sigmoid", gate), self.squash("tanh", new), **self.own(0.006)
            )
            states.append(self.apply(ops.Binary("sub"), state, states[-1], **self.own(0.01)) if states else state)
        return states


def one_layer(steps, dtype=np.int8):
    net = Unrolled(steps, dtype)
    return net.build(net.gated(net.steps)[-1])


def trips(program):
    return [step.node.op.trips for step in program.plan.steps if isinstance(step.node.op, Repeat)]


def test_stacked_and_backward_layers_are_rolled_up_and_any_step_can_be_read(tmp_path):
    net = Unrolled(10)
    lower = net.gated(net.steps[::-1])
    program = tvmicro.compile(net.build(net.gated(lower)[-1], lower[4]), name="model")
    assert trips(program) == [9, 9]
    assert_runs_like_the_reference(program, tmp_path)


@pytest.mark.parametrize(("steps", "expected"), [(4, []), (5, [4]), (7, [6])])
def test_a_few_steps_are_rolled_up_too(steps, expected, tmp_path):
    program = tvmicro.compile(one_layer(steps), name="model")
    assert trips(program) == expected
    assert_runs_like_the_reference(program, tmp_path)


def test_steps_of_int16_are_rolled_up_with_generic_kernels(tmp_path):
    few, many = (tvmicro.compile(one_layer(steps, np.int16), name="model", optimize="flash") for steps in (10, 30))
    assert trips(many) == [29]
    assert many.flash_parts.kernels < 1.5 * few.flash_parts.kernels
    assert_runs_like_the_reference(many, tmp_path)


def test_so_are_steps_with_any_other_layer(tmp_path):
    net = Unrolled(10)
    weights, state = net.parameters((5, 5), 0), net.steps[0]
    for step in net.steps[1:]:
        scores = net.softmax(net.dense(state, *weights, **net.own(0.03)))
        first = net.apply(ops.Slice((0, 0), (1, 1)), scores, shape=(1, 1))
        state = net.apply(ops.Binary("mul"), step, first, **net.own(0.005))
    program = tvmicro.compile(net.build(state), name="model", optimize="flash")
    assert trips(program) == [9]
    assert_runs_like_the_reference(program, tmp_path)


def test_the_four_gates_of_an_lstm_are_not_taken_for_steps():
    net = Unrolled(10)
    weights, state = net.parameters((20, 5), 0), net.steps[0]
    for step in net.steps[1:]:
        sums, state = net.dense(state, *weights, **net.own(0.03)), step
        for at in range(0, 20, 5):
            state = net.add(state, net.apply(ops.Slice((0, at), (1, 1)), sums, shape=(1, 5)), **net.own(0.04))
    assert trips(tvmicro.compile(net.build(state))) == [9]


def test_a_step_that_needs_what_is_made_outside_from_an_earlier_one_stays_right(tmp_path):
    net = Unrolled(10)
    weights, states = net.parameters((5, 5), 0), net.steps[:2]
    for _ in range(10):
        states.append(net.add(net.dense(states[-1], *weights, **net.own(0.02)), states[-2], **net.own(0.03)))
    assert_runs_like_the_reference(tvmicro.compile(net.build(states[-1]), name="model"), tmp_path)


def test_steps_stay_unrolled_where_a_kernel_finds_no_registers(monkeypatch):
    def build(*arguments):
        raise OutOfRegistersError

    monkeypatch.setattr(kernels.families()["dense_varying_dsp"], "build", build)
    assert trips(tvmicro.compile(one_layer(6), cpu="cortex-m4")) == []


def test_only_the_tables_of_scales_grow_with_the_steps():
    few, many = (tvmicro.compile(one_layer(steps), cpu="cortex-m4").flash_parts for steps in (10, 40))
    assert many.kernels + many.driver < 1.5 * (few.kernels + few.driver)
    assert many.constants - few.constants < 30 * 500


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_check_names_the_layer_of_the_step(dtype, monkeypatch):
    with tvmicro.connect(tvmicro.build(model := one_layer(9, dtype), "host")) as session:
        assert trips(session.program) == [8]
        assert session.check().passed
        steps, make, made = session.program.plan.steps, Arena.make, []
        products = [node.layers[0] for node in model.nodes if node.op.name == "mul"]
        product = next(at for at, step in enumerate(steps) if step.kernel and products[3] in step.node.layers)

        def skip_once(arena, call):
            made.append(call)
            if (call.step, made.count(call)) != (product, 3):
                make(arena, call)

        monkeypatch.setattr(Arena, "make", skip_once)
        (layer,) = session.check().difference.layers
    assert products[3].index <= layer.index <= products[3].index + 1, "the product, or the layer that is fused with it"


@pytest.mark.long
@pytest.mark.parametrize("board", ["qemu_m4", "qemu_m55"])
def test_keras_gru_fits_in_64_kib(models, board):
    path = models.parent / "wanted" / "keras_gru_unrolled_int8.tflite"
    with tvmicro.connect(tvmicro.build(tvmicro.load(path), board)) as session:
        assert session.program.flash < 64 * 1024
        vectors = np.load(path.with_suffix(".npz"))
        np.testing.assert_array_equal(session.run(vectors["input0"])[0], vectors["output0"])
