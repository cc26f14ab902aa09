"""What holds of every operator's record."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import tvmicro
from tests.kernels.generic import nodes
from tvmicro import reference, te
from tvmicro.graph import Builder, Graph, Layer, State, Tensor, ops
from tvmicro.graph.expressions.operands import Operands
from tvmicro.graph.make import make_node
from tvmicro.graph.signatures import SIGNATURES
from tvmicro.graph.verify import verify
from tvmicro.kernels.generic.projection import Projection
from tvmicro.targets import TARGETS

PACKAGE = Path(tvmicro.__file__).parent
WITHOUT_ARITHMETIC = ("graph/ir.py", "graph/attributes.py", "graph/shapes.py")


def functions_run_by(work, *arguments):
    codes = set()
    sys.setprofile(lambda frame, event, _: codes.add(frame.f_code))
    try:
        work(*arguments)
    finally:
        sys.setprofile(None)
    own = (code for code in codes if code.co_filename.startswith(str(PACKAGE)) and code.co_name != "name")
    return {
        (Path(code.co_filename).relative_to(PACKAGE).as_posix(), code.co_qualname, code.co_firstlineno) for code in own
    }


def test_no_function_serves_both_a_reference_and_a_kernel():
    rng, in_references, in_kernels = np.random.default_rng(0), set(), set()
    for key, options in SIGNATURES.items():
        for types in options[:4]:
            node = nodes.random_node(rng, key, types)
            arrays = [t.value if t.is_constant else nodes.values(rng, t) for t in node.inputs]
            in_references |= functions_run_by(reference.evaluate, node, arrays)
            if hasattr(node.op, "kernel"):
                in_kernels |= functions_run_by(node.op.kernel, Operands(node, Projection(TARGETS["generic"])))
    assert len(in_references) > 50 and len(in_kernels) > 50
    assert not [place for place in in_references & in_kernels if place[0] not in WITHOUT_ARITHMETIC]
    assert not [place for place in in_references if place[0].startswith(("te/", "graph/expressions/"))]
    assert not [place for place in in_kernels if place[0].startswith("graph/arrays/")]


@dataclass(frozen=True)
class RunningPeak(ops.Op):
    """Results: the peak so far, and whether it is new."""

    types = {"runningpeak": [("float32", "float32", "float32", "bool")]}  # noqa: RUF012
    input_count = 2
    state_count = 1

    def shapes(self, inputs, wanted):
        return [inputs[0]] * 2 if inputs[0] == inputs[1] else []

    def result_types(self, inputs):
        return [(inputs[0].dtype, None), (np.dtype(bool), None)]

    def reference(self, node, data, peak):
        return np.maximum(data, peak), data > peak, np.maximum(data, peak)

    def kernel(self, operands):
        data, peak = operands.view(0), operands.view(1)
        shown, kept = (te.compute(data.shape, lambda i: te.maximum(data[i], peak[i])) for _ in range(2))
        return shown, te.compute(data.shape, lambda i: data[i] > peak[i]), kept


def test_one_record_is_all_that_an_operator_with_state_and_two_results_needs():
    data, peak = (Tensor(name, (2,), np.dtype("float32")) for name in ("data", "peak"))
    node = make_node(RunningPeak(), [data, peak], Layer(0, "PEAK", "peak"))
    graph = Graph("peak", (data,), node.results, (node,), (State(peak, node.outputs[2], np.zeros(2, np.float32)),))
    verify(graph)
    interpreter = reference.Interpreter(graph)
    with tvmicro.connect(tvmicro.build(graph, "host")) as session:
        for run in (session.run, interpreter.run):
            run(np.float32([3, -1]))
            np.testing.assert_array_equal(run(np.float32([2, 5])), [[3, 5], [False, True]])


def test_a_record_refuses_other_types():
    net = Builder()
    x = net.input((2,), "int32")
    with pytest.raises(tvmicro.Error, match=r"no runningpeak from \(int32, int32\) to int32, bool"):
        net.apply(RunningPeak(), x, x)
