"""ADD, SUB, MUL and SQUARED_DIFFERENCE of int8 or int16, in any shapes that broadcast."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from tvmicro.graph import Node, Tensor, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.dsp.add import DspAdd
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.dsp_activations.rescale import Finish, Held, Rescale, Step, reach
from tvmicro.kernels.elementwise import Level, is_quantized, levels
from tvmicro.kernels.fixed_point import Addition
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.operands import Holder, Region, Shift
from tvmicro.targets import Feature, Target

_AFFINE_FROM = 256  # elements, where the search is worth its time


class _Steps(NamedTuple):
    """What is done to each operand alone, which a loop does once for one that it does not move along, and to both."""

    first: Step
    second: Step
    combine: Callable[[Holder, Holder], Holder]


_Plan = Callable[[Held], _Steps]


def _centring(held: Held, tensor: Tensor, bits: int) -> Step:
    """Less the zero point, and shifted left."""
    code = held.code
    if not bits:
        return lambda x: code.add(x, -tensor.zero_point)
    if not tensor.zero_point:
        return lambda x: code("lsl", x, bits)
    offset = held.constant(-tensor.zero_point << bits)
    return lambda x: code("add", offset, x, Shift("lsl", bits))


def _product(node: Node, op: ops.Binary) -> _Plan | None:
    (a, b), result = node.inputs, node.output
    if not (finish := Finish.of(a.scale * b.scale / result.scale, reach(a) * reach(b), result, op.clamp)):
        return None

    def plan(held: Held) -> _Steps:
        last = finish.step(held)
        centrings = _centring(held, a, 0), _centring(held, b, finish.rescale.raised_by)
        return _Steps(*centrings, lambda x, y: last(held.code("mul", x, y)))

    return plan


def _affine(node: Node, op: ops.Binary) -> _Plan | None:
    """Two products and a shift, where that is proven for all pairs."""
    if op.kind != "add" or node.output.dtype.itemsize > 1 or node.output.size < _AFFINE_FROM:
        return None
    if not (form := (addition := Addition.of(node)).affine()):
        return None
    epilogue = Epilogue("fitted", addition.zero_point, addition.low, addition.high)
    offset = form.offset - (epilogue.lowered_by << form.shift)
    if abs(offset) + 128 * (abs(form.first) + abs(form.second)) >= 2**31 and epilogue.lowered_by:
        return None

    def plan(held: Held) -> _Steps:
        code, (first, second, start) = held.code, map(held.constant, (form.first, form.second, offset))
        return _Steps(
            lambda x: code("mla", x, first, start),
            lambda y: y,
            lambda x, y: epilogue.saturate(code, code("mla", y, second, x), form.shift),
        )

    return plan


def _stepwise(node: Node, op: ops.Binary) -> _Plan | None:
    """TFLM's own steps: both are brought to one finer scale, which for the coarser of them is a shift."""
    result, squares = node.output, op.kind == "squared_difference"
    headroom, power = {1: (20, 7), 2: (15, 0)}[result.dtype.itemsize][squares], 1 + squares
    unit = 2 * max(tensor.scale for tensor in node.inputs)
    largest = (sum(map(reach, node.inputs)) << headroom >> 1) ** power
    finish = Finish.of(unit**power / (2 ** (headroom * power) * result.scale), largest, result, op.clamp)
    finer = min(node.inputs, key=lambda tensor: tensor.scale)
    rescale = Rescale.of(finer.scale / unit, reach(finer) << headroom)
    if not (headroom and finish and rescale):
        return None

    def scaling(held: Held, tensor: Tensor) -> Step:
        if 2 * tensor.scale == unit:
            return _centring(held, tensor, headroom - 1)
        centre, apply = _centring(held, tensor, headroom + rescale.raised_by), rescale.step(held)
        return lambda x: held.code("asr", apply(centre(x)), rescale.right)

    def plan(held: Held) -> _Steps:
        code, last, raised_by = held.code, finish.step(held), finish.rescale.raised_by

        def combine(x: Holder, y: Holder) -> Holder:
            total = code("add" if op.kind == "add" else "sub", x, y)
            total = code("mul", total, total) if squares else total
            return last(code("lsl", total, raised_by) if raised_by else total)

        return _Steps(scaling(held, node.inputs[0]), scaling(held, node.inputs[1]), combine)

    return plan


def _plan(node: Node) -> _Plan | None:
    op = node.op
    if not (isinstance(op, ops.Binary) and is_quantized(node) and node.activations):
        return None
    if op.kind == "mul":
        return _product(node, op)
    return _affine(node, op) or _stepwise(node, op) if op.kind in ("add", "sub", "squared_difference") else None


@dataclass(frozen=True)
class DspBinary(Kernel):
    family = "binary_dsp"
    needs = Feature.DSP

    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if _plan(node):
            yield from (cls(unroll) for unroll in (1, 2, 4, 8) if unroll <= levels(node)[-1].length)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """A kernel that works by rows leaves the planner more room."""
        kernels = [] if any(DspAdd.candidates(node, target)) else list(cls.candidates(node, target))
        return iter(dict.fromkeys(kernels[:1] + kernels[-1:]))

    @property
    def name(self) -> str:
        return f"{self.family}_{self.unroll}"

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        item, order = node.output.dtype.itemsize, sorted((0, 1), key=lambda n: node.inputs[n].is_constant)
        parameters = [f"const int{8 * item}_t *{('first', 'second')[n]}" for n in order]
        parameters.insert(place := len(node.activations), f"int{8 * item}_t *out")
        code = Assembly(target, "KERNEL", parameters, f"Computes {node.op.name}, an element at a time.")
        to, given = code.arguments[place], code.arguments[:place] + code.arguments[place + 1 :]
        pointers, load = [given[order.index(n)] for n in (0, 1)], "ldrsb" if item == 1 else "ldrsh"
        if place == 1:
            code.points(given[1], Region.WEIGHTS)
        plan, held = _plan(node), Held(code)
        assert plan
        steps = plan(held)

        def innermost(level: Level) -> None:
            steady = {n: steps[:2][n](code.read(pointers[n], load)) for n in (0, 1) if not level.varies[n]}

            def compute(count: int) -> None:
                for _ in range(count):
                    loaded = {n: code.read(pointers[n], load) for n in (0, 1) if n not in steady}
                    operands = steady | {n: steps[:2][n](value) for n, value in loaded.items()}
                    code.store(steps.combine(operands[0], operands[1]), to, 0, "strb" if item == 1 else "strh")
                    code.advance(to, item)

            trips, rest = divmod(level.length, self.unroll)
            compute(rest)
            with code.repeat(trips, [*held, *steady.values()]):
                compute(self.unroll)

        def nest(level: Level, *inner: Level) -> None:
            """Moves each pointer past the elements that it read."""
            if not inner:
                innermost(level)
                return
            sizes = [item * math.prod(below.length for below in inner if below.varies[n]) for n in (0, 1)]
            repeated = [n for n in (0, 1) if not level.varies[n]]
            with code.repeat(level.length, held, rereads=any(node.inputs[n].is_constant for n in repeated)):
                nest(*inner)
                for n in repeated:
                    code.advance(pointers[n], -sizes[n])
            for n in repeated:
                code.advance(pointers[n], sizes[n])

        nest(*levels(node))
        return Built(code.finish(), tuple(tensor.value.ravel() for tensor in node.inputs if tensor.is_constant))
