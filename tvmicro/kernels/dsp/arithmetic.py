"""Which epilogue a layer gets, and its constants."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.fixed_point import Requantization
from tvmicro.kernels.layer import QuantizedLayer, Range
from tvmicro.kernels.nodes import per_layer
from tvmicro.kernels.requantize import fit_single_product

_TIE_SAFE_SHIFTS = range(2, 13)  # in which one more in the second factor moves ties and nothing else


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """A layer's numbers as the kernels use them. The first axis of each array is the output channel."""

    layer: QuantizedLayer
    factors: Array
    epilogue: Epilogue
    is_uniform: bool = False  # all channels have the same factors

    @cached_property
    def widened(self) -> "Arithmetic":
        """For an output of int16."""
        return replace(self, epilogue=replace(self.epilogue, wide=True))

    @cached_property
    def can_stack(self) -> bool:
        """Whether 256 × one weight + another fits an int16, and 256 × any sum an int32."""
        layer = self.layer
        return bool(layer.filters.min() + layer.weight_zero > -128 and 256 * layer.accumulators.reach.max() < 2**31)

    def constants(self, scaled: Array | int = 0) -> Array:
        """What `Epilogue.requantize` reads for each channel."""
        factors, epilogue = self.factors.copy(), self.epilogue
        if epilogue.method == "fitted":
            factors[:, 1] = (factors[:, 1] - (epilogue.lowered_by << epilogue.shift)) << scaled
        return factors


def arithmetic(node: Node) -> Arithmetic | None:
    """For a convolution or depthwise node, unless its types or the size of its sums rule these kernels out."""
    found = _analyse(node) if isinstance(node.op, ops.Conv | ops.Depthwise) else None
    return found.widened if found and node.output.layout.wide else found


@per_layer
def _analyse(node: Node) -> Arithmetic | None:
    given = QuantizedLayer.of(node)
    if not given or given.wraps().any() or given.tamed.wraps(bits=31).any():  # a bit is left for doubling
        return None
    scaling, (least, most) = given.scaling, given.accumulators
    is_uniform = not (np.ptp(scaling.multipliers) or np.ptp(scaling.shifts))
    if is_uniform and given.accumulators.reach.max() < 2**23 and not given.wraps(bits=31).any():
        one = replace(scaling, multipliers=scaling.multipliers[:1], shifts=scaling.shifts[:1])
        shared = _with_epilogue(given, one, Range(least.min(keepdims=True), most.max(keepdims=True)))
        return replace(shared, factors=np.repeat(shared.factors, given.channels, axis=0), is_uniform=True)
    return _with_epilogue(given.tamed, given.tamed.scaling, given.tamed.accumulators)


def _with_epilogue(layer: QuantizedLayer, scaling: Requantization, accumulators: Range) -> Arithmetic:
    bounds = scaling.zero_point, scaling.low, scaling.high
    if fit := fit_single_product(scaling, *accumulators):
        factors = np.stack([fit.factors, fit.addends], axis=1)
        return Arithmetic(replace(layer, bias=layer.bias + fit.nudges), factors, Epilogue("fitted", *bounds, fit.shift))
    right, doubled = np.maximum(-scaling.shifts, 0), 2 * scaling.multipliers
    rounds_negatives = scaling.low < scaling.zero_point
    if np.isin(right, _TIE_SAFE_SHIFTS).all() if rounds_negatives else right.all():
        factors = np.stack([doubled, -(2**32 >> right) - rounds_negatives], axis=1)
        return Arithmetic(layer, factors, Epilogue("twice", *bounds))
    factors = np.stack([np.maximum(scaling.shifts, 0), doubled, -(2**31 >> right)], axis=1)
    return Arithmetic(layer, factors, Epilogue("general", *bounds))
