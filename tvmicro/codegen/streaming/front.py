"""A model of features, joined to the front of a network."""

from dataclasses import replace

from tvmicro.errors import UsageError
from tvmicro.graph import Graph, Node, Tensor, ops


def hop_of(front: Graph, window: Tensor, axis: int) -> int:
    if len(front.inputs) != 1 or len(front.outputs) != 1:
        raise UsageError(
            f"the front end has {len(front.inputs)} inputs and {len(front.outputs)} outputs. Give it one of each."
        )
    given, step = front.outputs[0].size, window.size // window.shape[axis]
    if given % step or given > window.size:
        raise UsageError(
            f"the front end gives {given:,} values, which is no hop of the model's input {window.shape}: a step along "
            f"axis {axis} has {step:,}. Check that the two belong together, or name the time axis with --stream-axis."
        )
    return given // step


def _handed_over(features: Tensor, hop: Tensor) -> list[Node]:
    shaped = replace(features, shape=hop.shape, data=None)
    if features.dtype == hop.dtype:
        return [Node(ops.Reshape(), (features,), (hop,))]
    if all(tensor.dtype.kind == "f" or tensor.quantization for tensor in (features, hop)):
        return [Node(ops.Reshape(), (features,), (shaped,)), Node(ops.Convert(), (shaped,), (hop,))]
    raise UsageError(
        f"the front end gives {features.dtype} and the model takes {hop.dtype}, with no scale between them. "
        f"Let the front end give {hop.dtype}."
    )


def joined(front: Graph, hops: Graph) -> Graph:
    """Both count their layers from 0, so the front end's operators are marked."""
    marked = (
        replace(node, layers=tuple(replace(layer, operator=f"front {layer.operator}") for layer in node.layers))
        for node in front.nodes
    )
    nodes = (*marked, *_handed_over(front.outputs[0], hops.inputs[0]), *hops.nodes)
    return Graph(hops.name, (*front.inputs, *hops.inputs[1:]), hops.outputs, nodes, front.states + hops.states)
