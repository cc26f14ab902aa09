"""Where TFLite Micro's builds differ, and what a refused type is told."""

import operator
import zlib

import numpy as np
import pytest

import tvmicro
from tests.frontends.host import run_compiled, side_by_side
from tests.frontends.tflite_cases import assert_runs_agree
from tests.frontends.tflite_writer import Writer, run_tflm
from tvmicro.reference import Interpreter

EVERY_INT16 = np.arange(-32768, 32768).astype(np.int16)


def load(content, folder, **options):
    (folder / "model.tflite").write_bytes(content)
    return tvmicro.load(folder / "model.tflite", **options)


def dense_with_a_sum_for_every_bias():
    m, biases = Writer(), np.arange(-2_000_000, 2_000_000, 7, dtype=np.int32)
    data, weights = m.input((1, 1), "int8", 0.8184808), m.constant(np.ones((len(biases), 1), np.int8), 0.0812345)
    bias, result = m.constant(biases, 0.8184808 * 0.0812345), m.tensor((1, len(biases)), "int8", 1020.4868)
    m.op("FULLY_CONNECTED", [data, weights, bias], result, "FullyConnected")
    return m.finish(result), [[np.int8([[value]])] for value in range(7)]


def elementwise(name, options=None, **fields):
    m = Writer()
    inputs = [m.input(EVERY_INT16.shape, "int16", scale) for scale in (0.8184808, 0.6348934)[: 1 + (name == "SUB")]]
    result = m.op(name, inputs, m.tensor(EVERY_INT16.shape, "int16", 0.5204868), options, **fields)
    return m.finish(result), [[EVERY_INT16, np.random.default_rng(0).permutation(EVERY_INT16)][: len(inputs)]]


# With the CRC-32 of the outputs of tflite-micro 0.dev20251203214314, a wheel that still computed as the source does.
@pytest.mark.parametrize(
    ("model", "recorded"),
    [
        (dense_with_a_sum_for_every_bias, 0x17810752),
        (lambda: elementwise("RELU"), 0x9F575E03),
        (lambda: elementwise("ABS"), 0xAE9C267E),
        (lambda: elementwise("LEAKY_RELU", "LeakyRelu", alpha=0.5082638), 0xAD9D7EDB),
        (lambda: elementwise("SUB", "Sub"), 0xD1C4C8C5),
    ],
)
def test_firmware_has_multipliers_from_float32(model, recorded, tmp_path):
    content, runs = model()
    wheel, graph = run_tflm(content, runs), load(content, tmp_path, match="firmware")
    assert_runs_agree([Interpreter(load(content, tmp_path)).run(*inputs) for inputs in runs], wheel)
    assert zlib.crc32(np.array(wheel)) != recorded
    assert zlib.crc32(np.array([Interpreter(graph).run(*inputs) for inputs in runs])) == recorded


def test_compiled_c_matches_firmware_too(tmp_path):
    content, runs = elementwise("SUB", "Sub")
    graph = load(content, tmp_path, match="firmware")
    assert_runs_agree(run_compiled([(graph, runs)])[0], [Interpreter(graph).run(*runs[0])])


def test_int16_is_compared_by_its_real_values(tmp_path):
    tests = {"GREATER": operator.gt, "LESS_EQUAL": operator.le, "EQUAL": operator.eq}
    values, graphs, expected = np.arange(-150, 150).astype(np.int16), [], []
    for scale in np.float32([1e-4, 2e-4, 0.997e-4, 1e-20]):
        m = Writer()
        inputs = [m.input((300, 1), "int16", 1e-4), m.input((300,), "int16", scale)]
        graphs.append(load(m.finish([m.op(name, inputs, m.tensor((300, 300), "bool")) for name in tests]), tmp_path))
        expected += [test(values[:, None] * float(np.float32(1e-4)), values * float(scale)) for test in tests.values()]
    graph, inputs = side_by_side(graphs), [values[:, None], values] * len(graphs)
    assert_runs_agree([Interpreter(graph).run(*inputs), *run_compiled([(graph, [inputs])])[0]], [expected] * 2)


@pytest.mark.parametrize(
    ("name", "types", "message"),
    [
        (
            "GREATER",
            ["int16", "int8", "bool"],
            r"no greater from .* from \(quantised int16, quantised int16\) to bool\.$",
        ),
        ("DIV", ["int16"] * 3, r"no div from .* computes in float32 or quantised int8\.$"),
        ("NeutronGraph", ["int8"] * 2, "as it was before neutron-converter"),
        ("XC_conv2d_v2", ["int8"] * 2, "as it was before xcore-opt"),
    ],
)
def test_a_refusal_speaks_of_the_layer_and_advises_what_helps(name, types, message, tmp_path):
    m = Writer()
    inputs = [m.input((4,), dtype, 0.1) for dtype in types[:-1]][::-1]
    with pytest.raises(tvmicro.Error, match=message):
        load(m.finish(m.op(name, inputs, m.tensor((4,), types[-1], 0.1))), tmp_path)


@pytest.mark.parametrize("field", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_field_may_name_the_operator(field, tmp_path):
    m = Writer()
    result = m.op("LOGISTIC", [m.input((4,))], m.tensor((4,)))
    setattr(m.model.operatorCodes[0], field, 0)
    assert load(m.finish(result), tmp_path).nodes[0].op.name == "sigmoid"
