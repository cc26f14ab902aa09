"""The products of recurrent operators as dense layers, which have the fast kernels."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tvmicro.graph import Graph, Node, Origin, Quantization, Tensor, constant, ops
from tvmicro.graph.expressions.sums import GATE_SCALE
from tvmicro.graph.nesting import LoopDraft, like
from tvmicro.graph.rewrite import rewrite


def _zeros(bias: Tensor, length: int) -> Tensor:
    return constant(bias.name, np.zeros(length, bias.dtype))


def _lstm(node: Node, op: ops.Lstm) -> Iterator[Node]:
    (data, weights, recurrent, bias, *firsts), (sequence, *lasts) = node.inputs, node.outputs
    batch, steps, _ = data.shape
    draft, (hidden, cell) = LoopDraft(node.layers), map(like, firsts)
    time = draft.counter(steps - 1, -1) if op.reverse else draft.counter()

    def gates(source: Tensor, matrix: Tensor, offsets: Tensor) -> Tensor:
        sums = Tensor(f"{sequence.name}/gates", (batch, matrix.shape[0]), data.dtype)
        if data.quantization:
            sums = replace(sums, dtype=np.dtype(np.int16), quantization=Quantization((GATE_SCALE,), (0,)))
        draft.nodes.append(Node(ops.Dense(), (source, matrix, offsets), (sums,), node.layers))
        return sums

    step = replace(like(data), shape=data.shape[::2])
    if steps > 1:
        draft.take(data, 1, time, step)
    else:
        draft, hidden, cell = LoopDraft(nodes=[Node(ops.Reshape(), (data,), (step,))]), *firsts
    inputs = gates(step, weights, bias), gates(hidden, recurrent, _zeros(bias, bias.size)), cell
    shown = replace(lasts[0], origin=Origin(sequence, steps=range(steps)[:: -1 if op.reverse else 1]))
    nexts = (shown, like(lasts[1])) if steps > 1 else tuple(lasts)
    draft.nodes.append(Node(ops.LstmCell(op.cell_clip), inputs, nexts, node.layers))
    if steps == 1:
        yield from (*draft.nodes, Node(ops.Reshape(), nexts[:1], (sequence,)))
        return
    for carried in zip(firsts, (hidden, cell), nexts, lasts, strict=True):
        draft.carry(*carried)
    draft.stack(nexts[0], 1, time, steps, sequence)
    yield draft.finish(steps)


def _svdf(node: Node, op: ops.Svdf) -> Iterator[Node]:
    data, features, time, bias, state = node.inputs
    centred = state.quantization and Quantization((state.scale,), (0,))
    newest = replace(like(state), shape=(data.shape[0], features.shape[0]), quantization=centred)
    yield Node(ops.Dense(), (data, features, _zeros(bias, features.shape[0])), (newest,), node.layers)
    yield Node(ops.TimeFilter(op.clamp), (newest, time, bias, state), node.outputs, node.layers)


def split_recurrent(graph: Graph) -> Graph:
    """Without any such operator, the graph itself."""
    parts: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Lstm) and not node.inputs[0].is_constant:
            parts[node] = list(_lstm(node, node.op))
        elif isinstance(node.op, ops.Svdf) and len(node.activations) == 2:
            parts[node] = list(_svdf(node, node.op))
    return rewrite(graph, parts.get) if parts else graph
