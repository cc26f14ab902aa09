"""What the families share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.graph.expressions.scaling import stored_range
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.int8_c.common import Portable
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.expr import INDEX, Expr, Term, declared, maximum, minimum, variable
from tvmicro.machine.isa.arm import R
from tvmicro.machine.operands import Bank, Region, Register
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

TRIP = declared("const int32_t *trip")
OPERANDS = "const int8_t *first", "const int8_t *second", "int8_t *out", "const int32_t *weights"
"""Of a routine for two tensors. The last is the step's row of numbers."""

_UNROLL = 4
_BUT_LR = Bank("core", R[12], *R[:12])  # which counts Helium's loops


def steps_of(node: Node) -> tuple[Node, ...]:
    """None, unless all that it reads and writes at run time is quantised int8."""
    if not isinstance(node.op, ops.Varying):
        return ()
    tensors = (*node.op.steps[0].activations, *node.outputs)
    return node.op.steps if all(tensor.dtype == np.int8 and tensor.quantization for tensor in tensors) else ()


def is_arithmetic(node: Node) -> bool:
    """Whether its steps are sums, differences or products of operands of one size."""
    if not (steps := steps_of(node)) or steps[0].op.name not in ("add", "sub", "mul"):
        return False
    return {tensor.size for tensor in steps[0].activations} == {steps[0].output.size}


def _range(step: Node) -> tuple[int, int]:
    result = step.output
    own = step.op.clamp if isinstance(step.op, ops.Binary | ops.Dense) else ops.Clamp()
    return stored_range(own, result.dtype, result.scale, result.zero_point)


def clamps(steps: Sequence[Node]) -> bool:
    """Whether any step's results have narrower bounds than their type."""
    return any(_range(step) != (-128, 127) for step in steps)


def narrowest(values: Array, least: type[np.signedinteger[Any]]) -> Array:
    """In that type, or a wider one if they need it. 32 bits wrap, as sums do."""
    kinds = (kind for kind in (least, np.int16) if np.array_equal(values.astype(kind), values))
    return values.astype(next(kinds, np.int32))


def step_number(code: Source, count: int) -> Expr:
    return code.let("step", maximum(minimum(TRIP[0], count - 1), 0), INDEX)


def form_in_registers(code: Assembly, count: int) -> list[Register]:
    """The first words at the last argument, whose register is then one of theirs."""
    row = code.arguments[-1]
    registers = [*(code.take(_BUT_LR) for _ in range(count - 1)), row]
    for column, register in enumerate(registers):
        code.load(row, WORD * column, into=register)
    return registers


@dataclass(frozen=True)
class VaryingKernel(Kernel):
    """A family in C is not weighed where a subclass of it, with assembly for the core, takes the node."""

    @classmethod
    def outdone_by(cls, node: Node) -> tuple[type[Kernel], ...]:
        return tuple(cls.__subclasses__())


class Frame:
    """A kernel in the making. `tables` has its arguments by name, and `step` is the number of the step."""

    def __init__(
        self, steps: Sequence[Node], target: Target, constants: dict[str, Array], has_scratch: bool = False
    ) -> None:
        self._size = steps[0].output.size
        self._has_long_products = target.has(Feature.THUMB2) or not target.has(Feature.THUMB)
        self._constants = constants | ({"ranges": np.array([*map(_range, steps)], np.int8)} if clamps(steps) else {})
        parameters: list[str | Expr] = [f"const int8_t *{n}" for n in ("first", "second")[: len(steps[0].activations)]]
        parameters += [TRIP, "int8_t *output"]
        parameters += [variable(n, f"const {table.dtype}_t *", Region.WEIGHTS) for n, table in self._constants.items()]
        self.code = Portable(target, [*parameters, "void *scratch"] if has_scratch else parameters)
        self.tables = {str(argument.detail): argument for argument in self.code.arguments}
        self.step = step_number(self.code, len(steps))
        self._ends = self.row("ranges", "lowest highest") if "ranges" in self._constants else None

    def start(self, table: str, index: Expr | None = None) -> Expr:
        """Of the step's row."""
        return self.tables[table] + (self.step if index is None else index) * int(self._constants[table].shape[1])

    def row(self, table: str, names: str, index: Expr | None = None) -> list[Expr]:
        """The first columns of the step's row, as variables."""
        start = self.start(table, index)
        type_ = "uint32_t" if self._constants[table].dtype == np.uint32 else INDEX
        return [self.code.let(name, start[column], type_) for column, name in enumerate(names.split())]

    def rough_high_word(self, first: Expr, second: Expr) -> Expr:
        """Of their product, and at most two less. The second is not negative."""
        if self._has_long_products:
            return (first.cast("int64_t") * second >> 32).cast(INDEX)
        a, b = (self.code.named(name, value) for name, value in (("a", first), ("b", second)))
        return (a >> 16) * (b >> 16) + ((a >> 16) * b.cast("uint16_t") >> 16) + (a.cast("uint16_t") * (b >> 16) >> 16)

    def store(self, index: Term, value: Expr, zero: Expr | None = None) -> None:
        """Of a variable, which is changed."""
        if zero is not None:
            self.code.set(value, value + zero)
        if self._ends:
            self.code.set(value, minimum(maximum(value, self._ends[0]), self._ends[1]))
        else:
            self.code.clamp(value, -128, 127)
        self.code.set(self.tables["output"][index], value.cast("int8_t"))

    def elements(self, operands: Sequence[Expr], body: Callable[..., None], unroll: int = _UNROLL) -> None:
        """`body` gets an element's index, and a variable with each operand's value there."""
        code, whole = self.code, self._size - self._size % unroll

        def group(indices: Sequence[Term]) -> None:
            values = [[code.let("value", operand[index], INDEX) for operand in operands] for index in indices]
            for index, own in zip(indices, values, strict=True):
                body(index, *own)

        if whole:
            with code.each("i", whole, unroll) as first:
                group([first + lane for lane in range(unroll)])
        group(range(whole, self._size))

    def finish(self) -> Built:
        return self.code.built(*self._constants.values())
