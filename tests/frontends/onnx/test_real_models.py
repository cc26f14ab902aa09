import json

import numpy as np
import pytest

from tests.frontends.onnx.models import kinds
from tvmicro import frontends, reference

NAMES = ["gtcrn_gru_f32", "kws_f32", "kws_qdq", "kws_qlinear", "mnist_f32", "silero_vad_lstm_f32", "tcn_f32"]


@pytest.mark.parametrize("name", [*NAMES, "wakeword_layernorm_f32"])
def test_outputs_are_those_recorded(name, models):
    interpreter = reference.Interpreter(frontends.load(models / f"onnx_{name}.onnx"))
    vectors = np.load(models / f"onnx_{name}.npz")
    tolerance = json.loads(str(vectors["tolerance"]))
    for run in range(len(vectors["input0"])):
        inputs = [vectors[f"input{index}"][run] for index in range(len(interpreter.graph.inputs))]
        for index, found in enumerate(interpreter.run(*inputs)):
            expected = vectors[f"output{index}"][run]
            allowed = tolerance.get("atol", 0) + tolerance.get("rtol_of_peak", 0) * np.abs(expected).max()
            np.testing.assert_allclose(found, expected, rtol=0, atol=allowed, strict=True)


@pytest.mark.parametrize("form", ["qdq", "qlinear"])
def test_quantized_models_compute_in_int8(form, models):
    graph = frontends.load(models / f"onnx_kws_{form}.onnx")
    weighted = [node for node in graph.nodes if node.op.name in ("conv", "dense")]
    assert [(node.inputs[1].dtype, node.inputs[1].zero_point) for node in weighted] == [(np.int8, 0)] * 6
    assert "transpose" not in kinds(graph)
