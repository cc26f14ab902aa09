"""Operators that a user registers, from the model file to the board."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers

import tvmicro
from tests.frontends.tflite_writer import Writer
from tests.kernels import harness
from tvmicro import boards, kernels, te
from tvmicro.graph import custom

SOURCE = """
void roll(const float *in, const float *gain, float *out, int32_t count, int32_t by)
{
    for (int32_t i = 0; i < count; i++) out[(i + by) % count] = in[i] * gain[i];
}
"""
X, GAIN = np.float32([1, 2, 3, 4, 5]), np.float32([1, -1, 2, 1, 0.5])
TWICE_ROLLED = np.roll(np.roll(X * GAIN, 1) * GAIN, 2)


def in_numpy(node, x, gain):
    return np.roll(x * gain, node.op.attributes["by"])


def in_te(node, x, gain):
    schedule = [te.Split("i", te.Choice("tile", [1, 2, 4])), te.Unroll("i.inner")]
    scaled = te.compute(x.shape, lambda i: x[i] * gain[i], schedule=schedule)
    return te.compute(x.shape, lambda i: scaled[(i - node.op.attributes["by"]) % x.size])


def in_c(node, x, gain):
    return te.CFunction(SOURCE, [x, gain, te.placeholder(x.shape), x.size, node.op.attributes["by"]], symbol="roll")


@pytest.fixture(autouse=True)
def _empty_registry(monkeypatch):
    monkeypatch.setattr(custom, "_registered", {})


@pytest.fixture
def tflite_file(tmp_path):
    writer = Writer()
    value, gain = writer.input([5]), writer.constant(GAIN)
    for by in (1, 2):
        value = writer.op("Roll", [value, gain], writer.like(value), customOptions=list(flexbuffers.Dumps({"by": by})))
    (tmp_path / "roll.tflite").write_bytes(writer.finish(value))
    return tmp_path / "roll.tflite"


@pytest.fixture
def onnx_file(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 17, "my": 1]>
        roll (float[5] x) => (float[5] z) <float[5] gain = {1, -1, 2, 1, 0.5}> {
            y = my.Roll <by = 1> (x, gain)
            z = my.Roll <by = 2> (y, gain)
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "roll.onnx")
    return tmp_path / "roll.onnx"


@pytest.mark.parametrize("implementation", [in_te, in_c])
@pytest.mark.parametrize("file", ["tflite_file", "onnx_file"])
def test_a_registered_operator_runs_and_is_checked(request, file, implementation):
    path = request.getfixturevalue(file)
    with pytest.raises(tvmicro.Error, match="--operators"):
        tvmicro.load(path)
    tvmicro.register_operator("Roll", implementation=implementation, reference=in_numpy)
    with tvmicro.connect(tvmicro.build(tvmicro.load(path), "host")) as session:
        np.testing.assert_array_equal(session.run(X)[0], TWICE_ROLLED)
        assert session.check().passed


def test_check_finds_an_implementation_that_differs_from_its_reference(tflite_file):
    tvmicro.register_operator("Roll", implementation=lambda node, x, gain: x, reference=in_numpy)
    with tvmicro.connect(tvmicro.build(tvmicro.load(tflite_file), "host")) as session:
        assert not session.check().passed


def test_named_choices_are_the_nodes_search_space(tflite_file):
    tvmicro.register_operator("Roll", implementation=in_te, reference=in_numpy)
    board = boards.find_board("host")
    node = tvmicro.load(tflite_file).nodes[0]
    candidates = kernels.candidates(node, board.target)
    assert [kernel.choices for kernel in candidates] == ['{"tile": 1}', '{"tile": 2}', '{"tile": 4}']
    steps = [harness.step_for(node, kernel, board.target) for kernel in candidates]
    harness.check_steps(steps, board, np.random.default_rng(0))


def test_two_models_with_one_c_operator_link_together(tflite_file, tmp_path):
    tvmicro.register_operator("Roll", implementation=in_c, reference=in_numpy)
    for name in ("first", "second"):
        tvmicro.compile(tvmicro.load(tflite_file), name=name).write(tmp_path / "out")
    sources = sorted((tmp_path / "out").glob("*.c"))
    subprocess.run(["cc", *harness.STRICT, "-shared", "-fPIC", *sources, "-o", tmp_path / "both.so"], check=True)


@pytest.mark.parametrize(
    ("implementation", "message"),
    [
        (lambda node, x, gain: te.compute(4, lambda i: x[i]), r"gives float32\[4\], and the model needs float32\[5\]"),
        (lambda node, x, gain: te.compute(5, lambda i: x[i + 1]), r"operator Roll.*outside the shape"),
        (lambda node, x, gain: node.op.attributes["missing"], r"KeyError: 'missing' \(.*test_custom.py, line \d+\)"),
        (lambda node, x, gain: None, "returned None"),
        (lambda node, x, gain: te.CFunction(SOURCE, [x, gain], symbol="roll"), "gives nothing"),
    ],
)
def test_a_faulty_implementation_is_explained(tflite_file, implementation, message):
    tvmicro.register_operator("Roll", implementation=implementation, reference=in_numpy)
    with pytest.raises(tvmicro.Error, match=message):
        tvmicro.compile(tvmicro.load(tflite_file))


def test_the_command_line_loads_operators_from_a_file(tflite_file, tmp_path):
    lines = [
        "import tvmicro",
        "from tvmicro import te",
        "double = lambda node, x, gain: te.compute(x.shape, lambda i: 2 * x[i])",
        "tvmicro.register_operator('Roll', implementation=double, reference=lambda node, x, gain: 2 * x)",
    ]
    (tmp_path / "operators.py").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    command = ["check", tflite_file, "--board", "host", "--operators", tmp_path / "operators.py"]
    subprocess.run([sys.executable, "-m", "tvmicro", *command], check=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [("def (", "SyntaxError.*line 1"), ("\n1 / 0", "ZeroDivisionError.*line 2"), ("", "registers no operator")],
)
def test_a_faulty_file_of_operators_is_explained(tmp_path, text, message):
    (tmp_path / "operators.py").write_text(text)
    with pytest.raises(tvmicro.Error, match=message):
        custom.load_operators(tmp_path / "operators.py")
