"""What equal layers have in common: their choices of kernel, their code and their constants."""

from collections.abc import Hashable

from tvmicro.graph import Node, Tensor


def work_of(node: Node) -> Hashable:
    """Nodes that agree in this have the same choices, and share their code and constants."""
    operands = (
        t if t.is_constant else (t.shape, t.dtype, t.quantization, t.layout) for t in (*node.inputs, *node.outputs)
    )
    return (node.op, *operands)


def bulk_of(node: Node) -> Tensor | None:
    """Its largest constant, such as the weights."""
    return max((tensor for tensor in node.inputs if tensor.is_constant), key=lambda tensor: tensor.nbytes, default=None)
