"""The products of recurrent operators as dense layers, which have the fast kernels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tvmicro.graph import Graph, Node, Origin, Quantization, Tensor, constant, ops
from tvmicro.graph.expressions.sums import GATE_SCALE
from tvmicro.graph.nesting import LoopDraft, like
from tvmicro.graph.rewrite import rewrite

Cell = Callable[[Node, Tensor, Sequence[Tensor], Sequence[Tensor]], list[Node]]

_ADD, _MUL = ops.Binary("add"), ops.Binary("mul")
_FEW_UNITS = 16  # up to which a GRU's products take less time than the steps between them would


def _zeros(bias: Tensor, length: int) -> Tensor:
    return constant(bias.name, np.zeros(length, bias.dtype))


def _over_time(node: Node, op: ops.Lstm | ops.Gru, cell: Cell) -> Iterator[Node]:
    """A loop in which `cell` takes each step of the data and the states to the next states. One step needs none."""
    data, firsts, (sequence, *lasts) = node.inputs[0], node.inputs[-op.state_count :], node.outputs
    steps, step = data.shape[1], replace(like(data), shape=data.shape[::2])
    if steps == 1:
        yield Node(ops.Reshape(), (data,), (step,))
        yield from cell(node, step, firsts, lasts)
        yield Node(ops.Reshape(), (lasts[0],), (sequence,))
        return
    draft, currents = LoopDraft(node.layers), [*map(like, firsts)]
    time = draft.counter(steps - 1, -1) if op.reverse else draft.counter()
    shown = replace(lasts[0], origin=Origin(sequence, steps=range(steps)[:: -1 if op.reverse else 1]))
    nexts = [shown, *map(like, lasts[1:])]
    draft.nodes += cell(node, draft.take(data, 1, time, step), currents, nexts)
    for carried in zip(firsts, currents, nexts, lasts, strict=True):
        draft.carry(*carried)
    draft.stack(shown, 1, time, steps, sequence)
    yield draft.finish(steps)


def _gates(node: Node, source: Tensor, matrix: Tensor, bias: Tensor) -> Node:
    sums = Tensor(f"{node.output.name}/gates", (source.shape[0], matrix.shape[0]), source.dtype)
    if source.quantization:
        sums = replace(sums, dtype=np.dtype(np.int16), quantization=Quantization((GATE_SCALE,), (0,)))
    return Node(ops.Dense(), (source, matrix, bias), (sums,), node.layers)


def _lstm_cell(node: Node, step: Tensor, states: Sequence[Tensor], nexts: Sequence[Tensor]) -> list[Node]:
    assert isinstance(node.op, ops.Lstm)
    (weights, recurrent, bias), (hidden, cell) = node.inputs[1:4], states
    present, past = _gates(node, step, weights, bias), _gates(node, hidden, recurrent, _zeros(bias, bias.size))
    return [
        present,
        past,
        Node(ops.LstmCell(node.op.cell_clip), (present.output, past.output, cell), (*nexts,), node.layers),
    ]


def _gru_cell(node: Node, step: Tensor, states: Sequence[Tensor], nexts: Sequence[Tensor]) -> list[Node]:
    """What follows the products is elementwise, so a later pass makes a chain of it."""
    assert isinstance(node.op, ops.Gru)
    (hidden,), nodes = states, [_gates(node, step, node.inputs[1], node.inputs[3])]
    present, units = nodes[0].output, hidden.shape[1]

    def apply(op: ops.Op, *inputs: Tensor, result: Tensor | None = None) -> Tensor:
        nodes.append(Node(op, inputs, (result or like(hidden),), node.layers))
        return nodes[-1].output

    def recalled(source: Tensor, rows: slice) -> Tensor:
        nodes.append(_gates(node, source, *(constant(t.name, t.value[rows]) for t in node.inputs[2:5:2])))
        return nodes[-1].output

    def gate(sums: Tensor, number: int) -> Tensor:
        return apply(ops.Slice((0, number * units), (1, 1)), sums)

    past = recalled(hidden, slice((2 + node.op.reset_after) * units))
    update, reset = (apply(ops.Unary("sigmoid"), apply(_ADD, gate(present, n), gate(past, n))) for n in (0, 1))
    if node.op.reset_after:
        memory = apply(_MUL, reset, gate(past, 2))
    else:
        memory = recalled(apply(_MUL, reset, hidden), slice(2 * units, None))
    candidate = apply(ops.Unary("tanh"), apply(_ADD, gate(present, 2), memory))
    apply(_ADD, candidate, apply(_MUL, update, apply(ops.Binary("sub"), hidden, candidate)), result=nexts[0])
    return nodes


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
            parts[node] = list(_over_time(node, node.op, _lstm_cell))
        elif isinstance(node.op, ops.Gru) and not node.inputs[0].is_constant and node.output.shape[2] > _FEW_UNITS:
            parts[node] = list(_over_time(node, node.op, _gru_cell))
        elif isinstance(node.op, ops.Svdf) and len(node.activations) == 2:
            parts[node] = list(_svdf(node, node.op))
    return rewrite(graph, parts.get) if parts else graph
