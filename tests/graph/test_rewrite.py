from dataclasses import replace

import numpy as np

from tvmicro.graph import Builder, Graph, Node, State, Tensor, ops
from tvmicro.graph.rewrite import prune, rewrite, substitute
from tvmicro.graph.verify import verify


def test_fusing_drops_the_nodes_that_are_no_longer_read():
    net = Builder()
    x = net.input((3,))
    graph = net.build(net.relu(net.add(x, x)))

    def fuse(node):
        if isinstance(node.op, ops.Unary):
            addition = graph.producers[node.inputs[0]]
            return [replace(addition, op=ops.Binary("add", node.op.clamp), outputs=node.outputs)]
        return None

    fused = rewrite(graph, fuse)
    verify(fused)
    assert [node.op for node in fused.nodes] == [ops.Binary("add", ops.Clamp(0))]


def test_a_state_lives_if_an_output_depends_on_it_in_a_later_run():
    x, y, older, newer, unused, *following = (Tensor(name, (1,), np.dtype(np.float32)) for name in "xyabcABC")
    copies = [(older, y), *zip((newer, x, unused), following, strict=True)]
    nodes = tuple(Node(ops.Reshape(), (source,), (target,)) for source, target in copies)
    states = tuple(
        State(*pair, np.zeros(1, np.float32)) for pair in zip((older, newer, unused), following, strict=True)
    )
    graph = prune(Graph("delay", (x,), (y,), nodes, states))
    assert (graph.nodes, graph.states) == (nodes[:3], states[:2])

    renamed = substitute(graph, {tensor: replace(tensor, name="new") for tensor in (newer, following[0], y)})
    verify(renamed)
    assert renamed.states[1].current.name == renamed.states[0].following.name == renamed.outputs[0].name == "new"
