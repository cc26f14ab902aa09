"""An addition joins the convolution before it, where some kernel makes that cheaper."""

from dataclasses import replace

import numpy as np

from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.passes.copies import merge_reshapes
from tvmicro.graph import Graph, Node, ops
from tvmicro.graph.rewrite import derived, rewrite


def add_as_images(graph: Graph) -> Graph:
    """An addition after a sequence's or a dense layer's convolution gets that one's shape, and so its row kernels."""

    def as_images(add: Node) -> list[Node] | None:
        if not (isinstance(add.op, ops.Binary) and add.op.kind == "add" and add.output.dtype in (np.int8, np.float32)):
            return None
        if len(add.output.shape) == 4 or any(t.is_constant or t.shape != add.output.shape for t in add.inputs):
            return None
        reshapes = (node for t in add.inputs if (node := graph.producers.get(t)) and isinstance(node.op, ops.Reshape))
        images = [node.inputs[0] for node in reshapes if len(node.inputs[0].shape) == 4]
        if not images:
            return None
        *addends, total = (derived(tensor, shape=images[-1].shape) for tensor in (*add.inputs, add.output))
        return [
            *(Node(ops.Reshape(), (tensor,), (image,)) for tensor, image in zip(add.inputs, addends, strict=True)),
            replace(add, inputs=tuple(addends), outputs=(total,)),
            Node(ops.Reshape(), (total,), add.outputs),
        ]

    return merge_reshapes(rewrite(graph, as_images))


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
