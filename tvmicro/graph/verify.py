"""The verifier. A graph that passes has a kernel for every node, and none of them leaves its tensors."""

import math

import numpy as np

from tvmicro.errors import ModelError, UnsupportedError
from tvmicro.graph import limits, signatures, types
from tvmicro.graph.ir import Graph, Node, Tensor
from tvmicro.graph.nesting import bodies_of
from tvmicro.graph.shapes import require


def verify(graph: Graph) -> None:
    """Raises ModelError if the graph is inconsistent, or UnsupportedError with everything that has no kernel."""
    limits.require_within(len(graph.nodes), limits.NODES, "the number of operators")
    require(graph.outputs, "the model has no outputs")
    sources = [*graph.inputs, *(state.current for state in graph.states)]
    known = set(sources)
    require(len(known) == len(sources), "the model lists one input twice")
    unsupported = [problem for tensor in sources for problem in _storage_problems(tensor)]
    for node in graph.nodes:
        place = str(node.layers[0]) if node.layers else repr(node.output.name)
        try:
            check_node(node)
        except UnsupportedError as error:
            unsupported += [f"{place}: {problem}" for problem in error.problems]
        except ModelError as error:
            raise ModelError(f"{place}: {error}") from None
        for body in bodies_of(node):
            try:
                verify(body)
            except UnsupportedError as error:
                unsupported += error.problems
        require(known.issuperset(node.activations), f"{place} reads a tensor that nothing has written")
        require(known.isdisjoint(node.outputs), f"{place} writes a tensor that is written already")
        known.update(node.outputs)
    require(known >= graph.results, "an output or a state of the model is never written")
    for state in graph.states:
        forms = {(part.shape, part.dtype) for part in (state.current, state.following, state.initial)}
        require(len(forms) == 1, f"the state {state.current.name!r} changes its shape or type")
    limits.require_within(
        sum(tensor.nbytes for tensor in known), limits.ACTIVATION_BYTES, "the size of all activations"
    )
    if unsupported:
        raise UnsupportedError(dict.fromkeys(unsupported))


def check_node(node: Node) -> None:
    tensors = node.inputs + node.outputs
    unsupported = [problem for tensor in tensors for problem in _storage_problems(tensor)]
    if not node.op.declares_outputs:
        found, expected = [t.shape for t in node.outputs], node.op.output_shapes(node.inputs, node.output.shape)
        require(found == expected, f"{node.op.name} gives shapes {expected}, not {found}")
    node.op.check(node)
    for before, after in zip(node.op.states(node.inputs), node.outputs[len(node.results) :], strict=True):
        require((before.dtype, before.quantization) == (after.dtype, after.quantization), "a state changes its type")
    if unsupported := unsupported or signatures.problems(node):
        raise UnsupportedError(unsupported)


def check_quantization(tensor: Tensor) -> None:
    if not (quantization := tensor.quantization):
        return
    name, axis, count = repr(tensor.name), quantization.axis, len(quantization.scales)
    require(tensor.dtype.kind in "iu", f"{name} is {tensor.dtype} and has a scale")
    fits = count == 1 or (axis is not None and 0 <= axis < len(tensor.shape) and count == tensor.shape[axis])
    require(
        fits and count == len(quantization.zero_points), f"{name}, {tensor.shape}, has {count} scales on axis {axis}"
    )
    is_sound = min(quantization.scales) >= 0 and math.isfinite(sum(quantization.scales))
    require(is_sound, f"{name} has a scale that is negative or not finite")
    bounds = np.iinfo(tensor.dtype)
    is_inside = bounds.min <= min(quantization.zero_points) and max(quantization.zero_points) <= bounds.max
    require(is_inside, f"{name} has a zero point that {tensor.dtype} cannot hold")


def _storage_problems(tensor: Tensor) -> list[str]:
    limits.check_tensor(tensor.name, tensor.shape, tensor.dtype, tensor.nbytes if tensor.is_constant else 0)
    check_quantization(tensor)
    if tensor.data is not None:
        require(
            (tensor.data.shape, tensor.data.dtype) == (tensor.shape, tensor.dtype), f"{tensor.name!r} has wrong data"
        )
    if types.type_name(tensor) not in types.TYPES:
        return [f"{tensor.name!r} has the type {tensor.dtype}. Export the model with float32 or integer tensors."]
    if tensor.size == 0:
        return [
            f"{tensor.name!r}, {tensor.shape}, is empty. Remove it from the model, or give the inputs other shapes."
        ]
    if len(tensor.shape) > limits.RANK:
        return [f"{tensor.name!r} has {len(tensor.shape)} axes. Merge some, so that at most {limits.RANK} remain."]
    return []
