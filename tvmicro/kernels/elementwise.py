"""What the vector families ask about an elementwise node."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.graph.expressions.operands import Format
from tvmicro.graph.ops.unary import byte_table
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.kernels.stream import WORD, Field, Run, Stream, as_words

_ENTRIES = 256


def is_byte_function(node: Node) -> bool:
    return isinstance(node.op, ops.Unary) and is_all_int8(node) and bool(node.output.quantization and node.output.size)


def byte_stream(node: Node) -> Stream:
    """Such a function's result for each byte, taken as unsigned."""

    def make() -> Array:
        assert isinstance(node.op, ops.Unary)
        return as_words(np.atleast_2d(byte_table(node.op, Format.of(node.inputs[0]), Format.of(node.output))))

    return Stream(Run(1, table=Field(_ENTRIES // WORD, make)))


def is_quantized(node: Node) -> bool:
    """Whether all operands are int8, or all are symmetric int16, each with one scale."""
    tensors = (*node.inputs, node.output)
    return bool(node.output.size) and any(
        all(t.dtype == dtype and t.quantization and t.quantization.axis is None for t in tensors)
        and (dtype is np.int8 or not any(t.zero_point for t in tensors))
        for dtype in (np.int8, np.int16)
    )


class Level(NamedTuple):
    """Neighbouring axes along which the same operands vary."""

    length: int
    varies: tuple[bool, ...]


def levels(node: Node) -> list[Level]:
    """Of two operands that broadcast, the outermost first."""
    shape = node.output.shape
    shapes = [(1,) * (len(shape) - len(tensor.shape)) + tensor.shape for tensor in node.inputs]
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    runs = itertools.groupby(axes, lambda axis: tuple(own[axis] > 1 for own in shapes))
    return [Level(math.prod(shape[axis] for axis in run), varies) for varies, run in runs] or [Level(1, (True, True))]
