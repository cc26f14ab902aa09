"""State that is joined with new rows, of which the last are kept, becomes a ring that is never shifted."""

from dataclasses import replace

import numpy as np

from tvmicro.graph import Graph, Layer, Node, State, Tensor, ops
from tvmicro.graph.make import make_node
from tvmicro.graph.rewrite import derived, prune

_LEAST_BYTES = 128  # below this a second copy costs less than finding the place in a ring


def _joining(graph: Graph, state: State) -> tuple[Node, int] | None:
    """The concatenation of the state and the new rows, with its axis."""
    join, following = graph.sole_consumer(state.current), state.following
    while (cut := graph.producers.get(following)) and isinstance(cut.op, ops.Reshape):
        following = cut.inputs[0]
    if not (join and cut and isinstance(join.op, ops.Concat) and isinstance(cut.op, ops.Slice)):
        return None
    axis, (old, *_), new = join.op.axis, join.inputs, join.inputs[-1]
    starts = tuple(new.shape[axis] if other == axis else 0 for other in range(len(old.shape)))
    is_shift = cut.op == ops.Slice(starts, (1,) * len(starts)) and cut.inputs[0] is join.output
    fits = join.inputs == (state.current, new) and following.shape == old.shape and new.shape[axis] <= old.shape[axis]
    return (join, axis) if is_shift and fits and new is not old and not new.is_constant else None


def ring_states(graph: Graph) -> Graph:
    states, replacements = list[State](), dict[Node, list[Node]]()
    for state in graph.states:
        if state.current.nbytes < _LEAST_BYTES or not (found := _joining(graph, state)):
            states.append(state)
            continue
        (join, axis), old = found, state.current
        ring, position = replace(old, origin=None), Tensor(f"{old.name}/position", (1,), np.dtype(np.int32))
        op = ops.Delay(axis, ((0, old.shape[axis]),))
        _, *followers = make_node(op, [join.inputs[1], ring, position], Layer(0, "", old.name)).outputs
        delay = Node(op, (join.inputs[1], ring, position), (derived(old), *followers), join.layers)
        replacements[join] = [delay, replace(join, inputs=(delay.output, join.inputs[1]))]
        states += map(State, (ring, position), followers, (state.initial, np.zeros(1, np.int32)))
    nodes = tuple(new for node in graph.nodes for new in replacements.get(node, [node]))
    return prune(replace(graph, nodes=nodes, states=tuple(states))) if replacements else graph
