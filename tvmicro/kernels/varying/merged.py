"""Any other layer, in any type: the steps' generic kernels merged, with the numbers in which they differ in a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from tvmicro.ctext import c_type
from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import SYMBOL, Built, Kernel
from tvmicro.kernels.generic.family import Generic, computation_of
from tvmicro.kernels.varying.common import TRIP, VaryingKernel, narrowest, step_number
from tvmicro.machine.assembly import WORD
from tvmicro.machine.expr import INDEX, Expr, declared, variable
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Region
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target


def _with_numbers(part: Any, swap: Callable[[Expr], Expr]) -> Any:
    """Statements or an expression, in which each integer that fits a word is swapped, always in the same order."""
    if isinstance(part, Expr):
        if part.number is not None:
            return swap(part) if -(2**31) <= part.number < 2**31 else part
        return replace(part, operands=_with_numbers(part.operands, swap)) if part.operands else part
    if isinstance(part, tuple):
        return getattr(part, "_make", tuple)([_with_numbers(member, swap) for member in part])
    return part


@dataclass
class _Variant:
    """Steps whose kernels differ only in numbers and in the contents of constants."""

    outline: object
    steps: list[int] = field(default_factory=list)
    kernels: list[Built] = field(default_factory=list)
    numbers: list[list[int | None]] = field(default_factory=list)

    def merged(self, name: str) -> tuple[Function, list[Array]]:
        """With a table for each parameter after the tensors, which has a row for each step or one for all."""
        first, numbers = self.kernels[0], np.array(self.numbers, np.int64)
        differs = (numbers != numbers[0]).any(0)
        columns, places = np.unique(numbers[:, differs], axis=1, return_inverse=True)
        table, parameters = narrowest(columns, np.int8), list(first.function.parameters)
        constants = [_rows(own) for own in zip(*(kernel.packed().constants for kernel in self.kernels), strict=True)]
        row = variable("own_numbers", f"const {table.dtype}_t *", Region.WEIGHTS)
        if table.size:
            parameters.insert(len(parameters) - bool(first.scratch), row)
            constants.append(table)
        code = Source(name, parameters)
        loaded = [code.let("own_number", row[column], INDEX) for column in range(table.shape[1])]
        varies, place = iter(differs), iter(places.ravel())
        code.add(*_with_numbers(first.function.body, lambda n: loaded[next(place)].cast(n.type) if next(varies) else n))
        return code.finish(), constants


def _rows(constants: Sequence[Array]) -> Array:
    """Each starts at a word."""
    rows = np.array([constant.ravel() for constant in constants])
    is_shared = len({row.tobytes() for row in rows}) == 1
    return rows[:1] if is_shared else np.pad(rows, [(0, 0), (0, -rows[0].nbytes % WORD // rows.itemsize)])


def _variants(kernels: Sequence[Built]) -> list[_Variant]:
    variants: list[_Variant] = []
    numbers: list[int | None] = []

    def blank(number: Expr) -> Expr:
        numbers.append(number.number)
        return replace(number, detail=0)

    for step, kernel in enumerate(kernels):
        numbers, sizes = [], [constant.nbytes for constant in kernel.constants]
        outline = kernel.function.parameters, _with_numbers(kernel.function.body, blank), sizes
        if not (variant := next((variant for variant in variants if variant.outline == outline), None)):
            variants.append(variant := _Variant(outline))
        variant.steps.append(step)
        variant.kernels.append(kernel)
        variant.numbers.append(numbers)
    return variants


def _as_convolution(step: Node) -> Node:
    """Of a dense layer. It lies the same in memory, and its generic kernel has the core's dot products."""
    if not isinstance(step.op, ops.Dense):
        return step
    data, weights, result = (replace(t, shape=(t.shape[0], 1, 1, t.shape[1])) for t in (*step.inputs[:2], step.output))
    filters = replace(weights, data=weights.value.reshape(weights.shape))
    return Node(ops.Conv(clamp=step.op.clamp), (data, filters, step.inputs[2]), (result,))


@lru_cache(256)
def _merge(steps: tuple[Node, ...], target: Target) -> Built:
    kernels = [computation_of(_as_convolution(step), target).built for step in steps]
    variants, scratch = _variants(kernels), max(kernel.scratch for kernel in kernels)
    merged = [variant.merged(f"{SYMBOL}_variant{number}") for number, variant in enumerate(variants)]
    choices = np.zeros((len(steps), 2), np.int32)  # each step's variant, and its place among that one's steps
    for number, variant in enumerate(variants):
        choices[variant.steps] = [(number, place) for place in range(len(variant.steps))]
    tables = [narrowest(choices, np.int8), *(table for _, own in merged for table in own)]
    distinct = {(table.dtype, table.tobytes()): table for table in tables}
    pointers = {
        key: variable(f"table{number}", f"const {c_type(key[0])} *", Region.WEIGHTS)
        for number, key in enumerate(distinct)
    }
    *inputs, output = kernels[0].function.parameters[: len(steps[0].activations) + 1]
    room = [declared("void *scratch")] if scratch else []
    code = Source(SYMBOL, [*inputs, TRIP, output, *pointers.values(), *room])
    choice = next(iter(pointers.values()))
    if variants[1:] or any(len(table) > 1 for table in tables[1:]):
        choice = code.let("choice", choice + step_number(code, len(steps)) * 2)
    for number, (variant, (function, own)) in enumerate(zip(variants, merged, strict=True)):
        rows = (pointers[t.dtype, t.tobytes()] + choice[1] * (t.shape[1] if len(t) > 1 else 0) for t in own)
        with code.when(choice[0].equals(number) if variants[1:] else None, len(variant.steps) / len(steps)):
            code.call(function, *inputs, output, *rows, *(room if variant.kernels[0].scratch else []))
    helpers = dict.fromkeys(helper for kernel in kernels for helper in kernel.helpers)
    return Built(code.finish(), tuple(distinct.values()), scratch, helpers=tuple(helpers))


@dataclass(frozen=True)
class MergedGeneric(Kernel):
    family = "generic_varying"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        for step in node.op.steps[:1] if isinstance(node.op, ops.Varying) and not target.has(Feature.GPU) else ():
            if len(step.outputs) == 1 and any(Generic.candidates(step, target)):
                yield cls()

    @classmethod
    def outdone_by(cls, node: Node) -> tuple[type[Kernel], ...]:
        return (VaryingKernel,)

    @property
    def is_compact(self) -> bool:
        return True

    def in_place(self, node: Node) -> bool:
        assert isinstance(node.op, ops.Varying)
        return Generic().in_place(node.op.steps[0])

    def build(self, node: Node, target: Target) -> Built:
        assert isinstance(node.op, ops.Varying)
        return _merge(node.op.steps, target)
