"""The instructions for one operation between two quantised tensors, an element or a word at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tvmicro.graph import Node, Tensor, ops
from tvmicro.kernels.dsp.add import affine_form
from tvmicro.kernels.dsp_activations.rescale import Finish, Held, Rescale, Step, reach
from tvmicro.kernels.elementwise import is_quantized, levels
from tvmicro.kernels.fixed_point import worthwhile_affine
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
    begin: Callable[[Held], _Steps]
    read: int  # bytes that one load takes
    written: int  # and one store


def _one_by_one(node: Node, begin: Callable[[Held], _Single]) -> Plan:
    def steps(held: Held) -> _Steps:
        first, second, combine = begin(held)
        return _Steps([lambda x: [first(x)], lambda y: [second(y)]], lambda x, y: [(combine(x[0], y[0]), 0)])

    return Plan(steps, node.output.dtype.itemsize, node.output.dtype.itemsize)


def _has_whole_words(node: Node) -> bool:
    return levels(node)[-1].length * node.output.dtype.itemsize % WORD == 0


def _extreme(node: Node, op: ops.Binary, has_dsp: bool) -> Plan | None:
    if op.clamp != ops.Clamp() or len({tensor.quantization for tensor in (*node.inputs, node.output)}) > 1:
        return None

    def steps(held: Held) -> _Steps:
        def choose(x: Parts, y: Parts) -> Iterator[tuple[Holder, int]]:
            held.code(f"ssub{8 * node.output.dtype.itemsize}", *x, *y)
            yield held.code("sel", *x, *y) if op.kind == "maximum" else held.code("sel", *y, *x), 0

        return _Steps([lambda x: [x]] * 2, choose)

    def singly(held: Held) -> _Single:
        def choose(x: Holder, y: Holder) -> Holder:
            code, condition = held.code, "gt" if op.kind == "maximum" else "lt"
            chosen = code("mov", x)
            code.do("cmp", y, chosen)
            code.do("it", condition)
            return code(f"mov{condition}", y, into=chosen)

        return (lambda x: x), (lambda y: y), choose

    if not has_dsp:
        return _one_by_one(node, singly)
    size = WORD if _has_whole_words(node) else node.output.dtype.itemsize
    return Plan(steps, size, size)


def _centring(held: Held, tensor: Tensor, bits: int) -> Step:
    """Less the zero point, and shifted left."""
    code = held.code
    if not bits:
        return lambda x: code.add(x, -tensor.zero_point)
    if not tensor.zero_point:
        return lambda x: code("lsl", x, bits)
    offset = held.constant(-tensor.zero_point << bits)
    return lambda x: code("add", offset, x, Shift("lsl", bits))


def _product(node: Node, op: ops.Binary, has_dsp: bool) -> Plan | None:
    (a, b), result = node.inputs, node.output
    if not (finish := Finish.of(a.scale * b.scale / result.scale, reach(a) * reach(b), result, op.clamp)):
        return None

    def singly(held: Held) -> _Single:
        last = finish.step(held)
        centrings = _centring(held, a, 0), _centring(held, b, finish.rescale.raised_by)
        return *centrings, lambda x, y: last(held.code("mul", x, y))

    def by_fours(held: Held) -> _Steps:
        code, last, doubled = held.code, finish.step(held), int(levels(node)[-1].varies[0])

        def halves(operand: int) -> Callable[[Holder], Parts]:
            zero = held.constant((-node.inputs[operand].zero_point & 0xFFFF) * 0x10001)

            def split(word: Holder) -> Parts:
                pairs = [code("sxtab16", zero, word), code("sxtab16", zero, word, Shift("ror", 8))]
                return [code("sadd16", pair, pair) for pair in pairs] if operand == doubled else pairs

            return split

        def multiply(x: Parts, y: Parts) -> Iterator[tuple[Holder, int]]:
            for lane in (0, 2, 1, 3):
                yield last(code("smultt" if lane > 1 else "smulbb", x[lane % 2], y[lane % 2])), lane

        return _Steps([halves(0), halves(1)], multiply)

    is_usual = has_dsp and result.dtype.itemsize == 1 and finish.rescale.raised_by == 1
    return Plan(by_fours, WORD, 1) if is_usual and _has_whole_words(node) else _one_by_one(node, singly)


def _affine(node: Node) -> Plan | None:
    """Two products and a shift, where that is proven for all pairs."""
    if not (worthwhile_affine(node) and (form := affine_form(node))):
        return None
    numbers, epilogue = form

    def plan(held: Held) -> _Single:
        code, (first, second, start) = held.code, map(held.constant, numbers)
        return (
            lambda x: code("mla", x, first, start),
            lambda y: y,
            lambda x, y: epilogue.saturate(code, code("mla", y, second, x), epilogue.shift),
        )

    return _one_by_one(node, plan)


def _stepwise(node: Node, op: ops.Binary) -> Plan | None:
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

    def plan(held: Held) -> _Single:
        code, last, raised_by = held.code, finish.step(held), finish.rescale.raised_by

        def combine(x: Holder, y: Holder) -> Holder:
            total = code("add" if op.kind == "add" else "sub", x, y)
            total = code("mul", total, total) if squares else total
            return last(code("lsl", total, raised_by) if raised_by else total)

        return scaling(held, node.inputs[0]), scaling(held, node.inputs[1]), combine

    return _one_by_one(node, plan)


def plan_for(node: Node, needs: Feature) -> Plan | None:
    op = node.op
    if not (isinstance(op, ops.Binary) and is_quantized(node) and node.activations):
        return None
    if op.kind in ("maximum", "minimum"):
        return _extreme(node, op, Feature.DSP in needs)
    if op.kind == "mul":
        return _product(node, op, Feature.DSP in needs)
    return _affine(node) or _stepwise(node, op) if op.kind in ("add", "sub", "squared_difference") else None
