"""TRANSPOSE and GATHER of short runs of elements that are whole words."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.graph.expressions.operands import dense_strides
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.generic.rows import MOST_WORDS, copy
from tvmicro.kernels.int8_c.common import Portable
from tvmicro.machine.assembly import WORD
from tvmicro.machine.expr import INDEX, Expr, maximum, minimum, select
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target


def _first_kept(node: Node) -> int | None:
    """The first of the input's last axes, which stay together."""
    if isinstance(node.op, ops.Transpose) and node.activations:
        return max((at + 1 for at, axis in enumerate(node.op.order) if axis != at), default=0)
    if isinstance(node.op, ops.Gather) and not node.inputs[1].is_constant and node.inputs[1].dtype != np.int64:
        return node.op.axis + 1
    return None


def _run_bytes(node: Node) -> int:
    data, first = node.inputs[0], _first_kept(node)
    return 0 if first is None else math.prod(data.shape[first:]) * data.dtype.itemsize


@dataclass(frozen=True)
class WordCopy(Kernel):
    family = "copy_words"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Transpose | ops.Gather) and node.output.size and not target.has(Feature.GPU):
            length = _run_bytes(node)
            if node.output.dtype in (np.int8, np.int16) and 0 < length <= WORD * MOST_WORDS and not length % WORD:
                yield cls()

    def build(self, node: Node, target: Target) -> Built:
        data, element, length = node.inputs[0], f"{node.output.dtype}_t", _run_bytes(node)
        parameters = [f"const {index.dtype}_t *indices" for index in node.inputs[1:]] + [f"{element} *out"]
        place = len(parameters) if data.is_constant else 0
        parameters.insert(place, f"const {element} *{'weights' if data.is_constant else 'in'}")
        code = Portable(target, parameters)
        source, *indices, out = code.arguments[place], *code.arguments[:place], *code.arguments[place + 1 :]
        to = code.let("to", out.cast("uint8_t *"))
        with ExitStack() as loops:
            offset = _gathered(code, loops, node, indices[0]) if indices else _transposed(code, loops, node)
            copy(code, to, code.let("from", (source + offset).cast("const uint8_t *")), length, by_words=True)
            code.set(to, to + length)
        return code.built(*([data.value.ravel()] if data.is_constant else []), has_lanes=True)


def _transposed(code: Portable, loops: ExitStack, node: Node) -> Expr | int:
    assert isinstance(node.op, ops.Transpose)
    shape, moved = node.inputs[0].shape, node.op.order[: _first_kept(node)]
    return sum(loops.enter_context(code.each(f"i{axis}", shape[axis])) * dense_strides(shape)[axis] for axis in moved)


def gather_index(code: Source, given: Expr, entries: int) -> Expr:
    """A negative one counts from the end, and none leaves the tensor."""
    index = code.let("index", given, INDEX)
    code.set(index, select(index < 0, maximum(index + entries, 0), minimum(index, entries - 1)))
    return index


def _gathered(code: Portable, loops: ExitStack, node: Node, indices: Expr) -> Expr:
    assert isinstance(node.op, ops.Gather)
    shape, axis = node.inputs[0].shape, node.op.axis
    outer = loops.enter_context(code.each("outer", math.prod(shape[:axis])))
    index = gather_index(code, indices[loops.enter_context(code.each("n", node.inputs[1].size))], shape[axis])
    return (outer * shape[axis] + index) * dense_strides(shape)[axis]
