"""What the families in assembly share for elementwise nodes, and for operands that broadcast."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array, Node, Tensor, ops
from tvmicro.graph.expressions.operands import Format
from tvmicro.graph.ops.unary import byte_table
from tvmicro.kernels.base import Built
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.kernels.stream import WORD, Field, Run, Stream, as_words
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.expr import Expr, expr
from tvmicro.machine.ir import Fallback, Function, with_callees
from tvmicro.machine.operands import Region, Register

_ENTRIES = 256
_SCALES = 1e-15, 1e15  # between which no step meets a subnormal number, which Helium takes for zero


def table_count(node: Node) -> int:
    """Of a function of one byte: 1, or that of its channels. Of any other node 0."""
    if isinstance(node.op, ops.Lookup):
        data, tables = node.inputs
        is_usual = tables.is_constant and not data.is_constant and node.output.dtype.itemsize == 1 and data.size
        return tables.shape[0] if is_usual else 0
    return int(
        isinstance(node.op, ops.Unary) and is_all_int8(node) and bool(node.output.quantization and node.output.size)
    )


def byte_stream(node: Node) -> Stream:
    """Those tables. A byte's place is its value as unsigned."""

    def make() -> Array:
        if not isinstance(node.op, ops.Unary):
            return as_words(node.inputs[1].value)
        return as_words(np.atleast_2d(byte_table(node.op, Format.of(node.inputs[0]), Format.of(node.output))))

    return Stream(Run(table_count(node), table=Field(_ENTRIES // WORD, make)))


def converts_floats(node: Node) -> bool:
    """Whether it is a QUANTIZE or DEQUANTIZE between float32 and int8 or symmetric int16, with one ordinary scale."""
    if not (isinstance(node.op, ops.Convert) and node.activations and node.output.size):
        return False
    stored, real = sorted((*node.inputs, node.output), key=lambda tensor: tensor.dtype.itemsize)
    is_usual = stored.dtype == np.int8 or (stored.dtype == np.int16 and not stored.zero_point)
    has_one_scale = stored.quantization and stored.quantization.axis is None
    return bool(real.dtype == np.float32 and is_usual and has_one_scale and _SCALES[0] < stored.scale < _SCALES[1])


def with_fallback(function: Function, unless: str, plain: Built) -> Built:
    """Assembly, and the C that stands in for it in a build for which a test of the preprocessor fails."""
    assert not (plain.constants or plain.scratch or with_callees(plain.function)[1:])
    stack, fallback = max(function.stack, plain.function.stack), Fallback(unless, plain.function)
    return Built(replace(function, stack=stack, fallback=fallback), helpers=plain.helpers)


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


class Broadcast:
    """The frame of a kernel for two operands that broadcast, of which one may be a constant."""

    def __init__(self, node: Node) -> None:
        self._node, self.item = node, node.output.dtype.itemsize
        self._order = sorted((0, 1), key=lambda n: node.inputs[n].is_constant)
        self.parameters = [f"const int{8 * self.item}_t *{('first', 'second')[n]}" for n in self._order]
        self.parameters.insert(len(node.activations), f"int{8 * self.item}_t *out")
        self.constants = tuple(tensor.value.ravel() for tensor in node.inputs if tensor.is_constant)

    def pointers(self, code: Assembly) -> tuple[list[Register], Register]:
        """To the operands, and to the output."""
        given = list(code.arguments)
        to = given.pop(len(self._node.activations))
        if self.constants:
            code.points(given[1], Region.WEIGHTS)
        return [given[self._order.index(n)] for n in (0, 1)], to

    def nest(
        self,
        code: Assembly,
        loop: Callable[[int, bool], AbstractContextManager[None]],
        innermost: Callable[[Level], None],
        depth: int = 1,
    ) -> None:
        """`loop` gets trips, and whether they reread a constant.

        `innermost` does the last `depth` levels, of which it gets the first. It moves each pointer past what it read.
        """
        pointers = self.pointers(code)[0]

        def run(level: Level, *inner: Level) -> None:
            if len(inner) < depth:
                innermost(level)
                return
            repeated = {n: self.item * _elements(inner, n) for n in (0, 1) if not level.varies[n]}
            with loop(level.length, any(self._node.inputs[n].is_constant for n in repeated)):
                run(*inner)
                for n, size in repeated.items():
                    code.advance(pointers[n], -size)
            for n, size in repeated.items():
                code.advance(pointers[n], size)

        run(*levels(self._node))


def _elements(within: Sequence[Level], operand: int) -> int:
    return math.prod(level.length for level in within if level.varies[operand])


def matrix_offset(n: Expr, operand: Tensor, node: Node) -> Expr:
    """Of the matrix that product `n` of a batch uses."""
    batch, shape = node.output.shape[:-2], (1,) * (len(node.output.shape) - len(operand.shape)) + operand.shape
    if shape[:-2] == batch:
        return n * math.prod(shape[-2:])
    varying = (axis for axis in range(len(batch)) if shape[axis] > 1)
    return sum((n // math.prod(batch[a + 1 :]) % batch[a] * math.prod(shape[a + 1 :]) for a in varying), expr(0))
