"""Every TFLite operator, on random one-layer models: the reference and the compiled C against the oracle."""

from pathlib import Path

import numpy as np
import pytest

from tests.frontends import (  # noqa: F401
    tflite_arithmetic_cases,
    tflite_control_cases,
    tflite_layer_cases,
    tflite_movement_cases,
    tflite_signal_cases,
)
from tests.frontends.host import run_compiled, side_by_side
from tests.frontends.tflite_cases import CASES, assert_runs_agree
from tests.frontends.tflite_writer import Writer, run_tflm
from tvmicro.frontends import tflite
from tvmicro.reference import Interpreter

GROUPS = 6


def read(content):
    return tflite.read(Path("model.tflite"), content, {})


def test_every_operator_has_a_case():
    assert {case.operator for case in CASES} == set(tflite.OPERATORS)


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 9), marks=pytest.mark.long)], ids=["few", "more"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_reference_agrees_with_the_oracle(case, seeds):
    for seed in seeds:
        content, runs = case.draw(seed)
        interpreter = Interpreter(read(content))
        found = [interpreter.run(*inputs) for inputs in runs]
        assert_runs_agree(found, case.oracle(content, runs), case.steps, f"seed {seed}")


@pytest.mark.parametrize("group", [pytest.param(g, marks=[pytest.mark.long] * (g % 2)) for g in range(GROUPS)])
def test_compiled_c_agrees_with_the_oracle(group):
    cases = CASES[group::GROUPS]
    drawn = [case.draw(0) for case in cases]
    graphs = [read(content) for content, _ in drawn]
    inputs = [[array for _, runs in drawn for array in runs[run]] for run in range(3)]
    results = [iter(outputs) for outputs in run_compiled([(side_by_side(graphs), inputs)])[0]]
    for case, (content, runs), graph in zip(cases, drawn, graphs, strict=True):
        found = [[next(outputs) for _ in graph.outputs] for outputs in results]
        assert_runs_agree(found, case.oracle(content, runs[:3]), case.steps, case.name)


def test_multipliers_have_the_wheels_precision():
    """A multiplier that is worked out in float32 moves a few of the 65,536 results."""
    m, values = Writer(), np.arange(-32768, 32768).astype(np.int16)
    left, right = m.input(values.shape, "int16", 0.8184808), m.input(values.shape, "int16", 0.6348934)
    results = [m.tensor(values.shape, "int16", 0.5204868) for _ in range(4)]
    m.op("RELU", [left], results[0])
    m.op("ABS", [left], results[1])
    m.op("LEAKY_RELU", [left], results[2], "LeakyRelu", alpha=0.5082638)
    m.op("SUB", [left, right], results[3], "Sub")
    content, runs = m.finish(results), [[values, np.random.default_rng(0).permutation(values)]]
    graph, expected = read(content), run_tflm(content, runs)
    assert_runs_agree([Interpreter(graph).run(*runs[0])], expected)
    assert_runs_agree(run_compiled([(graph, runs)])[0], expected)
