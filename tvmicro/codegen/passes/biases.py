"""A constant that is added to the sum of float dense layers, as in Keras's LSTM, joins the bias of one of them."""

from dataclasses import replace

import numpy as np

from tvmicro.graph import Graph, Node, Tensor, constant, ops
from tvmicro.graph.nesting import like
from tvmicro.graph.rewrite import rewrite

_ADD = ops.Binary("add")


def fold_biases(graph: Graph) -> Graph:
    def private(tensor: Tensor, op: ops.Op) -> Node | None:
        node = graph.producers.get(tensor)
        return node if node and node.op == op and graph.sole_consumer(tensor) else None

    def folded(last: Node) -> list[Node] | None:
        if last.op != _ADD or last.output.dtype != np.float32 or not (total := private(last.inputs[0], _ADD)):
            return None
        addend = last.inputs[1]
        for own, other in (total.inputs, total.inputs[::-1]):
            if (dense := private(own, ops.Dense())) and own is not other and own.shape == last.output.shape:
                data, weights, bias = dense.inputs
                if addend.is_constant and addend.shape[-1:] == (addend.size,) == bias.shape:
                    inputs = data, weights, constant(bias.name, bias.value + addend.value.ravel())
                    biased = replace(dense, inputs=inputs, outputs=(like(own),))
                    return [biased, Node(_ADD, (biased.output, other), last.outputs, total.layers + last.layers)]
        return None

    return rewrite(graph, folded)
