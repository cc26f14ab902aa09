"""`If`, `Loop` and `Scan`."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tvmicro.errors import UnsupportedError
from tvmicro.frontends import control
from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import Integers, converts, known
from tvmicro.graph import Tensor, limits, ops
from tvmicro.graph.nesting import LoopDraft
from tvmicro.graph.shapes import axis_of, require

# Converts a subgraph on these inputs, and returns its outputs.
Subgraph = Callable[..., Sequence[Tensor]]


@converts("If", remark="both branches give the same shapes, or the condition is constant")
def if_(g: OnnxAssembler, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Tensor]:
    return control.branch(g, condition, then_branch, else_branch)


@converts("Loop", remark="scan outputs need a constant number of trips; a tensor that changes shape unrolls it")
def loop(
    g: OnnxAssembler, count: Tensor | None, condition: Tensor | None = None, *carried: Tensor, body: Subgraph
) -> Sequence[Tensor]:
    problems = dict(g.problems)
    try:
        return _rolled(g, count, condition, carried, body)
    except UnsupportedError as error:
        refused, g.problems = g.problems, problems
        try:
            return _unrolled(g, count, condition, carried, body)
        except UnsupportedError:
            g.problems = refused
            raise error from None


def _stack(draft: LoopDraft, part: Tensor, axis: int, trips: int, is_reversed: bool = False) -> Tensor:
    limits.check_tensor(part.name, (trips, *part.shape), part.dtype)
    return draft.stack(part, axis, _position(draft, trips, is_reversed), trips)


def _position(draft: LoopDraft, trips: int, is_reversed: bool) -> Tensor:
    return draft.counter(trips - 1, -1) if is_reversed else draft.counter()


def _rolled(
    g: OnnxAssembler, count: Tensor | None, condition: Tensor | None, carried: Sequence[Tensor], body: Subgraph
) -> Sequence[Tensor]:
    true, scanned = g.constant(True), list[Tensor]()

    def goes_on(number: Tensor, going: Tensor) -> Tensor:
        going = control.flag(g, going if condition else true)
        if not count:
            return going
        return g.apply(ops.Binary("and"), g.apply(ops.Compare("less"), number, g.reshape(count, ())), going)

    def trip(_: LoopDraft, values: list[Tensor]) -> list[Tensor]:
        going, *results = body(values[1], true, *values[2:])
        scanned.extend(results[len(carried) :])
        number = g.add(values[1], 1)
        return [goes_on(number, going), number, *results[: len(carried)]]

    zero = g.constant(0, np.int64)
    draft = control.draft_loop(g, [goes_on(zero, condition or true), zero, *carried], trip)
    trips, constants = control.foresee(g, draft)
    if scanned and not trips:
        raise Refusal(
            "its scan outputs have a length that is zero or known only at run time",
            "Give the loop a constant number of trips.",
        )
    results = [each.last for each in draft.carried[2:]] + [_stack(draft, part, 0, trips or 0) for part in scanned]
    if trips and not draft.finish(trips).activations:
        raise Refusal("it computes only constants, in too many steps")
    lasts = control.finish_loop(g, draft, trips) | constants
    return [lasts[result] for result in results]


def _unrolled(
    g: OnnxAssembler, count: Tensor | None, condition: Tensor | None, carried: Sequence[Tensor], body: Subgraph
) -> Sequence[Tensor]:
    """Each trip's number is a constant here, so shapes may depend on it."""
    most = known(count, "trip count").item() if count else math.inf
    going = condition or g.constant(True)
    scanned: list[Sequence[Tensor]] = []
    while len(scanned) < most and (not condition or known(going, "condition").item()):
        going, *results = body(g.constant(len(scanned), np.int64), going, *carried)
        scanned.append(results[len(carried) :])
        carried = tuple(results[: len(carried)])
    stacks = [[g.reshape(step, (1, *step.shape)) for step in steps] for steps in zip(*scanned, strict=True)]
    return [*carried, *(g.concat(stack, 0) for stack in stacks)]


@converts("Scan", remark="from opset 9")
def scan(
    g: OnnxAssembler,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Integers = None,
    scan_input_directions: Integers = None,
    scan_output_axes: Integers = None,
    scan_output_directions: Integers = None,
) -> Sequence[Tensor]:
    if g.opset < 9:
        raise Refusal("the Scan of opset 8 is not implemented", "Export the model with a later opset.")
    require(0 < num_scan_inputs <= len(inputs), f"it cannot scan {num_scan_inputs} of its inputs")
    states, sequences, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:], list[Tensor]()

    def ways(tensors: Sequence[Tensor], axes: Integers, directions: Integers) -> list[tuple[Tensor, int, int]]:
        return list(zip(tensors, axes or [0] * len(tensors), directions or [0] * len(tensors), strict=True))

    reads = [
        (t, axis_of(a, len(t.shape)), back) for t, a, back in ways(sequences, scan_input_axes, scan_input_directions)
    ]
    trips, *others = (tensor.shape[axis] for tensor, axis, _ in reads)
    require(trips and all(other == trips for other in others), "its sequences are empty or differ in length")

    def trip(draft: LoopDraft, values: list[Tensor]) -> Sequence[Tensor]:
        results = body(*values, *(draft.take(t, axis, _position(draft, trips, bool(back))) for t, axis, back in reads))
        scanned.extend(results[len(states) :])
        return results[: len(states)]

    draft = control.draft_loop(g, states, trip)
    results = [each.last for each in draft.carried[len(draft.carried) - len(states) :]]
    for part, axis, back in ways(scanned, scan_output_axes, scan_output_directions):
        results.append(_stack(draft, part, axis_of(axis, len(part.shape) + 1), trips, bool(back)))
    lasts = control.finish_loop(g, draft, trips)
    return [lasts[result] for result in results]
