"""Every case that onnx ships for a claimed operator gives the expected outputs, or is refused for a stated limit."""

import re

import numpy as np
import pytest

import tvmicro
from tests.frontends.host import side_by_side
from tests.frontends.onnx.models import load
from tests.frontends.onnx.node_cases import cases, prepared
from tvmicro import reference
from tvmicro.errors import UnsupportedError
from tvmicro.frontends.onnx import OPERATORS

STANDARD = [name for name in OPERATORS if "." not in name]

TYPE_LIMITS = r"the type \w+|quantisation to \w+ is not|there is no \w+ from \(u?int(8|16),|is empty"
OPERATOR_LIMITS = {
    "AveragePool ConvTranspose MaxPool": "windows over 3 axes",
    "BatchNormalization Dropout": "training mode",
    "DequantizeLinear QuantizeLinear": "more than one scale",
    "Einsum": r"the equation '\.\.\.ii",
    "GatherND": "batch_dims",
    "LSTM": "peepholes",
    "MaxPool": "its output 'z'",
    "Mod": "fmod = 1",
    "Pow": "powers of integers",
    "Resize": "'cubic'|antialias|tf_crop_and_resize",
    "Scan": "opset 8",
    "ScatterND": "reduction",
}


def accepted(operator, folder):
    """Each as (case, graph, inputs, outputs)."""
    limits = [TYPE_LIMITS, *(limit for names, limit in OPERATOR_LIMITS.items() if operator in names.split())]
    found = []
    for case in cases()[operator]:
        model, inputs, outputs = prepared(case)
        try:
            found.append((case, load(model, folder), inputs, outputs))
        except UnsupportedError as error:
            assert re.search("|".join(limits), error.problems[0]), case.name
    assert found or operator in ("Cast", "CastLike"), operator  # all their cases have a float of another width
    return found


def assert_outputs(case, found, expected):
    if "nonmaxsuppression" in case.name:
        rows, (count,) = found
        found = [rows[:count]]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, case.rtol, max(case.atol, 1e-6), err_msg=case.name, strict=True)


def test_in_the_reference(tmp_path):
    """One test, because each process that runs a part would generate all the cases."""
    for operator in STANDARD:
        for case, graph, inputs, outputs in accepted(operator, tmp_path):
            assert_outputs(case, reference.Interpreter(graph).run(*inputs), outputs)


@pytest.mark.long
def test_in_compiled_c(tmp_path):
    """Many cases stand side by side in each program."""
    entries = [entry for operator in STANDARD for entry in accepted(operator, tmp_path)]
    for first in range(0, len(entries), 64):
        batch = entries[first : first + 64]
        graph = side_by_side([graph for _, graph, _, _ in batch])
        with tvmicro.connect(tvmicro.build(graph, board="host")) as session:
            results = iter(session.run(*(array for _, _, inputs, _ in batch for array in inputs)))
        for case, graph, _, outputs in batch:
            assert_outputs(case, [next(results) for _ in graph.outputs], outputs)
