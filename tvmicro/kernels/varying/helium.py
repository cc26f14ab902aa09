"""The inner loops of all the layers, in Helium."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.kernels.fixed_point import Addition, Requantization
from tvmicro.kernels.helium.common import VECTOR, VECTORS, Helium, block_starts
from tvmicro.kernels.helium.layer import in_blocks, interleaved
from tvmicro.kernels.helium.products import NOTHING, Filler, multiply
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.kernels.helium.runs import Span, spans
from tvmicro.kernels.stream import Field, Run
from tvmicro.kernels.varying.common import OPERANDS, form_in_registers, narrowest
from tvmicro.kernels.varying.gains import Gains
from tvmicro.machine.assembly import WORD
from tvmicro.machine.ir import Function
from tvmicro.machine.isa.arm import ODD, R
from tvmicro.machine.operands import Address, Bank, Holder, Lane, Region, Register
from tvmicro.targets import Target

RIGHT_SHIFTS = range(1, 12)  # of a product, whose ties a factor can move
_TOP = 24  # the place of a word's upper byte
_MOST_DEPTH = 64 * VECTOR  # so that a loop reaches its start
_NEAR = 24  # vectors of weights, which an offset from the fields before them reaches


@lru_cache(64)
def sum_routine(target: Target, size: int) -> Function:
    code = Helium(target, "KERNEL_sum", OPERANDS, "`weights` has two factors, an offset and a shift.")
    (first, second, out, _), (p, q, offset, shift) = code.arguments, form_in_registers(code, 4)
    factor = code.vector("vdup.32", p, into=code.take(VECTORS))
    code("rsb", shift, _TOP, into=shift)
    for span in spans(code, size, WORD, 2):
        code.do("vmlas.s32", total := span.read(first), factor, offset)
        code.do("vmla.s32", total, span.read(second), q)
        code.do("vqshl.s32", total, shift)
        span.write(code.vector("vshr.s32", total, _TOP), out)
    return code.finish()


def full_sum(target: Target, size: int, additions: Sequence[Addition]) -> tuple[Function, Array]:
    """With all of TFLM's roundings. It has too many numbers for registers, and reads a row of the table as it goes."""
    code = Helium(target, "KERNEL_full_sum", OPERANDS, "`weights` has zero points, multipliers and shifts.")
    (*sources, out, row), columns = code.arguments, dict[tuple[int, ...], int]()

    def own(numbers: Iterable[int]) -> Holder:
        return code.load(row, WORD * columns.setdefault(tuple(numbers), len(columns)))

    def rescaled(values: Holder, scalings: Sequence[tuple[int, int]]) -> Holder:
        multipliers, shifts = np.array(scalings).T
        for name, numbers in Rescale.of(Requantization(multipliers, shifts, 0, -128, 127), 32).steps:
            Rescale.apply(code, name, values, own(numbers))
        return values

    def operand(values: Holder, n: int) -> Holder:
        centred = code.vector("vsub.i32", values, own(each.zero_points[n] for each in additions))
        return rescaled(code.vector("vshl.i32", centred, Addition.LEFT_SHIFT), [each.scalings[n] for each in additions])

    for span in spans(code, size, WORD, 1):
        operands = [operand(span.read(source), n) for n, source in enumerate(sources)]
        total = code.vector("vadd.i32" if additions[0].sign > 0 else "vsub.i32", *operands)
        rescaled(total, [(each.multiplier, each.shift) for each in additions])
        code.update("vqadd.s32", total, own(each.zero_point for each in additions))
        span.write(code.vector("vshr.s32", code.vector("vqshl.s32", total, _TOP), _TOP), out)
    return code.finish(), np.array(list(columns), np.int32).T.copy()


def product_form(zero_points: Array, multipliers: Array, shifts: Array) -> Array:
    """For each step. A second factor just above the shift's own pushes ties away from zero."""
    return np.column_stack([zero_points, multipliers, (1 << 31 + shifts) + 1]).astype(np.int32)


@lru_cache(64)
def product_routine(target: Target, size: int) -> Function:
    code = Helium(target, "KERNEL_product", OPERANDS, "`weights` has three zero points and two factors.")
    (*sources, out, _), (*zeros, zero, first, second) = code.arguments, form_in_registers(code, 5)
    for span in spans(code, size, VECTOR // 2, 2):
        centred = [code.vector("vsub.i16", span.read(source), own) for source, own in zip(sources, zeros, strict=True)]
        even, odd = halves = [code.vector(f"vmull{half}.s16", *centred) for half in "bt"]
        for factor in (first, second):
            for products in halves:
                code.update("vqrdmulh.s32", products, factor)
        code.do("vqmovnb.s32", even, even)
        code.do("vqmovnt.s32", even, odd)
        span.write(code.vector("vqmovnb.s16", code.vector("vqadd.s16", even, zero)), out)
    return code.finish()


@lru_cache(64)
def staircase_routine(target: Target, size: int, shift: int, end: int | None) -> Function:
    parameters = ["const int8_t *in", "int8_t *out", "const int32_t *cells", "const int32_t *weights"]
    code = Helium(target, "KERNEL_climb", parameters, "`weights` has a slope and an offset.")
    (source, out, cells, _), (slope, offset) = code.arguments, form_in_registers(code, 2)
    factor = code.vector("vdup.32", slope, into=code.take(VECTORS))
    ends = {} if end is None else {"vmax.s32": code.kept(0, VECTORS), "vmin.s32": code.kept(end, VECTORS)}
    for span in spans(code, size, WORD, 2):
        code.do("vmlas.s32", place := span.read(source), factor, offset)
        for name, bound in ends.items():
            code.update(name, place, bound)
        entry = code.look_up(cells, code.vector("vshr.u32", place, shift))
        span.write(code.vector("vshr.s32", code.vector("vadd.i32", entry, place), shift), out)
    return code.finish()


@lru_cache(64)
def table_routine(target: Target, size: int) -> Function:
    parameters = ["const int8_t *in", "int8_t *out", "const int8_t *weights"]
    code = Helium(target, "KERNEL_look_up", parameters, "Looks up each byte, as an unsigned one.")
    source, out, table = code.arguments
    for span in spans(code, size, VECTOR, 1):
        span.write(code.vector("vldrb.u8", Address(table, by=span.read(source))), out)
    return code.finish()


class DenseTables(NamedTuple):
    """All that a dense layer reads beside its weights."""

    by_unit: dict[str, Array]
    by_step: dict[str, Array]
    by_both: dict[str, Array]
    bias_bits: int

    @property
    def forms(self) -> Array:
        return np.column_stack(list(self.by_step.values())).astype(np.int32)


def dense_tables(steps: tuple[Node, ...], gains: Gains) -> DenseTables | None:
    """A multiplier is the product of its step's ratio and its unit's share, normalised, plus a correction."""
    (multipliers, shifts), biases = gains.listed.transpose(2, 0, 1), gains.biases
    tables = DenseTables({}, {}, {}, biases.headroom + 1)
    if shifts.max() >= 0 or not 0 < steps[0].inputs[1].shape[1] <= _MOST_DEPTH:
        return None
    if multipliers.shape[1] == 1:
        tables.by_step.update(multiplier=multipliers[:, 0], shift=shifts[:, 0])
    else:
        fractions, exponents = np.frexp(gains.largest)
        ratios = np.minimum(np.ldexp(fractions, 31) + 2, 2**31 - 1).astype(np.int64)
        products = np.multiply.outer(ratios, gains.shares) >> 31
        zeros = 31 - np.frexp(products)[1]
        if not np.array_equal(exponents[:, None] - zeros, shifts):
            return None
        tables.by_step.update(ratio=ratios, exponent=exponents)
        tables.by_unit.update(shares=gains.shares)
        tables.by_both.update(corrections=narrowest(multipliers - (products << zeros), np.int8))

    totals = steps[0].inputs[1].value.sum(1, np.int64)
    negated = -np.array([step.inputs[0].zero_point for step in steps])
    folded = biases.listed + np.multiply.outer(negated, totals)
    if (folded == folded[0]).all():
        tables.by_unit.update(biases=folded[0])
    elif len(biases.listed) > 1 and not biases.factors:
        tables.by_both.update(biases=narrowest(folded, np.int8))
    else:
        tables.by_step.update(negated_zero=negated)
        tables.by_unit.update(totals=totals)
        if biases.factors:
            tables.by_step.update(bias_factor=biases.factors.by_step)
            tables.by_unit.update(bias_factors=biases.factors.by_unit)
        elif biases.listed.any():
            tables.by_unit.update(biases=biases.listed[0])
    tables.by_step.update(zero=np.array([step.output.zero_point for step in steps]))
    return tables


def dense_weights(matrix: Array, tables: DenseTables) -> Array:
    units = np.minimum(np.arange(len(matrix) + -len(matrix) % WORD), len(matrix) - 1).reshape(-1, WORD)
    weights = Field(VECTOR * len(block_starts(matrix.shape[1])), lambda: interleaved(in_blocks(matrix, VECTOR), units))
    fields = {name: Field(WORD, values[units].copy) for name, values in tables.by_unit.items()}
    return Run(len(units), weights=weights, **fields).pack()


def dense_routine(target: Target, units: int, depth: int, tables: DenseTables) -> Function:
    return _Dense(target, depth, tables).all_units(units)


class _Dense(Helium):
    """The sums of four units are made between the instructions that requantise the four before them."""

    def __init__(self, target: Target, depth: int, tables: DenseTables) -> None:
        parameters = ["const int8_t *in", "int8_t *out", "const int32_t *weights", "const int32_t *form"]
        parameters += [f"const {table.dtype}_t *{name}" for name, table in tables.by_both.items()]
        super().__init__(target, "KERNEL_dense", parameters, f"`form` has the step's {', '.join(tables.by_step)}.")
        self._depth, self._tables, (self._source, self._out, self._weights, self._form) = depth, tables, self.arguments
        self.points(self._form, Region.WEIGHTS)
        self._rows = {
            name: self.points(self.fetch(self.stacked_argument(place), self.take(ODD)), Region.WEIGHTS)
            for place, name in enumerate(tables.by_both, len(self.arguments))
        }
        self._held: dict[str, Holder] = {}
        if "exponent" in tables.by_step:
            self._held["exponent"] = self.vector("vdup.32", self._scalar("exponent"), into=self.take(VECTORS))
        # One odd register is left for the other scalars. The even ones are for four sums, the loop and one more.
        banks: list[Bank | Register] = [R[4], *[ODD] * (self.free(ODD) - 1)]
        for name, bank in zip((name for name in tables.by_step if name != "exponent"), banks, strict=False):
            self._held[name] = self.load(self._form, self._column(name), into=self.take(bank))
        self._inputs: dict[int, Holder] = {}
        if depth < VECTOR:
            self.mask(depth)
            self._inputs = {0: self.load_part(self._source)}
        elif depth <= 2 * VECTOR:
            self._inputs = {start: self._operand(start) for start in block_starts(depth)}

    def all_units(self, units: int) -> Function:
        held, sums, (trips, last) = self._inputs.values(), self.take(VECTORS), divmod(units - 1, WORD)
        self._multiply(sums, 0, NOTHING)
        if trips:
            with self.counted(trips, held):
                steps = self._requantize(sums, Span(self, WORD, WORD))
                self._multiply(sums, len(self._tables.by_unit), Filler(steps, 3 * len(self._tables.by_step)))
        if last + 1 < WORD:
            self.mask(last + 1, 32)
        list(self._requantize(sums, Span(self, WORD, last + 1)))
        return self.finish()

    def _column(self, name: str) -> int:
        return WORD * list(self._tables.by_step).index(name)

    def _scalar(self, name: str) -> Holder:
        return self._held.get(name) or self.load(self._form, self._column(name), into=ODD)

    def _field(self, name: str) -> Holder:
        return self.load_vector(self._weights, VECTOR * list(self._tables.by_unit).index(name))

    def _own(self, name: str) -> Holder:
        return Span(self, WORD, WORD).read(self._rows[name], self._tables.by_both[name].itemsize)

    def _operand(self, at: int) -> Holder:
        """An input by its offset, or weights by the complement of theirs."""
        if at < 0:
            return self.load_vector(self._weights, ~at)
        return self._inputs.get(at) or self.load_vector(self._source, at, self._depth % WORD == 0)

    def _multiply(self, into: Holder, fields: int, filler: Filler) -> None:
        """The weights lie beyond so many fields of the tile before."""
        starts, sums = np.repeat(block_starts(self._depth), WORD).tolist(), dict[int, Holder]()
        products = [(n % WORD, start, ~(VECTOR * (fields + n))) for n, start in enumerate(starts)]
        multiply(self, sums, products[:_NEAR], self._operand, filler=filler)
        multiply(self, sums, products[_NEAR:], self._operand)
        self.advance(self._weights, VECTOR * (fields + len(products)))
        for low in (0, 1):
            self.do("vmov", Lane(into, low + 2), Lane(into, low), sums[low], sums[low + 2])

    def _requantize(self, total: Holder, span: Span) -> Iterator[None]:
        by_unit, _, by_both, bias_bits = self._tables
        if "biases" in by_unit | by_both:
            self.update("vadd.i32", total, (self._field if "biases" in by_unit else self._own)("biases"))
            yield
        if "bias_factors" in by_unit:
            bias = self.vector("vqdmulh.s32", self._field("bias_factors"), self._scalar("bias_factor"))
            yield
            self.update("vrshr.s32", bias, bias_bits)
            yield
            self.update("vadd.i32", total, bias)
            yield
        if "totals" in by_unit:
            self.do("vmla.s32", total, self._field("totals"), self._scalar("negated_zero"))
            yield
        if "shares" in by_unit:
            multiplier = self.vector("vqdmulh.s32", self._field("shares"), self._scalar("ratio"))
            yield
            shift = self.vector("vcls.s32", multiplier)
            yield
            self.update("vshl.s32", multiplier, shift)
            yield
            self.update("vadd.i32", multiplier, self._own("corrections"))
            yield
            self.vector("vsub.i32", self._scalar("exponent"), shift, into=shift)
        else:
            multiplier, shift = self._scalar("multiplier"), self._scalar("shift")
        self.update("vqrdmulh.s32", total, multiplier)
        yield
        self.update("vqdmlah.s32", total, self("mov", 1, into=ODD))  # takes one from negative values, for their ties
        yield
        Rescale.apply(self, "vrshl", total, shift, is_scalar="shares" not in by_unit)
        yield
        raised = self.vector("vadd.i32", total, self._scalar("zero"))
        yield
        self.update("vqshl.s32", raised, _TOP)
        yield
        span.write(self.vector("vshr.s32", raised, _TOP), self._out)
