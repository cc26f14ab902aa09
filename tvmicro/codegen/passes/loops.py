"""Less work in each trip of a loop."""

from dataclasses import replace

from tvmicro.graph import Graph, Node, Tensor, ops
from tvmicro.graph.nesting import LoopDraft, like, needed_for, opened
from tvmicro.graph.rewrite import rewrite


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


def _gathering(draft: LoopDraft, dense: Node, loop: Node, trips: int) -> Node | None:
    """The node that takes the dense layer's data from a sequence outside, of no more steps than the loop has."""
    producers = {tensor: node for node in draft.nodes for tensor in node.outputs}
    data = tensor = dense.inputs[0]
    while (node := producers.get(tensor)) and isinstance(node.op, ops.Reshape):
        tensor = node.inputs[0]
    if not (node and isinstance(node.op, ops.Gather)):
        return None
    sequence, index = node.inputs
    is_step = node.op.axis < len(sequence.shape) - 1 and sequence.shape[node.op.axis] <= trips and index.size == 1
    is_alike = (sequence.shape[-1], sequence.quantization) == (data.shape[-1], data.quantization)
    return node if sequence in loop.activations and is_step and is_alike else None


def _shaped(tensor: Tensor, *shape: int) -> Tensor:
    return replace(like(tensor), shape=shape)


def project_ahead(graph: Graph) -> Graph:
    """A dense layer on each step of a sequence is done for all steps before the loop, which reads its weights once.

    That takes RAM. Without any such layer, the graph itself.
    """

    def projected(loop: Node, trips: int) -> list[Node] | None:
        draft, before, inside = opened(loop), list[Node](), list[Node]()
        for node in draft.nodes:
            if not (isinstance(node.op, ops.Dense) and (gather := _gathering(draft, node, loop, trips))):
                inside.append(node)
                continue
            (sequence, index), result = gather.inputs, node.output
            rows = _shaped(sequence, sequence.size // sequence.shape[-1], sequence.shape[-1])
            products = _shaped(result, rows.shape[0], result.shape[1])
            steps = _shaped(result, *sequence.shape[:-1], result.shape[1])
            step = _shaped(result, *gather.output.shape[:-1], result.shape[1])
            before += [
                Node(ops.Reshape(), (sequence,), (rows,)),
                replace(node, inputs=(rows, *node.inputs[1:]), outputs=(products,)),
                Node(ops.Reshape(), (products,), (steps,)),
            ]
            inside.append(Node(gather.op, (steps, index), (step,), gather.layers))
            inside.append(Node(ops.Reshape(), (step,), (result,)))
        return [*before, replace(draft, nodes=inside).finish(trips)] if before else None

    changed = {n: projected(n, n.op.trips) for n in graph.nodes if isinstance(n.op, ops.Loop) and n.op.trips}
    return rewrite(graph, changed.get) if any(changed.values()) else graph
