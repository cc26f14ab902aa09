"""An addition joins the convolution before it, where some kernel makes that cheaper."""

from dataclasses import replace

import numpy as np

from tvmicro.codegen.estimator import Estimator
from tvmicro.graph import Graph, Node, ops
from tvmicro.graph.rewrite import rewrite


def fuse_residuals(graph: Graph, estimator: Estimator) -> Graph:
    position = {node: index for index, node in enumerate(graph.nodes)}

    def fused(add: Node) -> Node:
        if not (isinstance(add.op, ops.Binary) and add.op.kind == "add" and add.output.dtype in (np.int8, np.float32)):
            return add
        if len(set(add.activations)) < 2 or any(tensor.shape != add.output.shape for tensor in add.inputs):
            return add
        makers = [graph.producers[t] for t in add.inputs if t in graph.producers and graph.sole_consumer(t)]
        for conv in sorted(makers, key=position.__getitem__, reverse=True):
            if isinstance(conv.op, ops.Conv):
                (other,) = set(add.inputs) - {conv.output}
                op = replace(conv.op, residual=ops.Residual(conv.output.scale, conv.output.zero_point, add.op.clamp))
                both = Node(op, (*conv.inputs, other), add.outputs, conv.layers + add.layers)
                if estimator.least_cycles(both) < estimator.least_cycles(conv) + estimator.least_cycles(add):
                    return both
        return add

    return rewrite(graph, lambda node: [fused(node)])
