"""What the operator tests of the frontends do not reach."""

from dataclasses import replace

import numpy as np
import pytest

from tvmicro.errors import UsageError
from tvmicro.graph import Builder, Node, ops
from tvmicro.reference import Interpreter, evaluate


@pytest.mark.parametrize("quantized", [False, True])
def test_a_fused_residual_equals_the_two_layers(quantized):
    def scale(value, zero_point):
        return {"scale": value, "zero_point": zero_point} if quantized else {}

    random, net = np.random.default_rng(0), Builder()
    x = net.input((1, 5, 5, 4), "int8" if quantized else "float32", **scale(0.03, 7))
    y = net.conv(x, random.normal(0, 0.2, (4, 3, 3, 4)), 0.3, activation="relu6", **scale(0.04, -90))
    graph = net.build(net.add(y, x, activation="relu", **scale(0.05, -20)))
    conv, add = graph.nodes
    fused = Node(
        replace(conv.op, residual=ops.Residual(y.scale, y.zero_point, add.op.clamp)), (*conv.inputs, x), add.outputs
    )

    sample = (random.uniform(-4, 4, x.shape) * (30 if quantized else 1)).astype(x.dtype)
    (found,) = evaluate(fused, [sample, conv.inputs[1].value, conv.inputs[2].value, sample])
    np.testing.assert_array_equal(found, Interpreter(graph).run(sample)[0])


def test_values_that_c_leaves_undefined_have_a_result():
    net = Builder()
    real, whole = net.input((4,)), net.input((4,), "int32")
    graph = net.build(
        net.apply(ops.Cast(), real, dtype="int64"),
        net.quantize(real, 0.5, 3),
        net.apply(ops.Binary("div"), whole, whole),
        net.apply(ops.Gather(0), whole, whole),
    )
    results = Interpreter(graph).run(np.float32([np.nan, np.inf, -1e30, -1.75]), np.int32([0, 9, -9, -2]))
    expected = [[0, 2**63 - 1, -(2**63), -1], [3, 127, -128, -1], [0, 1, 1, 1], [0, -2, 0, -9]]
    assert [result.tolist() for result in results] == expected


def test_a_wrong_input_names_both_forms():
    net = Builder()
    interpreter = Interpreter(net.build(net.relu(net.input((1, 2), name="x"))))
    with pytest.raises(UsageError, match=r"'x' is float32 \(1, 2\), and the array given is float64 \(2,\)"):
        interpreter.run(np.zeros(2))
    with pytest.raises(UsageError, match="takes 1 inputs, and 0"):
        interpreter.run()
