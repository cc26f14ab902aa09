"""A node's result by its kernel's arithmetic, worked out while compiling. The reference stays free to judge it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvmicro import te
from tvmicro.graph import Array, Node
from tvmicro.graph.expressions.operands import Operands
from tvmicro.kernels.generic.projection import Projection
from tvmicro.targets import find_target
from tvmicro.te.interpreter import Interpreter


def apply_elementwise(node: Node, arrays: Sequence[Array]) -> Array:
    """With one array for each input, in place of its shape and data. Those of the activations have one shape."""
    pairs = list(zip(node.inputs, arrays, strict=True))
    inputs = tuple(replace(t, shape=array.shape, data=array if t.is_constant else None) for t, array in pairs)
    given = [array for tensor, array in pairs if not tensor.is_constant]
    probe = Node(node.op, inputs, (replace(node.output, shape=given[0].shape),))
    result = node.op.kernel(operands := Operands(probe, Projection(find_target("generic"))))
    assert isinstance(result, te.Tensor)
    values = {view: array.reshape(view.shape) for view, array in zip(operands.activations(), given, strict=True)}
    with np.errstate(all="ignore"):
        return Interpreter(values).tensor(result).reshape(given[0].shape)
