from dataclasses import replace

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import residual_network
from tests.conftest import DIGITS
from tvmicro.deploy import build_model
from tvmicro.deploy.vectors import Vectors
from tvmicro.graph import Builder, State, ops
from tvmicro.graph.ir import constant
from tvmicro.graph.rewrite import substitute


def with_a_wrong_weight(model, layer, board, **options):
    """Firmware that was built with one weight changed, but claims to be the model."""
    weights = next(node for node in model.nodes if node.layers[0].index == layer).inputs[1]
    values = weights.value.copy()
    values.flat[np.abs(values).argmax()] *= -1
    program = tvmicro.compile(substitute(model, {weights: replace(weights, data=values)}), board=board, **options)
    return build_model(replace(program, model=model), tvmicro.boards.find_board(board))


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("layer", [0, 2, 4])
def test_a_wrong_weight_is_traced_to_its_layer(layer, optimize):
    with tvmicro.connect(with_a_wrong_weight(residual_network(), layer, "qemu_m4", optimize=optimize)) as session:
        difference = session.check().difference
    assert layer in [found.index for found in difference.layers]
    assert f"layer {layer} (" in str(difference)


def test_a_wrong_weight_in_a_real_model(models):
    with tvmicro.connect(with_a_wrong_weight(tvmicro.load(models / "mlperf_kws_int8.tflite"), 5, "qemu_m4")) as session:
        assert str(session.check().difference).startswith("layer 5 (DEPTHWISE_CONV_2D")


def test_vectors_that_disagree_are_told_apart_from_a_wrong_board(tmp_path):
    image = np.load(DIGITS.with_name("seven.npy"))[None]
    with tvmicro.connect(tvmicro.build(tvmicro.load(DIGITS), "host")) as session:
        (scores,) = session.run(image)
        np.savez(tmp_path / "off.npz", input0=image, output0=scores ^ 1)
        np.savez(tmp_path / "allowed.npz", input0=image, output0=scores ^ 1, tolerance='{"atol": 1}')
        assert session.check(tmp_path / "off.npz").difference.against == "the vectors"
        assert session.check(tmp_path / "allowed.npz").passed


def test_layer_times_add_up_to_a_run():
    with tvmicro.connect(tvmicro.build(residual_network(), "qemu_m4", optimize="ram")) as session:
        profile = session.profile()
    assert profile.unit == "instructions"
    assert sum(profile.times) == pytest.approx(profile.total, rel=0.02)
    assert "dsp" in profile.layers[0].kernel


def test_a_model_runs_again_after_a_reset():
    image = np.load(DIGITS.with_name("seven.npy"))
    with tvmicro.connect(tvmicro.build(tvmicro.load(DIGITS), "qemu_m4")) as session:
        assert session.run(image)[0].argmax() == 7
        session.reset()
        assert session.run(np.stack([image, image]))[0].argmax(axis=-1).tolist() == [[7], [7]]


def test_outputs_in_vectors_are_used_or_said_not_to_be(tmp_path, caplog):
    model, image = tvmicro.load(DIGITS), np.load(DIGITS.with_name("seven.npy"))

    def read(**arrays):
        np.savez(tmp_path / "v.npz", input0=image, **arrays)
        return Vectors.read(tmp_path / "v.npz", model).outputs

    assert read(**{model.outputs[0].name: np.arange(10)})[0].ravel().tolist() == list(range(10))
    assert not caplog.text
    assert not read(expected=np.arange(10))
    assert "only its inputs are used" in caplog.text
    for values in (np.full(10, 0.1), np.full(10, "text")):
        with pytest.raises(tvmicro.Error, match="Give the int8 values"):
            read(output0=values)


def test_a_check_on_inputs_that_give_nan_says_where(caplog):
    net = Builder()
    with tvmicro.connect(tvmicro.build(net.build(net.apply(ops.Unary("log"), net.input((8,)))), "host")) as session:
        assert session.check().passed
    assert caplog.text.count("layer 0 (LOG, 'log0') gives NaN") == 1


def layer_norm(bias=0.0, gain=1.0):
    """As Keras 3 writes it: the variance is corrected by the square of a mean that is zero but for rounding.

    That mean is also an output, so that no fusing hides it.
    """
    net = Builder("norm")

    def binary(kind, x, y):
        return net.apply(ops.Binary(kind), x, constant("c", np.float32([y])) if isinstance(y, float) else y)

    def mean(x):
        return net.reshape(net.mean(x), (1, 1, 1, 3))

    x = net.input((1, 1, 50, 3))
    centred = binary("sub", x, mean(x))
    zero = binary("add", mean(centred), bias)
    variance = binary("sub", mean(binary("mul", centred, centred)), binary("mul", zero, zero))
    return net.build(binary("mul", centred, binary("mul", net.apply(ops.Unary("rsqrt"), variance), gain)), zero)


def checked(model, built_from, board):
    """Of firmware that claims to be `model`, and has the constants of its twin."""
    pairs = zip(*((t for node in graph.nodes for t in node.inputs) for graph in (model, built_from)), strict=True)
    planted = substitute(model, {ours: theirs for ours, theirs in pairs if ours.is_constant})
    program = replace(tvmicro.compile(planted, board=board), model=model)
    with tvmicro.connect(build_model(program, tvmicro.boards.find_board(board))) as session:
        return session.check()


def test_a_mean_of_nothing_but_rounding_passes():
    report = checked(layer_norm(), layer_norm(), "host")
    assert report.passed and all(error < 1e-5 for error in report.errors.values())


@pytest.mark.parametrize(("flaw", "operator"), [({"bias": 3e-5}, "ADD"), ({"gain": 1.0002}, "MUL")])
def test_small_errors_in_and_after_it_are_caught(flaw, operator):
    assert checked(layer_norm(), layer_norm(**flaw), "host").difference.layers[-1].operator == operator


def test_a_staircase_excuses_no_step():
    def floor_of(factor):
        net = Builder("floor")
        ones = net.apply(ops.Unary("sign"), net.input((1, 8)))
        scaled = net.apply(ops.Binary("mul"), ones, constant("factor", np.float32([factor])))
        return net.build(net.apply(ops.Unary("floor"), scaled))

    assert checked(floor_of(3), floor_of(2.99999), "host").difference.layers[-1].operator == "FLOOR"


def test_rounding_that_a_loop_or_a_state_carries_passes():
    body, net, rng = Builder(), Builder(), np.random.default_rng(0)
    loop = ops.Loop((body.build(body.apply(ops.Unary("neg"), body.input((4, 8)))),), 2)
    sums, past = net.dense(net.input((4, 300)), rng.normal(size=(8, 300))), net.input((4, 8))
    model = net.build(net.apply(loop, sums), net.apply(ops.Transpose((1, 0)), past))
    model = replace(model, inputs=model.inputs[:1], states=(State(past, sums, np.zeros((4, 8), np.float32)),))
    report = checked(model, model, "host")
    assert report.passed and max(filter(None, report.errors.values())) > 0


def test_an_inner_loop_that_starts_from_a_copy_passes():
    inner, outer, net = Builder(), Builder(), Builder()
    given, carried = inner.input((1, 8)), outer.input((1, 8))
    doubled = outer.apply(ops.Loop((inner.build(inner.add(given, given)),), 3), carried)
    model = net.build(net.apply(ops.Loop((outer.build(outer.add(doubled, carried)),), 2), net.input((1, 8))))
    assert checked(model, model, "host").passed


def test_keras_layer_normalization(models):
    model = tvmicro.load(models.with_name("wanted") / "keras_layernorm_f32.tflite")
    with tvmicro.connect(tvmicro.build(model, "qemu_m4")) as session:
        assert session.check().passed
