"""Refusals, damaged files, external data and open shapes."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.frontends.onnx.models import Net, assert_close, load, oracle
from tests.frontends.refusals import assert_refused_cheaply
from tvmicro import frontends, reference
from tvmicro.errors import ModelError, UnsupportedError, UsageError
from tvmicro.graph import limits


def dense_model():
    net = Net()
    return net, net.model(net.MatMul(net.input(1, 40), net.normal(40, 30)))


def test_every_problem_is_listed_with_its_layer(tmp_path):
    net = Net(19)
    x = net.input(1, 2, 4, 4)
    net.Det(x)  # nothing reads it
    x = net.Resize(net.Atan(x), None, np.float32([1, 1, 2, 2]), mode="cubic")
    x, indices = net.MaxPool(x, kernel_shape=[2, 2], outputs=2)
    stored = net.NonZero(x)
    x = net.Relu(net.Mine(stored, domain="org.example"), strength=3)
    with pytest.raises(UnsupportedError) as raised:
        load(net.model(x, indices), tmp_path)
    expected = [
        ("layer 1 (Atan, 'atan1_0')", "docs/operators.md"),
        ("layer 2 (Resize", "mode = 'cubic' is not implemented. Use 'nearest' or 'linear'."),
        ("layer 3 (MaxPool", "its output 'maxpool3_1' is not implemented"),
        ("layer 4 (NonZero", "in your firmware"),
        ("layer 5 (org.example.Mine", "--operators"),
        ("layer 6 (Relu", "the attribute 'strength' is not implemented"),
    ]
    for problem, (layer, advice) in zip(raised.value.problems, expected, strict=True):
        assert problem.startswith(layer)
        assert advice in problem


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net, x: net.Reshape(x, net.input(value=np.int64([4, 3]))), "its shape must be constant"),
        (lambda net, x: net.Conv(x, net.input(1, 3, 2)), "computed at run time"),
        (lambda net, x: net.Cast(x, to=TensorProto.FLOAT16), "the type float16"),
        (lambda net, x: net.QuantizeLinear(x, np.float32([1, 2, 3]), np.int8([0, 0, 0])), "per tensor"),
        (lambda net, x: net.GRU(x, net.normal(1, 3, 4), net.normal(1, 3, 1), clip=1.0), "'clip'"),
        (lambda net, x: net.GRU(x, net.normal(1, 3, 4), net.normal(1, 3, 1), activations=["Relu"] * 2), "activations"),
        (lambda net, x: net.GRU(x, net.normal(1, 3, 4), net.normal(1, 3, 1), None, np.int32([0, 1, 1])), "shorter"),
    ],
)
def test_what_is_not_implemented_is_refused(build, message, tmp_path):
    net = Net()
    with pytest.raises(UnsupportedError, match=message):
        load(net.model(build(net, net.input(1, 3, 4))), tmp_path)


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.Relu("unwritten"),
        lambda net, x: net.Add(x, net.normal(5)),
        lambda net, x: net.Add(x),
        lambda net, x: net.Identity(None),
        lambda net, x: net.Dropout(None),
        lambda net, x: net.Sum(None),
        lambda net, x: net.Conv(x, net.normal(1, 3, 2), strides=[0]),
        lambda net, x: net.Conv(x, net.normal(1, 3, 2), strides=[1.5]),
        lambda net, x: net.Conv(x, net.normal(1, 3, 2), group=0),
        lambda net, x: net.Gather(x, 3, axis=1),
        lambda net, x: net.Transpose(x, perm=[0, 1, 1]),
        lambda net, x: net.DequantizeLinear(net.Cast(x, to=TensorProto.INT8), np.float32(0)),
    ],
)
def test_an_inconsistent_layer_is_named(build, tmp_path):
    net = Net()
    with pytest.raises(ModelError, match=r"model\.onnx: layer \d"):
        load(net.model(build(net, net.input(1, 3, 4))), tmp_path)


def test_a_sequence_is_refused(tmp_path):
    net = Net()
    net.inputs.append(helper.make_tensor_sequence_value_info("many", TensorProto.FLOAT, None))
    with pytest.raises(UnsupportedError, match="input 'many': it is not a tensor"):
        load(net.model(net.Identity("many")), tmp_path)


def test_a_file_cut_anywhere_says_so(tmp_path):
    _, model = dense_model()
    del model.opset_import[1:]
    content = model.SerializeToString()
    for length in [*range(1, 80), *range(80, len(content), 97), *range(len(content) - 80, len(content))]:
        (tmp_path / "cut.onnx").write_bytes(content[:length])
        with pytest.raises(ModelError, match="cut short"):
            frontends.load(tmp_path / "cut.onnx")


HUGE = 1 << 36


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.Relu(net.input(1, declared=[HUGE])),
        lambda net, x: net.Constant(value=TensorProto(data_type=TensorProto.FLOAT, dims=[HUGE])),
        lambda net, x: net.ConstantOfShape([HUGE]),
        lambda net, x: net.Range(0, HUGE, 1),
        lambda net, x: net.Expand(x, [HUGE, 1, 1]),
        lambda net, x: net.Expand(x, [1] * 40),
        lambda net, x: net.Tile(x, [1, 1, HUGE]),
        lambda net, x: net.Pad(x, [0, 0, 0, 0, 0, HUGE]),
        lambda net, x: net.Pad(x, [0, 0, 0, 0, 0, HUGE], mode="wrap"),
        lambda net, x: net.Resize(x, None, None, [1, 3, HUGE]),
        lambda net, x: net.ConvTranspose(x, net.normal(3, 1, 1), strides=[HUGE]),
        lambda net, x: net.Loop(
            HUGE, None, x, body=onnx.parser.parse_graph("g (i, c, a) => (c, b) {b = Concat<axis=0>(a, a)}")
        ),
        lambda net, x: net.RNN(net.input(1, declared=[1 << 20, 1, 1]), net.normal(1, 1, 1), net.normal(1, 1, 1)),
    ],
)
def test_a_tiny_file_cannot_ask_for_much(build, tmp_path):
    net = Net(19)
    with pytest.raises(ModelError, match="past the limit"):
        load(net.model(build(net, net.input(1, 3, 4))), tmp_path)


def filled(net, value, *shape):
    return net.ConstantOfShape(list(shape), value=onnx.numpy_helper.from_array(np.array([value])))


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.DequantizeLinear(filled(net, np.int8(1), 1 << 26), np.float32(1)),
        lambda net, x: net.Pow(np.float32(2), filled(net, np.int8(1), 1 << 26)),
        lambda net, x: net.GatherElements(x, filled(net, np.int8(0), 1, 1, 1 << 26)),
        lambda net, x: net.GatherND(x, filled(net, np.int8(0), 1 << 26, 1)),
        lambda net, x: net.Unsqueeze(x, filled(net, np.int8(0), 1 << 26)),
        lambda net, x: net.Resize(x, None, filled(net, np.float32(1), 1 << 24)),
    ],
)
def test_a_constant_within_the_limit_does_not_grow_past_it(build, tmp_path):
    net = Net(19)
    (path := tmp_path / "greedy.onnx").write_bytes(net.model(build(net, net.input(1, 3, 4))).SerializeToString())
    assert_refused_cheaply(path)


def test_too_many_nodes_are_refused_before_they_are_parsed(tmp_path, monkeypatch):
    """The last of them is damaged, which parsing would find."""
    monkeypatch.setattr(limits, "ENTRIES", 100)
    _, model = dense_model()
    model.graph.node.extend([onnx.NodeProto()] * limits.ENTRIES)
    model.graph.node.add(op_type="Last")
    (tmp_path / "long.onnx").write_bytes(model.SerializeToString().replace(b"\x04Last", b"\x7fLast"))
    with pytest.raises(ModelError, match="declarations is past the limit"):
        frontends.load(tmp_path / "long.onnx")


def with_functions(*bodies):
    """A model that calls the first of the functions F0, F1, ..."""
    net = Net()
    model = net.model(net.F0(net.input(2, 3), domain="local", slope=0.3))
    opsets = [helper.make_opsetid("", net.opset), helper.make_opsetid("local", 1)]
    model.opset_import.append(opsets[1])
    for index, body in enumerate(bodies):
        model.functions.append(helper.make_function("local", f"F{index}", ["a", "b"], ["y"], body, opsets, ["slope"]))
    return net, model


def test_functions_are_inlined(tmp_path):
    leaky = helper.make_node("LeakyRelu", ["clipped"], ["y"])
    leaky.attribute.append(onnx.AttributeProto(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT))
    net, model = with_functions([helper.make_node("Clip", ["a", "b"], ["clipped"]), leaky])
    assert_close(reference.Interpreter(load(model, tmp_path)).run(net.feeds["x0"]), oracle(model).run(None, net.feeds))


def test_a_function_that_calls_itself_is_stopped(tmp_path):
    _, model = with_functions([helper.make_node("F0", ["a"], ["y"], domain="local")])
    with pytest.raises(ModelError, match="past the limit"):
        load(model, tmp_path)


@pytest.fixture
def external(tmp_path):
    net, model = dense_model()
    expected = oracle(model).run(None, net.feeds)
    path = tmp_path / "modèle" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path, net.feeds["x0"], expected


def test_external_data_is_read(external):
    path, x, expected = external
    assert_close(reference.Interpreter(frontends.load(path)).run(x), expected)


def test_external_data_that_is_missing_or_short(external):
    path, *_ = external
    weights = path.with_name("weights.bin")
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(ModelError, match=r"'weights\.bin', which ends too soon"):
        frontends.load(path)
    weights.unlink()
    with pytest.raises(ModelError, match=r"'weights\.bin', which is missing"):
        frontends.load(path)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder(way, external, tmp_path):
    path, *_ = external
    outside = path.with_name("weights.bin").rename(tmp_path / "weights.bin")
    path.with_name("link").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    location = next(entry for entry in model.graph.initializer[0].external_data if entry.key == "location")
    location.value = {"relative": "../weights.bin", "absolute": str(outside), "link": "link"}[way]
    with pytest.raises(ModelError, match="outside the model's folder"):
        load(model, path.parent)


def open_model():
    net = Net()
    inputs = [net.input(1, declared=shape) for shape in (["batch", "time", 3], [1, "batch"], [None, 2])]
    return net.model(*map(net.Relu, inputs))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"x0": (1, 7, 3)}, [(1, 7, 3), (1, 1), (1, 2)]),
        ({"x0": (4, 7, 3), "x2": (5, 2)}, [(4, 7, 3), (1, 4), (5, 2)]),
    ],
)
def test_open_dimensions_are_fixed(given, expected, tmp_path):
    assert [tensor.shape for tensor in load(open_model(), tmp_path, given).inputs] == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "leaves dimension 'time' open. Fix it with --input-shape x0=1,N,3"),
        ({"x0": (1, 7, 4)}, r"\(batch, time, 3\), which cannot become \(1, 7, 4\)"),
        ({"x": (1, 7, 3)}, "no input named 'x'. The model's inputs are 'x0', 'x1', 'x2'"),
        ({"": (1, 7, 3)}, "needs the name of its input"),
    ],
)
def test_a_dimension_left_open_or_set_wrongly(given, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        load(open_model(), tmp_path, given)


def test_an_odd_name_stays_on_one_line_and_one_word_for_the_shell(tmp_path):
    net = Net()
    net.inputs.append(helper.make_tensor_value_info("a b\n$(c)", TensorProto.FLOAT, [1, "ti\nme"]))
    model = net.model(net.Relu("a b\n$(c)"))
    with pytest.raises(UsageError) as raised:
        load(model, tmp_path)
    assert "\n" not in str(raised.value)
    assert r"--input-shape 'a b\n$(c)=1,N'," in str(raised.value)
    assert load(model, tmp_path, {"": (1, 5)}).inputs[0].shape == (1, 5)
