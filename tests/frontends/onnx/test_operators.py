"""Seeded random attributes and shapes, against onnxruntime."""

import numpy as np
import onnx
import pytest

from tests.frontends.onnx.models import Net, check
from tvmicro.graph import custom

seeds = pytest.mark.parametrize("seed", range(24))


def pick(net, *options):
    return options[net.random.integers(len(options))]


def integers(net, low, high, count):
    return net.random.integers(low, high + 1, count).tolist()


def window(net, rank, dilated=True):
    size = integers(net, 1, 3, rank)
    attributes = {"kernel_shape": size, "strides": integers(net, 1, 3, rank)}
    if net.random.random() < 0.3:
        attributes["strides"] = np.minimum(attributes["strides"], size).tolist()
        return attributes | {"auto_pad": pick(net, "SAME_UPPER", "SAME_LOWER", "VALID")}
    dilations = {"dilations": integers(net, 1, 2, rank)} if dilated else {}
    return attributes | dilations | {"pads": net.random.integers(0, size * 2).tolist()}


@seeds
def test_conv(seed, tmp_path):
    net = Net(pick(Net(seed=seed), 8, 11, 22), seed)
    rank, groups, depth, filters = pick(net, 1, 2), *integers(net, 1, 3, 3)
    attributes = window(net, rank)
    x = net.input(pick(net, 1, 2), groups * depth, *integers(net, 5, 9, rank))
    weights = net.normal(groups * filters, depth, *attributes["kernel_shape"])
    check(
        net, net.Conv(x, weights, pick(net, None, net.normal(groups * filters)), group=groups, **attributes), tmp_path
    )


@seeds
def test_conv_transpose(seed, tmp_path):
    net = Net(seed=seed)
    rank, groups, depth, filters = pick(net, 1, 2), *integers(net, 1, 3, 3)
    attributes = window(net, rank)
    if "pads" in attributes:
        attributes["output_padding"] = net.random.integers(0, attributes["strides"]).tolist()
    x = net.input(pick(net, 1, 2), groups * depth, *integers(net, 4, 6, rank))
    weights = net.normal(groups * depth, filters, *attributes["kernel_shape"])
    check(net, net.ConvTranspose(x, weights, net.normal(groups * filters), group=groups, **attributes), tmp_path)


@seeds
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_pool(operator, seed, tmp_path):
    net = Net(22, seed)
    rank = pick(net, 1, 2)
    attributes = window(net, rank)
    if "pads" in attributes:
        attributes["ceil_mode"] = pick(net, 0, 1)
    if operator == "AveragePool":
        attributes["count_include_pad"] = pick(net, 0, 1)
    check(net, getattr(net, operator)(net.input(2, 3, *integers(net, 5, 9, rank)), **attributes), tmp_path)


@seeds
@pytest.mark.parametrize(("operator", "gates", "states"), [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
def test_recurrent(operator, gates, states, seed, tmp_path):
    net = Net(pick(Net(seed=seed), 8, 14), seed)
    time, batch, depth, units = integers(net, 1, 4, 4)
    direction = pick(net, "forward", "reverse", "bidirectional")
    count = 1 + (direction == "bidirectional")
    x = net.input(time, batch, depth)
    weights = [net.normal(count, gates * units, width) for width in (depth, units)]
    biases = pick(net, None, net.normal(count, 2 * gates * units))
    initial = [net.input(count, batch, units) if seed % 3 else None for _ in range(states)]
    extra = {"linear_before_reset": pick(net, 0, 1)} if operator == "GRU" else {}
    outputs = getattr(net, operator)(
        x, *weights, biases, None, *initial, outputs=1 + states, direction=direction, hidden_size=units, **extra
    )
    check(net, outputs, tmp_path)


@seeds
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize(mode, seed, tmp_path):
    net = Net(pick(Net(seed=seed), 13, 19), seed)
    lengths = integers(net, 2, 8, pick(net, 1, 2))
    scales = np.float32([1, 1, *(pick(net, 0.5, 1, 1.5, 2, 3) for _ in lengths)])
    target = pick(net, [scales], [None, np.int64([1, 3, *(scales[2:] * lengths)])])
    output = net.Resize(
        net.input(1, 3, *lengths),
        None,
        *target,
        mode=mode,
        nearest_mode=pick(net, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        coordinate_transformation_mode=pick(net, "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
    )
    check(net, output, tmp_path)


@seeds
def test_slice_and_pad(seed, tmp_path):
    net = Net(19, seed)
    x = net.Pad(
        net.input(5, 6), np.int64(integers(net, 0, 3, 4)), mode=pick(net, "constant", "reflect", "edge", "wrap")
    )
    start, end, step = pick(net, (1, 99, 2), (-1, -99, -1), (-99, -99, -1), (99, 0, -3), (-99, -1, 1), (2, 3, 7))
    check(net, net.Slice(x, [start], [end], [pick(net, 0, -1)], [step]), tmp_path)


@seeds
def test_scatter(seed, tmp_path):
    net = Net(seed=seed)
    shape, depth = (3, 4, 5), pick(net, 1, 2, 3)
    indices = np.moveaxis(np.indices(shape[:depth]), 0, -1)
    indices = indices[tuple(pick(net, np.s_[:], np.s_[1:], np.s_[1:2], np.s_[::2], np.s_[::-1]) for _ in range(depth))]
    updates = net.input(*indices.shape[:-1], *shape[depth:])
    check(net, net.ScatterND(net.input(*shape), indices, updates), tmp_path)


OLD_FORMS = {
    "clip": (9, lambda net, x: net.Clip(x, min=-0.5, max=0.25)),
    "dropout": (9, lambda net, x: net.Dropout(x, ratio=0.3)),
    "pad": (9, lambda net, x: net.Pad(x, pads=[0, 0, 1, -1, 0, 0, 2, 1], value=1.5)),
    "reduce": (11, lambda net, x: net.ReduceSum(x, axes=[1, -1], keepdims=0)),
    "resize": (10, lambda net, x: net.Resize(x, np.float32([1, 1, 2, 1.5]), mode="linear")),
    "slice": (9, lambda net, x: net.Slice(x, starts=[1, -3], ends=[3, 99], axes=[1, 3])),
    "softmax": (11, lambda net, x: net.Softmax(x)),
    "split": (11, lambda net, x: net.Split(x, axis=3, split=[1, 4], outputs=2)),
    "squeeze": (11, lambda net, x: net.Unsqueeze(net.Squeeze(x, axes=[0]), axes=[-1, 1])),
    "upsample": (8, lambda net, x: net.Upsample(x, scales=[1.0, 1.0, 2.0, 3.0])),
}


@pytest.mark.parametrize("name", OLD_FORMS)
def test_forms_of_old_opsets(name, tmp_path):
    opset, build = OLD_FORMS[name]
    net = Net(opset)
    check(net, build(net, net.input(1, 3, 4, 5)), tmp_path)


@pytest.mark.parametrize(
    ("a", "b"), [((4,), (4, 3)), ((2, 3, 4), (4,)), ((2, 3, 4), (4, 5)), ((3, 4), (2, 4, 5)), ((2, 1, 3, 4), (5, 4, 2))]
)
@pytest.mark.parametrize("constant", [None, 0, 1])
def test_matmul(a, b, constant, tmp_path):
    net = Net()
    operands = [net.normal(*shape) if side == constant else net.input(*shape) for side, shape in enumerate((a, b))]
    check(net, net.MatMul(*operands), tmp_path)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int16", "int32", "int64"])
def test_cast(dtype, tmp_path):
    net = Net()
    x = net.input(value=np.float32([-100.9, -0.5, 0, 0.5, 1.5, 127]))
    narrow = net.Cast(x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    check(net, [narrow, net.CastLike(narrow, x), net.Cast(narrow, to=onnx.TensorProto.UINT8)], tmp_path)


def test_shape_arithmetic_is_folded(tmp_path):
    net = Net()
    x = net.input(2, 6, 4)
    half = net.Div(net.Gather(net.Shape(x), 1), 2)
    shape = net.Concat(net.Unsqueeze(half, [0]), np.int64([]), net.Neg(net.ConstantOfShape([1], value=one())), axis=0)
    graph = check(net, net.Reshape(x, net.Where(net.Equal(shape, 0), 1, shape)), tmp_path)
    assert [node.op.name for node in graph.nodes] == ["reshape"]


def one():
    return onnx.numpy_helper.from_array(np.int64([1]))


@pytest.mark.parametrize("length", [1, 2])
def test_if_on_a_shape_takes_one_branch(length, tmp_path):
    net = Net()
    x = net.input(length, 3)
    hidden = net.Neg(x)

    def branch(operator):
        result = onnx.helper.make_tensor_value_info("result", onnx.TensorProto.FLOAT, None)
        return onnx.helper.make_graph([onnx.helper.make_node(operator, [hidden], ["result"])], operator, [], [result])

    is_single = net.Equal(net.Gather(net.Shape(x), 0), 1)
    check(net, net.If(is_single, then_branch=branch("Tanh"), else_branch=branch("Exp")), tmp_path)


def test_a_registered_operator_fills_a_gap(tmp_path, monkeypatch):
    def top(node, x, count):
        places = np.argsort(-x, node.op.attributes["axis"])[: count.item()]
        return np.take_along_axis(x, places, 0), places

    monkeypatch.setitem(custom._registered, "TopK", custom.CustomOperator("TopK", None, top))
    net = Net()
    values, places = net.TopK(net.Transpose(net.input(3, 4)), [2], axis=0, outputs=2)
    check(net, [net.Relu(values), places], tmp_path)


def test_outputs_that_are_inputs_constants_or_one_tensor(tmp_path):
    net = Net()
    x = net.input(2, 3)
    y = net.Relu(x)
    outputs = [net.Identity(x), y, net.Identity(y), net.Shape(x)]
    assert [tensor.name for tensor in check(net, outputs, tmp_path).outputs] == outputs
