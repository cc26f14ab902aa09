"""Less work in each trip of a loop."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tvmicro.graph import Graph, Node, Tensor, constant, ops
from tvmicro.graph.nesting import LoopDraft, like, needed_for, opened
from tvmicro.graph.rewrite import rewrite

# Trips, the best first. A tile of floats holds four or five steps, so more would only take RAM.
_BLOCKS, _FLOAT_BLOCKS = (8, 7, 6, 9, 10, 5, 4, 11, 12, 13, 3), (5, 4, 8, 10, 7, 3, 6, 9, 11, 13)


def trim_loops(graph: Graph) -> Graph:
    """Drops what is carried for nothing, such as the condition and the counter of a loop whose trips are known."""

    def trimmed(node: Node) -> list[Node] | None:
        if not isinstance(node.op, ops.Loop):
            return None
        draft = opened(node)
        wanted = [each for each in draft.carried if graph.consumers[each.last] or each.last in graph.results]
        if node.op.trips is None:
            wanted.append(draft.carried[0])
        return [needed_for(draft, wanted).finish(node.op.trips)]

    return rewrite(graph, trimmed)


def _projections(draft: LoopDraft, loop: Node) -> Iterator[tuple[Node, Node]]:
    """Each dense layer whose data is one step of a sequence from outside, with the node that takes that step."""
    producers = {tensor: node for node in draft.nodes for tensor in node.outputs}
    for dense in (node for node in draft.nodes if isinstance(node.op, ops.Dense)):
        data = tensor = dense.inputs[0]
        while (node := producers.get(tensor)) and isinstance(node.op, ops.Reshape):
            tensor = node.inputs[0]
        if node and isinstance(node.op, ops.Gather) and (sequence := node.inputs[0]) in loop.activations:
            is_step = node.op.axis < len(sequence.shape) - 1 and node.inputs[1].size == 1
            if is_step and (sequence.shape[-1], sequence.quantization) == (data.shape[-1], data.quantization):
                yield dense, node


def _shaped(tensor: Tensor, *shape: int) -> Tensor:
    return replace(like(tensor), shape=shape)


def _project(draft: LoopDraft, dense: Node, gather: Node, sequence: Tensor, index: Tensor) -> list[Node]:
    """Gives the nodes that project a sequence. In the draft, the layer then takes a step of their result."""
    result, units = dense.output, dense.output.shape[1]
    rows = _shaped(sequence, sequence.size // sequence.shape[-1], sequence.shape[-1])
    products, steps = _shaped(result, rows.shape[0], units), _shaped(result, *sequence.shape[:-1], units)
    step = _shaped(result, *gather.op.output_shapes([steps, index])[0])
    at = draft.nodes.index(dense)
    draft.nodes[at : at + 1] = (
        Node(gather.op, (steps, index), (step,), gather.layers),
        Node(ops.Reshape(), (step,), (result,)),
    )
    return [
        Node(ops.Reshape(), (sequence,), (rows,)),
        replace(dense, inputs=(rows, *dense.inputs[1:]), outputs=(products,)),
        Node(ops.Reshape(), (products,), (steps,)),
    ]


def _all_at_once(loop: Node, trips: int) -> list[Node] | None:
    draft, before = opened(loop), list[Node]()
    for dense, gather in list(_projections(draft, loop)):
        if gather.inputs[0].size <= trips * gather.output.size:
            before += _project(draft, dense, gather, *gather.inputs)
    return [*before, draft.finish(trips)] if before else None


def _stride(draft: LoopDraft, counter: Tensor) -> Tensor | None:
    """The constant that each trip adds to a carried tensor."""
    following = next((each.following for each in draft.carried if each.current is counter), None)
    node = next((node for node in draft.nodes if node.output is following), None)
    return (
        node.inputs[1]
        if node and node.op == ops.Binary("add") and node.activations == node.inputs[:1] == (counter,)
        else None
    )


def _in_blocks(loop: Node, trips: int) -> list[Node] | None:
    """An outer loop projects some steps, and an inner one makes as many trips."""
    inner, outer = opened(loop), LoopDraft(loop.layers)
    projections = list(_projections(inner, loop))
    sizes = _FLOAT_BLOCKS if all(dense.output.dtype.kind == "f" for dense, _ in projections) else _BLOCKS
    if not (block := next((size for size in sizes if size < trips and trips % size == 0), None)):
        return None
    carried, starts = list(inner.carried), {each.current: like(each.current) for each in inner.carried}
    for dense, gather in projections:
        sequence, counter = gather.inputs
        if not counter.shape and (stride := _stride(inner, counter)):
            ahead = constant("ahead", np.arange(block, dtype=counter.dtype) * stride.value)
            indices = _shaped(counter, block)
            steps = _shaped(sequence, *gather.op.output_shapes([sequence, indices])[0])
            outer.nodes.append(Node(ops.Binary("add"), (starts[counter], ahead), (indices,), loop.layers))
            outer.nodes.append(Node(gather.op, (sequence, indices), (steps,), gather.layers))
            outer.nodes += _project(inner, dense, gather, steps, inner.counter())
    if not outer.nodes:
        return None
    for position, each in enumerate(carried):
        inner.carried[position] = each._replace(first=starts[each.current], last=like(each.last))
        outer.carry(each.first, starts[each.current], inner.carried[position].last, each.last)
    outer.nodes.append(inner.finish(block))
    return [outer.finish(trips // block)]


def project_ahead(graph: Graph, in_blocks: bool = False) -> Graph:
    """A dense layer on each step of a sequence is done for all steps before the loop, which reads its weights once.

    That takes RAM, and less of it `in_blocks` of a few steps. Without any such layer, the graph itself.
    """
    project = _in_blocks if in_blocks else _all_at_once
    changed = {n: project(n, n.op.trips) for n in graph.nodes if isinstance(n.op, ops.Loop) and n.op.trips}
    return rewrite(graph, changed.get) if any(changed.values()) else graph
