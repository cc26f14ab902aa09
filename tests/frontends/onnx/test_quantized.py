"""Models from onnxruntime's own quantiser, in each of its forms."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from tests.frontends.host import run_compiled
from tests.frontends.onnx.models import Net, assert_close, check, kinds, load, oracle
from tvmicro import reference


def network():
    net = Net()

    def conv(x, filters, depth, size, **attributes):
        weights = net.normal(filters, depth, size, size, scale=depth**-0.5 / size)
        return net.Conv(x, weights, net.normal(filters, scale=0.1), pads=[size // 2] * 4, **attributes)

    x = net.Relu(conv(net.input(1, 3, 12, 12), 8, 3, 3))
    x = net.Add(x, conv(net.Relu(conv(x, 8, 1, 3, group=8)), 8, 8, 1))
    x = net.Mul(x, net.Sigmoid(conv(net.GlobalAveragePool(x), 8, 8, 1)))
    pooled = [pool(x, kernel_shape=[2, 2], strides=[2, 2]) for pool in (net.MaxPool, net.AveragePool)]
    x = net.Flatten(net.LeakyRelu(conv(net.Concat(*pooled, axis=1), 4, 16, 3, strides=[2, 2]), alpha=0.1))
    x = net.Gemm(x, net.normal(12, 36, scale=0.2), net.normal(12), transB=1)
    x = net.Add(net.MatMul(x, net.normal(12, 6, scale=0.3)), net.normal(6))
    return net, onnx.shape_inference.infer_shapes(net.model(x))


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"),
    [("QInt8", "QInt8", False), ("QInt8", "QInt8", True), ("QUInt8", "QInt8", True), ("QUInt8", "QUInt8", False)],
)
def test_every_layer_runs_in_int8(form, activations, weights, per_channel, tmp_path):
    net, model = network()
    feeds = [{"x0": net.normal(1, 3, 12, 12)} for _ in range(8)]
    types = {"activation_type": QuantType[activations], "weight_type": QuantType[weights]}
    types["reduce_range"] = activations != weights  # with AVX2, onnxruntime's uint8 × int8 saturates at 16 bits
    quantization.quantize_static(model, tmp_path / "q.onnx", Samples(feeds), form, per_channel=per_channel, **types)
    model = onnx.load(tmp_path / "q.onnx")
    graph = load(model, tmp_path)
    in_float = [node.op.name for node in graph.nodes if node.output.dtype != np.int8 and node.op.name != "reshape"]
    assert in_float == ["convert"]
    assert kinds(graph).count("transpose") == 1
    if weights == "QInt8":
        assert {node.inputs[1].zero_point for node in graph.nodes if node.op.name in ("conv", "dense")} == {0}
    step = next(node for node in reversed(graph.nodes) if node.op.name == "convert").inputs[0].scale
    session = oracle(model)
    for feed in feeds:  # fourteen layers each round ties in their own way
        assert_close(reference.Interpreter(graph).run(feed["x0"]), session.run(None, feed), atol=4 * step)


def test_symmetric_16_bit_activations_run_in_int16(tmp_path):
    net, model = network()
    feeds = [{"x0": net.normal(1, 3, 12, 12)} for _ in range(4)]
    settings = {"activation_type": QuantType.QInt16, "extra_options": {"ActivationSymmetric": True}}
    quantization.quantize_static(model, tmp_path / "q.onnx", Samples(feeds), per_channel=True, **settings)
    graph = load(model := onnx.load(tmp_path / "q.onnx"), tmp_path)
    weighted = [node for node in graph.nodes if node.op.name in ("conv", "depthwise", "dense", "add")]
    assert len(weighted) == 9 and {node.output.dtype.name for node in weighted} == {"int16"}
    step = next(node for node in reversed(graph.nodes) if node.op.name == "convert").inputs[0].scale
    for feed in feeds:
        assert_close(reference.Interpreter(graph).run(feed["x0"]), oracle(model).run(None, feed), atol=4 * step)


def test_dynamic_quantization_runs_in_float(tmp_path):
    net = Net()
    x = net.Relu(net.Conv(net.input(1, 2, 5, 5), net.normal(4, 2, 3, 3), net.normal(4), pads=[1] * 4))
    model = onnx.shape_inference.infer_shapes(net.model(net.MatMul(net.Flatten(x), net.normal(100, 6))))
    quantization.quantize_dynamic(model, tmp_path / "q.onnx", weight_type=QuantType.QUInt8)
    model = onnx.load(tmp_path / "q.onnx")
    assert {"ConvInteger", "MatMulInteger"} <= {node.op_type for node in model.graph.node}
    assert_close(reference.Interpreter(load(model, tmp_path)).run(net.feeds["x0"]), oracle(model).run(None, net.feeds))


def requantized(net, x, scale, zero_point):
    return net.DequantizeLinear(net.QuantizeLinear(x, np.float32(scale), zero_point), np.float32(scale), zero_point)


def test_the_last_conversion_is_not_blamed_on_the_layer_whose_transpose_it_passes(tmp_path):
    net, zero = Net(), np.int8(0)
    weights = net.DequantizeLinear(np.ones((2, 2, 1, 1), np.int8), np.float32(0.1), zero)
    x = requantized(net, net.Conv(requantized(net, net.input(1, 2, 3, 3), 0.1, zero), weights), 0.1, zero)
    last = load(net.model(x), tmp_path).nodes[-1]
    assert (last.op.name, last.layers[0].operator) == ("convert", "DequantizeLinear")


LAYERS = {
    "average_pool": lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "depthwise": lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
    "clamp": lambda net, x: net.Clip(x, np.float32(-0.5), np.float32(1)),
    "add": lambda net, x: net.HardSigmoid(x),
    "conv": lambda net, x: net.Conv(x, requantized(net, net.normal(3, 2, 1, 1, scale=0.5), 0.01, np.int8(0))),
    "gather": lambda net, x: net.Resize(x, None, np.float32([1, 1, 2, 2])),
    "hard_swish": lambda net, x: net.HardSwish(x),
    "mean": lambda net, x: net.AveragePool(x, kernel_shape=[6, 6]),
    "mul": lambda net, x: net.Mul(x, np.float32(-0.7)),
    "pad": lambda net, x: net.Pad(x, [0, 0, 1, 2, 0, 0, 3, 0]),
    "resize": lambda net, x: net.Resize(x, None, np.float32([1, 1, 2, 2]), mode="linear"),
    "sigmoid": lambda net, x: net.Sigmoid(x),
    "sub": lambda net, x: net.Sub(requantized(net, net.normal(2, 1, 1), 0.02, np.uint8(90)), x),
    "tanh": lambda net, x: net.Tanh(x),
    "transposed_conv": lambda net, x: net.ConvTranspose(
        x, requantized(net, net.normal(2, 3, 2, 2, scale=0.5), 0.01, np.uint8(100)), strides=[2, 2]
    ),
}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("kind", LAYERS)
def test_one_layer_is_within_one_step(kind, dtype, tmp_path):
    net = Net()
    least = np.iinfo(dtype).min
    x = net.input(value=(net.random.integers(0, 256, (1, 2, 6, 6)) + least).astype(dtype))
    y = LAYERS[kind](net, net.DequantizeLinear(x, np.float32(0.02), dtype(least + 110)))
    graph = check(net, net.QuantizeLinear(y, np.float32(0.023), dtype(least + 140)), tmp_path, atol=1)
    assert all(node.output.dtype.kind in "iu" for node in graph.nodes)
    assert kind in kinds(graph)
    assert (graph.inputs[0].scale, graph.inputs[0].zero_point) == (np.float32(0.02), least + 110)
    assert (graph.outputs[0].scale, graph.outputs[0].zero_point) == (np.float32(0.023), least + 140)


def test_a_layer_without_an_integer_form_stays_in_float(tmp_path):
    net = Net()
    x = net.MatMul(requantized(net, net.input(4, 8), 0.03, np.int8(3)), net.normal(8, 5))
    graph = check(net, requantized(net, x, 0.05, np.int8(0)), tmp_path)
    assert kinds(graph) == ["convert", "convert", "dense", "convert", "convert"]


def test_a_relu_on_the_same_scale_is_fused(tmp_path):
    net = Net()
    x = LAYERS["conv"](net, requantized(net, net.input(1, 2, 1, 1), 0.03, np.uint8(128)))
    x = requantized(net, net.Relu(requantized(net, x, 0.02, np.uint8(99))), 0.02, np.uint8(99))
    assert kinds(check(net, x, tmp_path, atol=0.02)) == ["convert", "conv", "convert"]


def test_a_batch_normalization_inside_a_quantized_layer_is_folded(tmp_path):
    net = Net()
    x = LAYERS["conv"](net, requantized(net, net.input(1, 2, 1, 1), 0.03, np.int8(0)))
    x = net.BatchNormalization(x, np.float32([-0.7, 0, 1.3]), net.normal(3), net.normal(3), np.float32([1, 2, 3]))
    graph = check(net, requantized(net, x, 0.02, np.int8(0)), tmp_path, atol=0.02)
    assert kinds(graph) == ["convert", "conv", "convert"]


def test_16_bit_activations_off_centre_stay_in_float(tmp_path):
    net = Net(21)
    x = net.Tanh(requantized(net, net.input(4, 8), 0.001, np.int16(3)))
    check(net, requantized(net, x, 0.001, np.int16(0)), tmp_path)


def test_stored_values_are_read_with_the_reader_s_scale(tmp_path):
    net = Net()
    x = net.input(1, 2, 4, 4)
    stored = [net.QuantizeLinear(x, np.float32(scale), np.uint8(100)) for scale in (0.03, 0.05)]
    joined = net.MaxPool(net.Concat(*stored, axis=1), kernel_shape=[2, 2])
    padded = net.Pad(stored[0], [0, 0, 1, 1, 0, 0, 1, 1], np.uint8(7))
    outputs = [net.DequantizeLinear(y, np.float32(0.5), np.uint8(9)) for y in (joined, padded)]
    check(net, [*outputs, net.Cast(stored[1], to=onnx.TensorProto.FLOAT), net.Less(*stored)], tmp_path)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_ties_go_to_even_at_run_time(dtype, tmp_path):
    net, zero_point = Net(opset=21), dtype(3)
    real = net.input(value=np.float32([*np.arange(-20, 20) / 2, 1e9, -1e9]))
    stored = net.input(value=np.arange(100).astype(dtype))
    doubled = net.DequantizeLinear(stored, np.float32(0.5), zero_point)
    outputs = [net.QuantizeLinear(x, np.float32(1), zero_point) for x in (real, doubled)]
    graph, inputs = check(net, outputs, tmp_path), list(net.feeds.values())
    assert_close(run_compiled([(graph, [inputs])])[0][0], reference.Interpreter(graph).run(*inputs))
