"""Whole TFLite models: what converters leave behind, and refusals."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tests.frontends import tflite_layer_cases as layers
from tests.frontends.tflite_cases import Draft, assert_runs_agree
from tests.frontends.tflite_writer import Writer, run_litert, run_tflm
from tvmicro import frontends
from tvmicro.errors import ModelError, UnsupportedError, UsageError
from tvmicro.graph import custom, ops
from tvmicro.reference import Interpreter


@pytest.fixture
def load(tmp_path):
    def from_bytes(content, input_shapes=None):
        (path := tmp_path / "model.tflite").write_bytes(content)
        return frontends.load(path, input_shapes)

    return from_bytes


def computing(graph):
    return [node for node in graph.nodes if not isinstance(node.op, ops.Reshape)]


@pytest.mark.parametrize("seed", range(12))
def test_a_dilated_convolution_is_one_node(seed, load):
    m = Draft("BATCH_TO_SPACE_ND", "int8", seed)
    (node,) = computing(load(m.finish(layers.dilated(m))))
    assert isinstance(node.op, ops.Conv | ops.Depthwise)
    assert max(node.op.window.dilation) > 1
    assert node.layers[-1].operator == "BATCH_TO_SPACE_ND"


def keras_conv1d():
    """Conv1D and Flatten with a dynamic batch, as the converter leaves them."""
    m, random = Writer(), np.random.default_rng(0)

    def dynamic(*shape):
        return {"shape": shape, "shapeSignature": [-1, *shape[1:]]}

    x = m.input(**dynamic(1, 10, 3), name="signal")
    x = m.op("EXPAND_DIMS", [x, m.constant(-3)], m.tensor(**dynamic(1, 1, 10, 3)))
    inputs = [x, *(m.constant(random.normal(size=shape).astype(np.float32)) for shape in ((4, 1, 3, 3), 4))]
    x = m.op("CONV_2D", inputs, m.tensor(**dynamic(1, 1, 8, 4)), "Conv2D", padding=1, strideH=1, strideW=1)
    shape = m.op("SHAPE", [x], m.tensor([4], "int32"), "Shape", outType=2)
    bounds = [m.constant([value]) for value in (0, 1, 1)]
    batch = m.op("STRIDED_SLICE", [shape, *bounds], m.tensor([], "int32"), "StridedSlice", shrinkAxisMask=1)
    flat = m.op("PACK", [batch, m.constant(32)], m.tensor([2], "int32"), "Pack", valuesCount=2)
    return m.finish(m.op("RESHAPE", [x, flat], m.tensor(**dynamic(1, 32))))


@pytest.mark.parametrize(("name", "batch"), [(None, None), ("signal", 3), ("", 2)])
def test_shape_arithmetic_folds_for_any_batch(name, batch, load):
    graph = load(keras_conv1d(), batch and {name: (batch, 10, 3)})
    assert [type(node.op) for node in computing(graph)] == [ops.Conv]
    sample = np.random.default_rng(1).normal(size=(batch or 1, 10, 3)).astype(np.float32)
    assert_runs_agree([Interpreter(graph).run(sample)], run_litert(keras_conv1d(), [[sample]]))


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"sound": (1, 10, 3)}, "no input named 'sound'. The model's inputs are 'signal'"),
        ({"signal": (10, 3)}, r"\(10, 3\) cannot replace the shape \(1, 10, 3\)"),
        ({"signal": (0, 10, 3)}, "cannot replace"),
        ({"signal": (1, 11, 3)}, r"layer 5 \(RESHAPE.*\(1, 1, 9, 4\) to \(1, 32\)"),
    ],
)
def test_input_shapes_that_do_not_suit(shapes, words, load):
    with pytest.raises(UsageError, match=words):
        load(keras_conv1d(), shapes)


def test_a_range_of_floats_is_counted_in_float32(load):
    """In float64, 1 / float32(0.01) is just above 100."""
    m = Writer()
    content = m.finish(m.op("RANGE", [m.constant(np.float32(bound)) for bound in (0, 1, 0.01)], m.tensor([100])))
    assert_runs_agree([Interpreter(load(content)).run()], run_litert(content, [[]]))


@pytest.mark.filterwarnings("error")
def test_a_signalling_nan_among_the_constants_loads_quietly(load):
    m, bias = Writer(), np.uint32([0x7FA00000, 0]).view(np.float32)
    inputs = [m.input([1, 2]), m.constant(np.eye(2, dtype=np.float32)), m.constant(bias)]
    graph = load(m.finish(m.op("FULLY_CONNECTED", inputs, m.tensor([1, 2]), "FullyConnected")))
    np.testing.assert_array_equal(Interpreter(graph).run(np.float32([[1, 2]]))[0], [[np.nan, 2]])


def test_legacy_uint8_keeps_its_type_at_the_edges_only(load):
    m = Draft("CONV_2D", "uint8", 0)
    graph = load(m.finish(layers.convolution(m)))
    assert [graph.inputs[0].dtype, *(node.output.dtype for node in graph.nodes)] == ["uint8", "int8", "int8", "uint8"]


@pytest.mark.parametrize(("stored_as", "scales"), [("int8", [0.5, 0.01]), ("int8", 0.5), ("uint8", 0.5)])
def test_hybrid_weights_are_dequantised(stored_as, scales, load):
    """LiteRT quantises the data too, which is exact for these."""
    m, sample = Writer(), np.float32([[127, -50]])
    inputs = [m.input([1, 2]), m.constant(np.int8([[10, -20], [127, 3]]).view(stored_as), scales), None]
    content = m.finish(m.op("FULLY_CONNECTED", inputs, m.tensor([1, 2]), "FullyConnected"))
    assert_runs_agree([Interpreter(load(content)).run(sample)], run_litert(content, [[sample]]))


def test_an_output_may_be_an_input_a_constant_or_repeated(load):
    m = Writer()
    x = m.input([2])
    y = m.op("NEG", [x], m.tensor([2]))
    graph = load(m.finish([x, y, m.constant([7]), y]))
    assert all(tensor in graph.producers for tensor in graph.outputs)
    assert len(set(graph.outputs)) == 4
    assert [array.tolist() for array in Interpreter(graph).run(np.float32([1, 2]))] == [[1, 2], [-1, -2], [7], [-1, -2]]


def test_reset_restores_the_first_state(load):
    m = Draft("VAR_HANDLE", "int8", 0)
    content = m.finish(layers.streaming(m))
    interpreter, sample = Interpreter(load(content)), m.samplers[0]()
    first, second = interpreter.run(sample), interpreter.run(sample)
    interpreter.reset()
    assert_runs_agree([first, second, interpreter.run(sample)], [*run_tflm(content, [[sample]] * 2), first])


def test_every_refusal_is_listed_with_its_layer(load):
    m = Writer()
    x = m.op("UNIQUE", [m.input([1, 4]), m.constant(4)], [m.tensor([1, 4]), m.tensor([1, 4], "int32")])[0]
    x = m.op("ADD", [x, x], m.tensor([1, 4]), "Add", fusedActivationFunction=4)
    x = m.op("QUANTIZE", [x], m.tensor([1, 4], "int16", 0.1))
    x = m.op("ELU", [x], m.like(x))
    x = m.op("SOFTMAX", [x], m.like(x, name="scores"), "Softmax", beta=1.0)
    x = m.op("TRANSPOSE", [x, m.input([2], "int32")], m.like(x))
    x = m.op("Mystery", [x], m.like(x))
    with pytest.raises(UnsupportedError) as refusal:
        load(m.finish(x))
    expected = [
        "layer 0 (UNIQUE, 't2'): this operator is not supported",
        "layer 1 (ADD, 't4'): the fused activation TANH",
        "layer 3 (ELU, 't6'): there is no elu from (quantised int16)",
        "layer 4 (SOFTMAX, 'scores'): its output needs the scale 1/32768",
        "layer 5 (TRANSPOSE, 't9'): its input 't8' is known only at run time",
        "layer 6 (Mystery, 't10'): this operator is not supported",
    ]
    assert [problem[: len(start)] for problem, start in zip(refusal.value.problems, expected, strict=True)] == expected


def _set(table, **fields):
    vars(table).update(fields)


def _lstm_input(position, index):
    return lambda tensors, operator: operator.inputs.__setitem__(position, index)


@pytest.mark.parametrize(
    ("write", "change", "words"),
    [
        (layers.lstm, _lstm_input(9, 9), "peepholes"),
        (layers.lstm, _lstm_input(16, 5), "a projection"),
        (layers.lstm, _lstm_input(20, 9), "layer normalisation"),
        (layers.lstm, _lstm_input(1, -1), "coupled"),
        (layers.lstm, lambda t, op: _set(op.builtinOptions, fusedActivationFunction=1), "other than tanh"),
        (layers.lstm, lambda t, op: _set(t[op.inputs[19]].quantization, scale=[0.003]), "power of two"),
        (layers.dense, lambda t, op: _set(op.builtinOptions, weightsFormat=1), "shuffled"),
        (layers.dense, lambda t, op: _set(t[-1].quantization, scale=[1e-20]), "the multiplier"),
        (layers.dense, lambda t, op: _set(t[0], quantization=None), r"no dense from \(int8, "),
        (layers.dense, lambda t, op: _set(t[0], type=schema.TensorType.STRING), "type string"),
        (layers.convolution, lambda t, op: t[1].quantization.zeroPoint.fill(3), "have a zero point"),
    ],
)
def test_what_is_not_implemented_is_refused(write, change, words, load):
    operators = {"lstm": "UNIDIRECTIONAL_SEQUENCE_LSTM", "dense": "FULLY_CONNECTED", "convolution": "CONV_2D"}
    m = Draft(operators[write.__name__], "int8", 0)
    output = write(m)
    change(m.subgraph.tensors, m.subgraph.operators[0])
    with pytest.raises(UnsupportedError, match=words):
        load(m.finish(output))


def test_a_shape_that_contradicts_the_layer_is_named(load):
    m = Writer()
    with pytest.raises(ModelError, match=r"layer 0 \(TANH, 't1'\): it gives \(4,\), and the file says \(5,\)\. Check"):
        load(m.finish(m.op("TANH", [m.input([4])], m.tensor([5]))))


@pytest.mark.parametrize("declared", [[3], []])
def test_a_registered_operator_gets_its_options_and_the_files_types(declared, load, monkeypatch):
    monkeypatch.setattr(custom, "_registered", {})
    custom.register_operator(
        "Halve", implementation=lambda node, x: x, reference=lambda node, x: x // np.uint8(node.op.attributes["by"])
    )
    m = Writer()
    x = m.input([3], "uint8", 0.5)
    content = m.finish(m.op("Halve", [x], m.like(x, declared), customOptions=list(flexbuffers.Dumps({"by": 2}))))
    assert Interpreter(load(content)).run(np.uint8([2, 100, 250]))[0].tolist() == [1, 50, 125]


@pytest.mark.parametrize(
    "damage",
    [
        lambda sparsity: sparsity.dimMetadata[1].arrayIndices.values.fill(16),
        lambda sparsity: sparsity.dimMetadata[1].arraySegments.values.fill(0),
        lambda sparsity: _set(sparsity.dimMetadata[0], denseSize=2**30),
        lambda sparsity: _set(sparsity, traversalOrder=[0, 0]),
    ],
)
def test_damaged_sparse_weights_are_named(damage, load):
    m = Draft("FULLY_CONNECTED", "float32", 0)
    output = layers.sparse(m)
    damage(m.subgraph.tensors[1].sparsity)
    with pytest.raises(ModelError, match="sparse weights are damaged"):
        load(m.finish(output))
