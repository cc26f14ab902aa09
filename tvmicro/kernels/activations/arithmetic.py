"""The instructions for one operation between two quantised tensors, an element or a word at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tvmicro.graph import Node, Tensor, ops
from tvmicro.kernels.activations.elements import Elements, Step
from tvmicro.kernels.activations.rescale import Finish, Rescale, reach
from tvmicro.kernels.activations.thumb2 import raised_by
from tvmicro.kernels.dsp.add import affine_form
from tvmicro.kernels.elementwise import levels
from tvmicro.kernels.fixed_point import worthwhile_affine
from tvmicro.kernels.nodes import is_quantized
from tvmicro.machine.assembly import WORD
from tvmicro.machine.operands import Holder, Shift
from tvmicro.targets import Feature

Parts = Sequence[Holder]
_Single = tuple[Step, Step, Callable[[Holder, Holder], Holder]]


class _Steps(NamedTuple):
    """What is done to each operand alone, which a loop does once for one that it does not move along, and to both.

    `combine` gives what to store, each with its offset.
    """

    prepare: Sequence[Callable[[Holder], Parts]]
    combine: Callable[[Parts, Parts], Iterable[tuple[Holder, int]]]


class Plan(NamedTuple):
    begin: Callable[[Elements], _Steps]
    read: int  # bytes that one load takes
    written: int  # and one store


def _same(value: Holder) -> Holder:
    return value


def _one_by_one(node: Node, begin: Callable[[Elements], _Single]) -> Plan:
    def steps(each: Elements) -> _Steps:
        first, second, combine = begin(each)
        return _Steps([lambda x: [first(x)], lambda y: [second(y)]], lambda x, y: [(combine(x[0], y[0]), 0)])

    return Plan(steps, node.output.dtype.itemsize, node.output.dtype.itemsize)


def _has_whole_words(node: Node) -> bool:
    return levels(node)[-1].length * node.output.dtype.itemsize % WORD == 0


def _extreme(node: Node, op: ops.Binary, has_dsp: bool) -> Plan | None:
    if op.clamp != ops.Clamp() or len({tensor.quantization for tensor in (*node.inputs, node.output)}) > 1:
        return None

    def steps(each: Elements) -> _Steps:
        def choose(x: Parts, y: Parts) -> Iterator[tuple[Holder, int]]:
            each.code(f"ssub{8 * node.output.dtype.itemsize}", *x, *y)
            yield each.code("sel", *x, *y) if op.kind == "maximum" else each.code("sel", *y, *x), 0

        return _Steps([lambda x: [x]] * 2, choose)

    def singly(each: Elements) -> _Single:
        return _same, _same, lambda x, y: each.choose(x, ">" if op.kind == "maximum" else "<", y)

    if not has_dsp:
        return _one_by_one(node, singly)
    size = WORD if _has_whole_words(node) else node.output.dtype.itemsize
    return Plan(steps, size, size)


def _product(node: Node, op: ops.Binary, has_dsp: bool, early: int) -> Plan | None:
    (a, b), result = node.inputs, node.output
    if not (finish := Finish.of(a.scale * b.scale / result.scale, reach(a) * reach(b), result, op.clamp)):
        return None

    def singly(each: Elements) -> _Single:
        last = each.finishing(finish)
        centrings = each.centring(a.zero_point), each.centring(b.zero_point, each.raised_by(finish.rescale))
        return *centrings, lambda x, y: last(each.multiply(x, y))

    def by_fours(each: Elements) -> _Steps:
        code, last = each.code, each.finishing(finish)

        def halves(operand: int) -> Callable[[Holder], Parts]:
            zero = each.constant((-node.inputs[operand].zero_point & 0xFFFF) * 0x10001)

            def split(word: Holder) -> Parts:
                pairs = [code("sxtab16", zero, word), code("sxtab16", zero, word, Shift("ror", 8))]
                return [code("sadd16", pair, pair) for pair in pairs] if operand == early else pairs

            return split

        def multiply(x: Parts, y: Parts) -> Iterator[tuple[Holder, int]]:
            for lane in (0, 2, 1, 3):
                yield last(code("smultt" if lane > 1 else "smulbb", x[lane % 2], y[lane % 2])), lane

        return _Steps([halves(0), halves(1)], multiply)

    is_usual = has_dsp and result.dtype.itemsize == 1 and raised_by(finish.rescale) == 1
    return Plan(by_fours, WORD, 1) if is_usual and _has_whole_words(node) else _one_by_one(node, singly)


def _affine(node: Node, early: int) -> Plan | None:
    """Two products and a shift, where that is proven for all pairs."""
    if not (worthwhile_affine(node) and (form := affine_form(node))):
        return None
    (*factors, start), epilogue = form

    def plan(each: Elements) -> _Single:
        first, second, offset = each.factor(factors[early]), each.factor(factors[1 - early]), each.constant(start)
        saturate = each.saturation(epilogue, epilogue.shift)

        def begin(x: Holder) -> Holder:
            return each.multiply_add(x, first, offset)

        def complete(begun: Holder, y: Holder) -> Holder:
            return saturate(each.multiply_add(y, second, begun))

        return (_same, begin, lambda y, begun: complete(begun, y)) if early else (begin, _same, complete)

    return _one_by_one(node, plan)


def _stepwise(node: Node, op: ops.Binary) -> Plan | None:
    """TFLM's own steps: both are brought to one finer scale, which for the coarser of them is a shift."""
    result, squares = node.output, op.kind == "squared_difference"
    headroom, power = {1: (20, 7), 2: (15, 0)}[result.dtype.itemsize][squares], 1 + squares
    unit = 2 * max(tensor.scale for tensor in node.inputs)
    largest = (sum(map(reach, node.inputs)) << headroom >> 1) ** power
    real = unit**power / (2 ** (headroom * power) * result.scale)
    finish = Finish.of(real, largest, result, op.clamp, is_signed=not squares)
    finer = min(node.inputs, key=lambda tensor: tensor.scale)
    rescale = Rescale.of(finer.scale / unit, reach(finer), headroom=headroom)
    if not (finish and rescale):
        return None

    def scaling(each: Elements, tensor: Tensor) -> Step:
        if 2 * tensor.scale == unit and headroom:
            return each.centring(tensor.zero_point, headroom - 1)
        if 2 * tensor.scale == unit:
            return lambda x: each.shift_right(each.code.add(x, 1, into=x), 1)
        centre, apply = each.centring(tensor.zero_point, each.raised_by(rescale)), each.rescaling(rescale)
        return lambda x: each.shift_right(apply(centre(x)), rescale.right)

    def plan(each: Elements) -> _Single:
        last = each.raising_and_finishing(finish)

        def combine(x: Holder, y: Holder) -> Holder:
            total = each.add(x, y) if op.kind == "add" else each.subtract(x, y)
            total = each.multiply(total, total) if squares else total
            return last(total)

        return scaling(each, node.inputs[0]), scaling(each, node.inputs[1]), combine

    return _one_by_one(node, plan)


def plan_for(node: Node, needs: Feature, early: int = 0) -> Plan | None:
    """Work that either operand could take goes to the `early` one, which a loop may not move along."""
    op = node.op
    if not (isinstance(op, ops.Binary) and is_quantized(node) and node.activations):
        return None
    if op.kind in ("maximum", "minimum"):
        return _extreme(node, op, Feature.DSP in needs)
    if op.kind == "mul":
        return _product(node, op, Feature.DSP in needs, early)
    return _affine(node, early) or _stepwise(node, op) if op.kind in ("add", "sub", "squared_difference") else None
