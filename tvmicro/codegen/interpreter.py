"""A little less than TFLite Micro with CMSIS-NN would take for a model: the budgets when the user gives none."""

from tvmicro.graph import Graph, Node, ops
from tvmicro.graph.nesting import all_nodes, bodies_of

_FOR_AN_LSTM = 1024  # bytes of parameters and of buffers for its gates


def _channels(model: Graph) -> int:
    constants = {tensor for node, _ in all_nodes(model) for tensor in node.inputs if tensor.is_constant}
    return sum(len(tensor.quantization.scales) for tensor in constants if tensor.quantization)


def flash(model: Graph) -> int:
    """The model's file, and the runtime with the kernels that it needs."""
    tensors = {tensor for node, _ in all_nodes(model) for tensor in (*node.inputs, *node.outputs)}
    file = sum(100 + (tensor.nbytes if tensor.is_constant else 0) for tensor in tensors) + 20 * _channels(model)
    has_convolutions = any(isinstance(node.op, ops.Conv | ops.Depthwise) for node, _ in all_nodes(model))
    return file + 1024 * (46 if has_convolutions else 24)


def ram(model: Graph) -> int:
    """The most whole tensors that are live at once, patches, what each channel and layer keeps, and the runtime."""
    nodes = [node for node, _ in all_nodes(model)]
    kept = max(8 * _channels(model), _FOR_AN_LSTM * sum(isinstance(node.op, ops.Lstm) for node in nodes))
    return _peak(model) + max(map(_patches, nodes), default=0) + kept + 48 * len(nodes) + 2048


def _patches(node: Node) -> int:
    """For int8, CMSIS-NN widens two at a time to int16."""
    if not isinstance(node.op, ops.Conv) or node.op.window.size == (1, 1):
        return 0
    data, weights = node.inputs[:2]
    return (4 if data.dtype.itemsize == 1 else 2) * weights.size // weights.shape[0]


def _peak(model: Graph) -> int:
    live = peak = sum(tensor.nbytes for tensor in (*model.inputs, *(state.current for state in model.states)))
    for node in model.nodes:
        live += sum(tensor.nbytes for tensor in node.outputs)
        inside = max(map(_peak, bodies_of(node)), default=0)
        copies = 2 * sum(tensor.nbytes for tensor in node.activations) if inside else 0  # for each subgraph
        peak = max(peak, live + copies + inside)
        live -= sum(t.nbytes for t in set(node.activations) - model.results if model.consumers[t][-1] is node)
    return peak
