"""Holds a node's types and quantisation against what its operator has a kernel for."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tvmicro.graph import ops
from tvmicro.graph.ir import Node
from tvmicro.graph.types import NUMBERS, Signature, spell

SIGNATURES: dict[str, Sequence[Signature]] = {
    key: types for name in ops.__all__ for key, types in getattr(vars(ops)[name], "types", {}).items()
}


def problems(node: Node) -> list[str]:
    """Why no kernel can run a node whose shapes are sound. Each reason ends with what to do."""
    op = node.op
    if not op.types:
        return list(op.problems(node))
    if op.key not in op.types:
        return [f"there is no operator {op.key!r}. See tvmicro.graph.ops for those that there are."]
    if (signature := op.signature(node)) not in op.types[op.key]:
        return [_type_problem(node, signature)]
    found = [
        f"its weights or bias, {node.inputs[index].name!r}, are computed at run time. Export them as constants."
        for index in op.parameters
        if not node.inputs[index].is_constant
    ]
    quantization = list(_tensor_problems(node)) or list(_scale_problems(node))
    found += [f"{problem}. Quantise the model again, or keep this layer in float32." for problem in quantization]
    return found or list(op.problems(node))


def _type_problem(node: Node, signature: Signature) -> str:
    """In the words of the model's own layer, and advising only what would help."""
    count, options = len(node.results), node.op.types[node.op.key]

    def spelt(types: Signature) -> str:
        return f"from ({', '.join(map(spell, types[:-count]))}) to {', '.join(map(spell, types[-count:]))}"

    # A kind is only our name for the arithmetic: GREATER is "less", and SQUARE is "mul".
    name = node.layers[-1].operator.lower() if node.layers and hasattr(node.op, "kind") else node.op.key
    if near := [spelt(option) for option in options if option[0] == signature[0]]:
        way = " or ".join(near[:3])
    else:
        known = dict.fromkeys(option[0] for option in options)
        way = "in " + " or ".join(map(spell, [type_ for type_ in known if type_ in NUMBERS] or known))
    return f"there is no {name} {spelt(signature)}. Convert the model so that this layer computes {way}."


def _tensor_problems(node: Node) -> Iterator[str]:
    parameters, axis = node.op.parameters, node.op.channel_axis
    rescales = not node.op.takes_int16_zero_point
    for index, tensor in enumerate(node.inputs + node.outputs):
        if not (quantization := tensor.quantization) or (index in parameters and tensor.dtype.itemsize > 2):
            continue
        if len(quantization.scales) > 1 and (index not in parameters or quantization.axis != axis):
            yield f"{tensor.name!r} has a scale for each index of axis {quantization.axis}"
        elif len(set(quantization.zero_points)) > 1:
            yield f"{tensor.name!r} has a zero point for each channel"
        elif index not in parameters and not 2**-100 < tensor.scale < 2**100:
            yield f"{tensor.name!r} has the scale {tensor.scale:g}"
        elif tensor.zero_point and rescales and (node.inputs[0] if index in parameters else tensor).dtype == np.int16:
            yield f"{tensor.name!r} has the zero point {tensor.zero_point}, and 16-bit arithmetic needs 0"


def _scale_problems(node: Node) -> Iterator[str]:
    op, source, output = node.op, node.inputs[0], node.output
    for tensor in op.unscaled_inputs(node):
        if tensor.quantization != output.quantization:
            yield f"{tensor.name!r} and {output.name!r} differ in scale or zero point"
    if not (source.quantization and output.quantization):
        return
    if (needed := op.fixed_output(source, output.dtype)) and (
        output.zero_point != needed[1] or not math.isclose(output.scale, needed[0], rel_tol=1e-3)
    ):
        yield (
            f"its output needs the scale 1/{1 / needed[0]:g} and zero point {needed[1]}, "
            f"not {output.scale:g} and {output.zero_point}"
        )
    for ratio, low, high in op.ratios(node):
        if not low <= ratio < high:
            yield f"its scales give the multiplier {ratio:g}, and integer arithmetic holds only {low:g} to {high:g}"
    yield from op.scale_problems(node)
