"""What equal layers have in common: their choices of kernel, their code and their constants."""

from collections.abc import Hashable, Sequence

from tvmicro.codegen.steps import Step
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


def kernel_flash(steps: Sequence[Step]) -> int:
    """Estimated, with what several steps share counted once."""
    total, seen = 0, set[Hashable]()
    for step in steps:
        if step.kernel:
            work, bulk = (work_of(step.node), step.kernel), bulk_of(step.node)
            shared = bulk.nbytes if bulk and step.kernel.keeps_weights_apart and (bulk, step.kernel) in seen else 0
            total += 0 if work in seen else max(step.cost.flash - shared, 0)
            seen.update((work, (bulk, step.kernel)))
    return total
