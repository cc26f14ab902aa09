"""Loops and branches, from functions that convert their bodies."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tvmicro import reference
from tvmicro.frontends.assembler import Assembler, Refusal, is_supported
from tvmicro.graph import Array, Tensor
from tvmicro.graph.nesting import LoopDraft, like, make_branch, needed_for
from tvmicro.graph.ops.control import require_flag
from tvmicro.graph.shapes import require

_SMALL = 64  # elements of a tensor that is followed through the trips on loading


def flag(graph: Assembler, condition: Tensor) -> Tensor:
    require_flag(condition)
    return graph.reshape(condition, ())


def _shaped_as(graph: Assembler, tensor: Tensor, model: Tensor, change: str, advice: str) -> Tensor:
    require(tensor.dtype == model.dtype, f"{model.name!r} is both {model.dtype} and {tensor.dtype}")
    if tensor.shape != model.shape:
        raise Refusal(f"{change.format(repr(model.name), model.shape, tensor.shape)}, and memory is fixed", advice)
    return graph.relabel(tensor, model.quantization)


def branch(graph: Assembler, condition: Tensor, *sides: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
    if (condition := flag(graph, condition)).is_constant:
        return sides[0 if condition.value else 1]()
    with graph.apart() as then:
        results = sides[0]()
    with graph.apart() as otherwise:
        others = sides[1]()
        require(len(results) == len(others), "its branches differ in their number of outputs")
        change, advice = "{} has the shape {} in one branch and {} in the other", "Pad them to one shape."
        others = [_shaped_as(graph, *pair, change, advice) for pair in zip(others, results, strict=True)]
    if not results:
        return []
    return graph.append(make_branch(condition, [(then, results), (otherwise, others)], (graph.layer,)))


def draft_loop(
    graph: Assembler, firsts: Sequence[Tensor], trip: Callable[[LoopDraft, list[Tensor]], Sequence[Tensor]]
) -> LoopDraft:
    """`trip` converts the body on the carried tensors, and gives their next values."""
    currents = [like(first) for first in firsts]
    with graph.apart() as nodes:
        followers = trip(draft := LoopDraft((graph.layer,), nodes), currents)
        require(len(followers) == len(firsts), f"its body gives {len(followers)} tensors for {len(firsts)}")
        change, advice = "{} changes its shape from {} to {} in the loop", "Give it its full size before the loop."
        for first, current, following in zip(firsts, currents, followers, strict=True):
            draft.carry(first, current, _shaped_as(graph, following, current, change, advice))
    return draft


def _is_foreseeable(part: LoopDraft) -> bool:
    own = {*(carried.current for carried in part.carried), *(t for node in part.nodes for t in node.outputs)}
    read = {*(t for node in part.nodes for t in node.inputs), *(carried.following for carried in part.carried)}
    return (
        all(carried.first.is_constant for carried in part.carried)
        and all(tensor.is_constant or (tensor in own and tensor.size <= _SMALL) for tensor in read | own)
        and all(node.op.is_folded and is_supported(node) for node in part.nodes)
    )


def foresee(graph: Assembler, draft: LoopDraft) -> tuple[int | None, dict[Tensor, Tensor]]:
    """For a loop that runs while its first carried tensor is true: its trips, if constants decide them.

    With them come the last values of the carried tensors that constants decide too.
    """
    known = [carried for carried in draft.carried if _is_foreseeable(needed_for(draft, [carried]))]
    if draft.carried[0] not in known:
        return None, {}
    nodes, trips = needed_for(draft, known).nodes, 0
    values: dict[Tensor, Array] = {carried.current: carried.first.value for carried in known}

    def value(tensor: Tensor) -> Array:
        return tensor.value if tensor.is_constant else values[tensor]

    while values[known[0].current]:
        graph.foresight -= len(nodes) + 1
        if graph.foresight < 0:
            return None, {}
        for node in nodes:
            values.update(zip(node.outputs, reference.evaluate(node, node.arguments(values)), strict=True))
        values |= {carried.current: value(carried.following) for carried in known}
        trips += 1
    return trips, {carried.last: replace(carried.last, data=np.asarray(values[carried.current])) for carried in known}


def finish_loop(graph: Assembler, draft: LoopDraft, trips: int | None) -> dict[Tensor, Tensor]:
    """Gives what stands for each last value."""
    if trips == 0:
        return {carried.last: carried.first for carried in draft.carried}
    node = draft.finish(trips)
    return dict(zip(node.outputs, graph.append(node), strict=True))
