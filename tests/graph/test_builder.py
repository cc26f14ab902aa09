import numpy as np
import pytest
from scipy.signal import correlate

import tvmicro
from tvmicro import te
from tvmicro.errors import ModelError, UnsupportedError, UsageError
from tvmicro.graph import Builder, constant, custom, ops
from tvmicro.reference import Interpreter


def test_convolution_is_a_padded_correlation():
    random = np.random.default_rng(0)
    image, weights, bias = random.normal(size=(7, 6, 3)), random.normal(size=(4, 3, 3, 3)), random.normal(size=4)
    net = Builder()
    graph = net.build(net.conv(net.input((1, 7, 6, 3)), weights, bias, stride=2, padding=1, activation="relu"))

    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    expected = np.concatenate([correlate(padded, kernel, "valid")[::2, ::2] for kernel in weights], axis=2) + bias
    (result,) = Interpreter(graph).run(np.float32(image[None]))
    np.testing.assert_allclose(result[0], np.maximum(expected, 0), atol=1e-5)


def _inverted_residual(quantized):
    random, net = np.random.default_rng(1), Builder()

    def scale(value, zero_point=0):
        return {"scale": value, "zero_point": zero_point} if quantized else {}

    x = net.input((1, 8, 8, 4))
    x = net.quantize(x, 1 / 127) if quantized else x
    y = net.conv(x, random.normal(0, 0.5, (8, 1, 1, 4)), 0.5, activation="relu6", **scale(3 / 255, -128))
    y = net.depthwise(y, random.normal(0, 0.3, (1, 3, 3, 8)), activation="relu6", **scale(4 / 255, -128))
    x = net.add(x, net.conv(y, random.normal(0, 0.3, (4, 1, 1, 8)), **scale(3 / 127)), **scale(4 / 127))
    x = net.concat([net.max_pool(x, 3, stride=2, padding="same"), net.average_pool(net.relu(x), 2)])
    x = net.softmax(net.dense(net.mean(x), random.normal(0, 0.5, (5, 8)), random.normal(size=5), **scale(4 / 127)))
    return net.build(net.dequantize(x) if quantized else x)


def test_int8_network_follows_its_float_twin():
    sample = np.random.default_rng(2).uniform(-1, 1, (1, 8, 8, 4)).astype(np.float32)
    (real,), (rounded,) = (Interpreter(_inverted_residual(quantized)).run(sample) for quantized in (False, True))
    assert np.ptp(real) > 0.2
    np.testing.assert_allclose(rounded, real, atol=0.02)


def test_bias_of_a_channel_without_weights_survives_quantisation():
    net = Builder()
    graph = net.build(
        net.dense(net.input((1, 2), "int8", scale=0.01), [[0, 0], [1e-12, 0], [0, 0]], [1, -1, 0], scale=0.1)
    )
    assert Interpreter(graph).run(np.int8([[5, 5]]))[0].tolist() == [[10, -10, 0]]


def test_registered_operators_run_on_a_board(monkeypatch):
    def pairs(node, x):
        return te.compute(node.output.shape, lambda i: x[2 * i] + x[2 * i + 1])

    def scaled(node, x, gain):
        return te.compute(x.shape, lambda i: x[i] * gain[i] + node.op.attributes["plus"])

    monkeypatch.setattr(custom, "_registered", {})
    tvmicro.register_operator("Pairs", implementation=pairs, reference=lambda node, x: x[::2] + x[1::2])
    tvmicro.register_operator("Scaled", implementation=scaled, reference=lambda node, x, gain: x * gain + 0.5)
    net = Builder()
    x = net.apply(ops.Custom("Pairs"), net.input((4,)), shape=(2,))
    graph = net.build(net.apply(ops.Custom("Scaled", {"plus": 0.5}), x, constant("gain", np.float32([2, -1]))))
    sample = np.float32([1, 2, 3, 4])
    with tvmicro.connect(tvmicro.build(graph, "host")) as session:
        assert session.run(sample)[0].tolist() == Interpreter(graph).run(sample)[0].tolist() == [6.5, -6.5]


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda net, x: net.conv(x, np.ones((2, 3, 3, 5))), ModelError, r"\(1, 4, 4, 3\), \(2, 3, 3, 5\)"),
        (lambda net, x: net.conv(x, np.ones((2, 3))), ModelError, "need 4 axes"),
        (lambda net, x: net.conv(x, np.ones((2, 1, 1, 3)), [1, 2, 3]), ModelError, "the bias"),
        (lambda net, x: net.conv(x, np.ones((2, 1, 1, 3)), padding="full"), ModelError, "'full'"),
        (lambda net, x: net.conv(x, np.ones((2, 1, 1, 3)), strides=2), TypeError, "'strides'"),
        (lambda net, x: net.add(x, x, activation="tanh"), UsageError, "'tanh' cannot be fused"),
        (lambda net, x: net.add(x, x, scale=0.1), ModelError, "float32 and has a scale"),
        (lambda net, x: net.add(x, net.quantize(x, 0.1)), UnsupportedError, "float32, quantised int8"),
        (lambda net, x: net.apply(ops.Binary("add"), x), ModelError, "has 1 inputs"),
        (lambda net, x: net.apply(ops.Unary("swish"), x), UnsupportedError, "no operator 'swish'"),
        (lambda net, x: net.apply(ops.Custom("Mine"), x), UnsupportedError, "not registered"),
        (lambda net, x: net.add(x, np.ones(3)), ModelError, "tvmicro.graph.constant"),
        (lambda net, x: net.input((None, 3)), ModelError, "1 for the batch"),
        (lambda net, x: net.quantize(x, 0), ModelError, "not positive"),
        (lambda net, x: net.concat([]), ModelError, "at least one"),
        (lambda net, x: net.build(net.relu(Builder().input((1,)))), ModelError, "nothing has written"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    net = Builder()
    with pytest.raises(error, match=words):
        mistake(net, net.input((1, 4, 4, 3)))
