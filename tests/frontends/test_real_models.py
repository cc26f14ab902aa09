"""Real models of both formats, in the reference."""

import json

import numpy as np
import pytest

from tests.frontends.onnx.models import kinds
from tvmicro import frontends
from tvmicro.errors import UnsupportedError
from tvmicro.reference import Interpreter


@pytest.mark.parametrize(
    ("suffix", "runs"), [("onnx", None), ("tflite", 2), pytest.param("tflite", None, marks=pytest.mark.long)]
)
def test_outputs_are_those_recorded(models, suffix, runs):
    paths = sorted(models.glob(f"*.{suffix}"))
    assert paths
    for path in paths:
        interpreter, vectors = Interpreter(frontends.load(path)), dict(np.load(path.with_suffix(".npz")))
        tolerance = json.loads(str(vectors["tolerance"]))
        for run in range(len(vectors["input0"]))[:runs]:
            inputs = [vectors[f"input{index}"][run] for index in range(len(interpreter.graph.inputs))]
            for index, found in enumerate(interpreter.run(*inputs)):
                expected = vectors[f"output{index}"][run]
                assert (found.dtype, found.shape) == (expected.dtype, expected.shape), path.name
                expected = np.float64(expected)
                allowed = tolerance.get("atol", 0) + tolerance.get("rtol_of_peak", 0) * np.abs(expected).max()
                np.testing.assert_allclose(found, expected, rtol=0, atol=allowed, err_msg=path.name)


def test_those_that_cannot_run_have_every_operator_named(models):
    index = json.loads((models / "index.json").read_text())
    for path in sorted((models / "refuse").glob("*.tflite")):
        with pytest.raises(UnsupportedError) as refusal:
            frontends.load(path)
        lacking = [name for name in index[path.stem]["operators"] if name.startswith("CUSTOM:")]
        assert lacking
        assert all(f"({name.removeprefix('CUSTOM:')}, " in str(refusal.value) for name in lacking)


@pytest.mark.parametrize("form", ["qdq", "qlinear"])
def test_quantized_onnx_models_compute_in_int8(form, models):
    graph = frontends.load(models / f"onnx_kws_{form}.onnx")
    weighted = [node for node in graph.nodes if node.op.name in ("conv", "dense")]
    assert [(node.inputs[1].dtype, node.inputs[1].zero_point) for node in weighted] == [(np.int8, 0)] * 6
    assert "transpose" not in kinds(graph)
