import sys
from functools import partial

import click
import numpy as np
import onnx
import pytest
from ai_edge_litert.tools import flatbuffer_utils

import tvmicro
from tests.accuracy.digits import FLOAT, IMAGES, LABELS, SAMPLES, as_onnx, as_tflite, command, folders, wheel_answers
from tests.conftest import DIGITS
from tests.frontends.onnx.models import Net, oracle
from tvmicro.errors import Error, UsageError
from tvmicro.reference import Interpreter

WRITERS = {"tflite": as_tflite, "onnx": as_onnx}
FEW = ("--calibration-samples", 100)


def other_runtimes_answers(path):
    if path.suffix == ".tflite":
        return wheel_answers(path)
    session, (tensor,) = oracle(onnx.load(path)), tvmicro.load(path).inputs
    stored = (np.floor(IMAGES / np.float32(tensor.scale) + 0.5) + tensor.zero_point).astype(tensor.dtype)
    return np.array([session.run(None, {tensor.name: x.reshape(tensor.shape)})[0].argmax() for x in stored])


def exceptions(result):
    return [(x["operator"], x["precision"]) for x in result["exceptions"]]


@pytest.mark.parametrize(("kind", "suffix"), [("tflite", "png"), ("onnx", "csv")])
def test_from_float_to_a_known_accuracy_in_two_commands(kind, suffix, tmp_path, capsys):
    model, data, output = WRITERS[kind](tmp_path / f"f.{kind}"), folders(tmp_path / "d", suffix), tmp_path / f"q.{kind}"
    made = command(capsys, "quantize", model, "--data", data, "--pixel-range", "0,1", "-o", output, "--json")
    found = command(capsys, "evaluate", output, "--data", data, "--board", "qemu_m4", "--json")
    before, after = made["before"], made["after"]
    assert found["accuracy"] == after["accuracy"] >= before["accuracy"] - 0.01 and before["accuracy"] == 440 / 450
    assert found["correct"] == np.sum(other_runtimes_answers(output) == LABELS)
    assert all(after[key] < before[key] for key in ("estimated_cycles", "flash"))
    # By default either may spend RAM on speed.
    floats, integers = (partial(tvmicro.compile, tvmicro.load(path), "cortex-m4") for path in (model, output))
    assert (before["ram"], after["ram"]) == (floats().ram, integers().ram)
    assert integers(optimize="ram").ram < floats(optimize="ram").ram
    assert not made["exceptions"] and [x["dtype"] for x in made["inputs"] + made["outputs"]] == ["int8", "int8"]
    steps = integers().plan.steps
    assert ["dsp" in step.kernel.name for step in steps if step.node.op.macs(step.node)] == [True] * 3


@pytest.mark.parametrize("kind", WRITERS)
def test_16_bit_activations(kind, tmp_path, capsys):
    model, output = WRITERS[kind](tmp_path / f"f.{kind}"), tmp_path / f"q.{kind}"
    text = command(capsys, "quantize", model, "--data", SAMPLES, "--activations", "int16", "-o", output, *FEW)
    assert "Every layer runs in int16" in text and "input0 is int16" in text and "output0 is int16" in text
    assert np.mean(other_runtimes_answers(output) == LABELS) == 440 / 450


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "flaw", "precisions"), [("onnx", "activation", ["int16", "int16"]), ("tflite", "weight", ["float32"])]
)
def test_only_the_sensitive_layers_get_more_bits(kind, flaw, precisions, tmp_path, capsys):
    model, output = WRITERS[kind](tmp_path / f"f.{kind}", flaw), tmp_path / f"q.{kind}"
    result = command(capsys, "quantize", model, "--data", SAMPLES, "--max-drop", "1%", "-o", output, "--json", *FEW)
    assert exceptions(result) == [("CONV_2D" if kind == "tflite" else "Conv", bits) for bits in precisions]
    accuracy = np.mean(other_runtimes_answers(output) == LABELS)
    assert accuracy == pytest.approx(result["after"]["accuracy"], abs=0.003)
    assert result["after"]["accuracy"] >= result["before"]["accuracy"] - 0.01 > 0.9


@pytest.mark.parametrize("kind", WRITERS)
def test_a_channel_with_only_a_bias_keeps_it(kind, tmp_path, capsys):
    model, data = WRITERS[kind](tmp_path / f"f.{kind}", "dead channel"), tmp_path / "x.npy"
    np.save(data, IMAGES[:50])
    command(capsys, "quantize", model, "--data", data, "-o", tmp_path / "q")
    graph = tvmicro.load(tmp_path / "q")
    first = next(node.output for node in graph.nodes if node.op.name == "conv")
    stored = Interpreter(graph).trace(np.zeros(graph.inputs[0].shape, np.int8))[first][..., 0]
    assert (stored.astype(int) - first.zero_point) * first.scale == pytest.approx(0.5, abs=first.scale)


def test_without_a_limit_a_large_drop_is_pointed_out(tmp_path, capsys):
    model = as_tflite(tmp_path / "f.tflite", "activation")
    assert "--max-drop 1%" in command(capsys, "quantize", model, "--data", SAMPLES, "-o", tmp_path / "q", *FEW)


@pytest.mark.long
@pytest.mark.parametrize("kind", WRITERS)
def test_int4_weights_go_to_as_few_layers_as_fit_the_flash(kind, tmp_path, capsys):
    model, output, budget = (
        WRITERS[kind](tmp_path / f"f.{kind}"),
        tmp_path / f"q.{kind}",
        ("--cpu", "generic", "--flash", 8000),
    )
    result = command(capsys, "quantize", model, "--data", SAMPLES, "-o", output, *budget, "--json", *FEW)
    assert [precision for _, precision in exceptions(result)] == ["int4"] and result["after"]["flash"] <= 8000
    found = command(capsys, "evaluate", output, "--data", SAMPLES, *budget, "--json")
    assert found["correct"] == np.sum(other_runtimes_answers(output) == LABELS) > 430


def test_the_data_is_never_written_over(capsys):
    with pytest.raises(click.UsageError, match="also an input"):
        command(capsys, "quantize", DIGITS, "--data", SAMPLES, "-o", SAMPLES)


def test_a_budget_that_nothing_meets_writes_nothing(tmp_path, capsys):
    with pytest.raises(Error, match="even with int4 weights"):
        command(capsys, "quantize", FLOAT, "--data", SAMPLES, "--flash", "2K", "-o", tmp_path / "q.tflite", *FEW)
    assert not list(tmp_path.iterdir())


def test_a_layer_that_stays_in_float_is_named_with_the_reason(tmp_path, capsys):
    net = Net()
    x = net.Gemm(
        net.LayerNormalization(net.Gemm(net.input(1, 4), net.normal(4, 4)), net.normal(4)),
        net.normal(4, 3),
        net.normal(1, 3),
    )
    onnx.save(onnx.shape_inference.infer_shapes(net.model(x)), tmp_path / "f.onnx")
    np.save(tmp_path / "x.npy", net.normal(20, 4))
    result = command(
        capsys, "quantize", tmp_path / "f.onnx", "--data", tmp_path / "x.npy", "-o", tmp_path / "q", "--json"
    )
    assert (
        exceptions(result) == [("LayerNormalization", "float32")]
        and "no int8 kernel" in result["exceptions"][0]["reason"]
    )
    assert result["after"]["accuracy"] is None and result["differences"]["output0"]["relative"] < 0.05


def test_an_old_file_and_pixels_as_integers(tmp_path, capsys):
    """Its operators have only their first number, its tensors one name, and the data's range grows late."""
    file = flatbuffer_utils.read_model(str(FLOAT))
    for code in file.operatorCodes:
        code.builtinCode = 0
    for tensor in file.subgraphs[0].tensors:
        tensor.name = b"a;b"
    (tmp_path / "old.tflite").write_bytes(flatbuffer_utils.convert_object_to_bytearray(file))
    pixels = np.int64(IMAGES[:40] > 0.5)
    pixels[20, 0, 0, 0] = 3
    np.savez(tmp_path / "d.npz", input0=pixels, labels=LABELS[:40])
    result = command(
        capsys, "quantize", tmp_path / "old.tflite", "--data", tmp_path / "d.npz", "-o", tmp_path / "q", "--json"
    )
    assert not result["exceptions"] and result["agreement"] > 0.95
    assert result["inputs"][0]["scale"] == pytest.approx(3 / 255)


@pytest.mark.long
def test_a_real_model_with_a_layer_that_the_library_lacks(models, tmp_path, capsys):
    path = models / "tflm_mnist_lstm_f32.tflite"
    result = command(capsys, "quantize", path, "--data", path.with_suffix(".npz"), "-o", tmp_path / "q", "--json")
    assert exceptions(result) == [("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32")] and result["agreement"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([DIGITS], "has quantised or float16 weights"), ([FLOAT, "--max-drop", "1"], "0.01 or 1%")],
)
def test_mistakes(arguments, message, tmp_path, capsys):
    with pytest.raises(UsageError, match=message):
        command(capsys, "quantize", *arguments, "--data", SAMPLES, "-o", tmp_path / "q")


def test_a_missing_extra_is_named(monkeypatch, tmp_path, capsys):
    monkeypatch.delitem(sys.modules, "tvmicro.quantization.tflite", raising=False)
    monkeypatch.setitem(sys.modules, "ai_edge_quantizer", None)
    with pytest.raises(UsageError, match=r'ai_edge_quantizer.*pip install ".\[quantize\]"'):
        command(capsys, "quantize", FLOAT, "--data", SAMPLES, "-o", tmp_path / "q")
