"""Layers of a rolled-up int8 network. One piece of code serves all steps, and loads each one's scalars from a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.fixed_point import Addition, Requantization, quantize_multiplier, stored_range
from tvmicro.kernels.helium.common import VECTOR, VECTORS, Helium, block_starts
from tvmicro.kernels.helium.layer import in_blocks, interleaved
from tvmicro.kernels.helium.products import collect, multiply
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.kernels.helium.runs import Span, spans
from tvmicro.kernels.stream import Field, Run, Stream
from tvmicro.kernels.varying.common import biases_of, is_arithmetic, steps_of
from tvmicro.machine.assembly import WORD
from tvmicro.machine.isa.arm import LOW, ODD
from tvmicro.machine.operands import Bank, Holder, Region, Register, Shift
from tvmicro.targets import Feature, Target

_COLUMNS = 16
_MAX_DEPTH = 16 * VECTOR
_BYTES = Rescale((), 0, -128, 127, 8)


class _Stepped(Helium):
    """Its parameters are the activations, the step's number, the output, the table, and then `constants`."""

    def __init__(self, target: Target, steps: Sequence[Node], purpose: str, *constants: str) -> None:
        given = [f"const int8_t *{name}" for name in ("first", "second")[: len(steps[0].activations)]]
        parameters = [*given, "const int32_t *trip", "int8_t *out", "const int32_t *table", *constants]
        super().__init__(target, "KERNEL", parameters, purpose)
        self._steps, self._columns, self._count = steps, dict[bytes, int](), len(given)
        *self.sources, self.step, self.to = self.arguments[: len(given) + 2]
        self.load(self.step, into=self.step)
        self.do("bic", self.step, self.step, self.step, Shift("asr", 31))
        self.limit(self.step, len(steps) - 1)
        self._row = self.constant_at(0, WORD * _COLUMNS)

    def constant_at(self, index: int, pitch: int, bank: Bank = LOW) -> Register:
        """A pointer to the step's row of a constant, counted from the table."""
        place = self._count + 2 + index
        is_given = place < len(self.arguments)
        pointer = self.arguments[place] if is_given else self.take(bank)
        if not is_given:
            self.fetch(self.stacked_argument(place), pointer)
        if pitch:
            self.do("mla", pointer, self.step, self.constant(pitch), pointer)
        self.points(pointer, Region.WEIGHTS)
        return pointer

    def scalar(self, values: Array | Sequence[int]) -> Holder:
        """The step's own of these."""
        column = self._columns.setdefault(np.asarray(values).astype(np.int32).tobytes(), len(self._columns))
        return self.load(self._row, WORD * column, into=ODD)

    def table(self) -> Array:
        columns = np.stack([np.frombuffer(column, np.int32) for column in self._columns], axis=1)
        return np.pad(columns, ((0, 0), (0, _COLUMNS - len(self._columns))))

    def rescale(self, values: Holder, gains: Sequence[tuple[int, int]], bits: int = 8) -> None:
        multipliers, shifts = np.array(gains).T
        for name, parameters in Rescale.of(Requantization(multipliers, shifts, 0, -128, 127), bits).steps:
            Rescale.apply(self, name, values, self.scalar(parameters))

    def write(self, span: Span, values: Holder) -> None:
        """With each step's zero point and clamp."""
        results = [(step.op, step.output) for step in self._steps]
        self.update("vqadd.s32", values, self.scalar([result.zero_point for _, result in results]))
        _BYTES.narrow(self, [values], iter(()))
        clamps = ((op.clamp, t) for op, t in results if isinstance(op, ops.Binary | ops.Dense))
        ends = np.array([stored_range(clamp, t.dtype, t.scale, t.zero_point) for clamp, t in clamps]).T
        for name, bounds, end in zip(("vmax.s8", "vmin.s8"), ends, (-128, 127), strict=True):
            if (bounds != end).any():
                self.update(name, values, self.vector("vdup.8", self.scalar(bounds)))
        span.write(values, self.to)


@dataclass(frozen=True)
class HeliumVaryingArithmetic(Kernel):
    family = "arithmetic_varying_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if is_arithmetic(node):
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        steps = steps_of(node)
        operands, result, kind = steps[0].inputs, steps[0].output, steps[0].op.name
        fixed = [np.broadcast_to(tensor.value, result.shape).ravel() for tensor in operands if tensor.is_constant]
        code = _Stepped(
            target, steps, f"Computes {kind} with a step's scales.", *("const int8_t *fixed" for _ in fixed)
        )
        sources = iter(code.sources)
        pointers = [code.constant_at(1, 0) if tensor.is_constant else next(sources) for tensor in operands]
        code.release(code.step)
        for span in spans(code, result.size, WORD, 1):
            a, b = values = [
                code.vector("vsub.i32", span.read(pointer), code.scalar([step.inputs[n].zero_point for step in steps]))
                for n, pointer in enumerate(pointers)
            ]
            if kind == "mul":
                gains = [quantize_multiplier(s.inputs[0].scale * s.inputs[1].scale / s.output.scale) for s in steps]
            else:
                additions = list(map(Addition.of, steps))
                gains = [(addition.multiplier, addition.shift) for addition in additions]
                for n, operand in enumerate(values):
                    code.update("vshl.i32", operand, Addition.LEFT_SHIFT)
                    code.rescale(operand, [addition.scalings[n] for addition in additions], 32)
            code.rescale(total := code.vector(f"v{kind}.i32", a, b), gains)
            code.write(span, total)
        return Built(code.finish(), (code.table(), *fixed))


class _Gains(NamedTuple):
    """A multiplier is the upper word of its step's ratio times its unit's scale, normalised, plus a correction."""

    ratios: tuple[Array, Array]  # 32 bits of each, and its exponent
    scales: tuple[Array, Array]
    corrections: Array


@lru_cache(maxsize=64)
def _gains(steps: tuple[Node, ...]) -> _Gains | None:
    def split(reals: Array) -> tuple[Array, Array]:
        fractions, exponents = np.frexp(reals)
        return np.ldexp(fractions, 32).astype(np.uint64), exponents

    weights = steps[0].inputs[1]
    assert weights.quantization
    own = np.broadcast_to(weights.quantization.scales, weights.shape[:1])
    ratios, scales = split(np.array([step.inputs[0].scale / step.output.scale for step in steps])), split(own)
    fractions, shifts = np.frexp([step.inputs[0].scale * own / step.output.scale for step in steps])
    products = (np.multiply.outer(ratios[0], scales[0]) >> 32).astype(np.int64)
    zeros = (products < 2**31).astype(int)
    multipliers = np.floor(np.ldexp(fractions, 31) + 0.5).astype(np.int64)
    is_same_shift = (np.add.outer(ratios[1], scales[1]) - zeros == shifts).all() and (products >= 2**30).all()
    if not (is_same_shift and multipliers.max() < 2**31 and shifts.min() >= -31 and shifts.max() < 0):
        return None
    return _Gains(ratios, scales, (multipliers - (products << zeros >> 1)).astype(np.int8))


@dataclass(frozen=True)
class HeliumVaryingDense(Kernel):
    family = "dense_varying_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        steps = steps_of(node)
        if steps and isinstance(steps[0].op, ops.Dense) and len({step.inputs[1].quantization for step in steps}) == 1:
            weights = steps[0].inputs[1]
            is_symmetric = weights.quantization and not any(weights.quantization.zero_points)
            if is_symmetric and 0 < weights.shape[1] <= _MAX_DEPTH and _gains(steps):
                yield cls()

    def build(self, node: Node, target: Target) -> Built:
        steps, gains = steps_of(node), _gains(steps_of(node))
        assert gains
        (batch, depth), units = steps[0].inputs[0].shape, steps[0].output.shape[1]
        biases = biases_of(steps)
        constants = "const int32_t *weights", "const int8_t *corrections", f"const {biases.dtype}_t *biases"
        code, run = _Stepped(target, steps, "A dense layer with a step's scales.", *constants), _run(steps[0], gains)
        (source,), item = code.sources, biases.itemsize
        corrections, bias = code.constant_at(2, units), code.constant_at(3, units * item if len(biases) > 1 else 0)
        code.release(code.step)
        weights, ratio = code.constant_at(1, 0), code.take(VECTORS)
        code.vector("vdup.32", code.scalar(gains.ratios[0]), into=ratio)

        def field(name: str) -> Holder:
            return code.load_vector(weights, run.offset(name))

        with code.repeat(batch):
            if depth < VECTOR:
                code.mask(depth)
            held = [code.load_part(source)] if depth < VECTOR else []
            code.flush(held)
            for span in spans(code, units, WORD, 1, *held):
                total = _sums(code, depth, weights, source, held)
                code.update("vadd.i32", total, span.read(bias, item))
                code.do("vmla.s32", total, field("totals"), code.scalar([-step.inputs[0].zero_point for step in steps]))
                product = code.vector("vmulh.u32", field("scales"), ratio)
                zeros = code.vector("vclz.i32", product)
                normal = code.vector("vshr.u32", code.vector("vshl.u32", product, zeros), 1)
                code.update("vqrdmulh.s32", total, code.vector("vadd.i32", normal, span.read(corrections)))
                shifts = code.vector("vsub.i32", field("exponents"), zeros)
                code.update("vadd.i32", shifts, code.scalar(gains.ratios[1]))
                code.update("vqadd.s32", total, code.vector("vshr.s32", total, 31))  # so ties round away from zero
                code.update("vrshl.s32", total, shifts)
                code.write(span, total)
                code.advance(weights, run.stride)
            for pointer, back in (
                (source, -depth),
                (weights, run.tiles * run.stride),
                (bias, units * item),
                (corrections, units),
            ):
                code.advance(pointer, -back)
        return Built(code.finish(), (code.table(), Stream(run), gains.corrections, biases))


def _sums(code: Helium, depth: int, weights: Holder, source: Holder, held: list[Holder]) -> Holder:
    """Of four units. An operand is the offset of an input, or the complement of that of some weights."""

    def load(at: int) -> Holder:
        if at < 0:
            return code.load_vector(weights, ~at)
        return held[0] if held else code.load_vector(source, at, depth % WORD == 0)

    sums: dict[int, Holder] = {}
    products = [
        (n, start, ~(VECTOR * (WORD * k + n))) for k, start in enumerate(block_starts(depth)) for n in range(WORD)
    ]
    multiply(code, sums, products, load)
    return collect(code, sums)[0]


def _run(step: Node, gains: _Gains) -> Run:
    matrix = step.inputs[1].value
    units = np.minimum(np.arange(len(matrix) + -len(matrix) % WORD), len(matrix) - 1).reshape(-1, WORD)
    return Run(
        len(units),
        weights=Field(
            VECTOR * len(block_starts(matrix.shape[1])), lambda: interleaved(in_blocks(matrix, VECTOR), units)
        ),
        totals=Field(WORD, lambda: matrix.sum(axis=1, dtype=np.int32)[units]),
        scales=Field(WORD, lambda: gains.scales[0][units]),
        exponents=Field(WORD, lambda: gains.scales[1][units]),
    )
