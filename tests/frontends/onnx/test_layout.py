"""What is left of transposes, biases and activations once a model is loaded."""

import numpy as np
import pytest

from tests.frontends.onnx.models import Net, check, kinds


def conv(net, x, depth, filters, rank=2, **attributes):
    return net.Conv(x, net.normal(filters, depth, *[3] * rank, scale=0.3), pads=[1] * 2 * rank, **attributes)


def batch_norm(net, x, channels):
    return net.BatchNormalization(x, *(net.normal(channels) for _ in range(3)), net.normal(channels) ** 2 + 0.1)


@pytest.mark.parametrize("rank", [1, 2])
def test_a_residual_network_keeps_one_transpose(rank, tmp_path):
    net = Net()
    x = net.Relu(batch_norm(net, conv(net, net.input(1, 3, *[6] * rank), 3, 4, rank), 4))
    y = net.Add(conv(net, x, 1, 4, rank, group=4), net.normal(4, *[1] * rank))
    x = net.Clip(net.Add(x, y), np.float32(0), np.float32(6))
    x = net.Flatten(net.Sigmoid(net.MaxPool(x, kernel_shape=[2] * rank, strides=[2] * rank)))
    graph = check(net, net.Relu(net.Gemm(x, net.normal(5, 4 * 3**rank), net.normal(5), transB=1, alpha=0.5)), tmp_path)
    assert kinds(graph) == ["transpose", "conv", "depthwise", "add", "max_pool", "sigmoid", "dense"]
    convolution = next(node for node in graph.nodes if node.op.name == "conv")
    assert [layer.operator for layer in convolution.layers] == ["Conv", "BatchNormalization", "Relu"]


def test_a_model_from_tensorflow_keeps_none(tmp_path):
    net = Net()
    x = conv(net, net.Transpose(net.input(1, 6, 5, 3), perm=[0, 3, 1, 2]), 3, 4)
    a, b = net.Split(net.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2]), axis=1, outputs=2)
    gate = net.Sigmoid(conv(net, net.GlobalAveragePool(a), 2, 2))
    x = net.Concat(net.Mul(b, gate), net.PRelu(a, net.normal(2, 1, 1)), axis=1)
    x = net.Softmax(net.Resize(x, None, np.float32([1, 1, 2, 2])), axis=1)
    assert "transpose" not in kinds(check(net, net.Transpose(x, perm=[0, 2, 3, 1]), tmp_path))


def test_a_channel_shuffle_is_one_transpose(tmp_path):
    net = Net()
    x = conv(net, net.input(1, 1, 6, 5), 1, 8)
    x = net.Reshape(net.Transpose(net.Reshape(x, [1, 2, 4, 6, 5]), perm=[0, 2, 1, 3, 4]), [1, 8, 6, 5])
    x = net.GlobalMaxPool(conv(net, net.Split(x, axis=1, outputs=2)[1], 4, 3))
    assert kinds(check(net, x, tmp_path)) == ["conv", "transpose", "slice", "conv", "max"]


def test_a_result_that_is_read_twice_is_not_fused(tmp_path):
    net = Net()
    x = net.MatMul(net.input(2, 3, 4), net.normal(4, 5))
    y = net.Add(x, net.normal(5))
    assert kinds(check(net, [x, net.Relu(y)], tmp_path)) == ["dense", "add"]


@pytest.mark.parametrize(
    ("follow", "expected"),
    [
        (lambda net, x: net.Relu(net.Div(net.Sub(x, net.normal(5)), net.normal(5))), ["dense"]),
        (lambda net, x: net.Sub(net.normal(5), x), ["dense", "sub"]),
        (lambda net, x: net.Add(x, net.normal(3, 1)), ["dense", "add"]),
        (lambda net, x: net.Add(x, net.normal(2, 1, 1, 5)), ["dense", "add"]),
        (lambda net, x: net.Mul(net.Relu(x), net.normal(5)), ["dense", "mul"]),
        (lambda net, x: net.Add(net.Reshape(x, [-1, 3]), net.normal(3)), ["dense", "add"]),
    ],
)
def test_only_what_is_the_same_for_every_row_is_folded(follow, expected, tmp_path):
    net = Net()
    assert kinds(check(net, follow(net, net.MatMul(net.input(2, 3, 4), net.normal(4, 5))), tmp_path)) == expected
