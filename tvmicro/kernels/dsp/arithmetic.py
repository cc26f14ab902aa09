"""What is proven about a layer from its weights, and the constants that follow."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.dsp.fitting import fit_single_product
from tvmicro.kernels.fixed_point import Requantization, sum_range
from tvmicro.kernels.nodes import filters_of, has_int8_operands, per_layer

_MAX_SUM = 2**30  # leaves a bit for doubling
_TIE_SAFE_SHIFTS = range(2, 13)  # in which one more in the second factor moves ties and nothing else
_USUAL_SHIFT = -8


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """A layer's numbers as the kernels use them. The first axis of each array is the output channel."""

    filters: Array  # OHWI, less their zero point
    weight_zero: int  # not zero only in models that were uint8
    biases: Array  # for inputs less their zero point
    reach: Array  # bounds the magnitude of the final sum
    factors: Array
    epilogue: Epilogue

    @cached_property
    def widened(self) -> "Arithmetic":
        """For an output of int16."""
        return replace(self, epilogue=replace(self.epilogue, wide=True))

    @cached_property
    def can_stack(self) -> bool:
        """Whether 256 × one weight + another fits an int16, and 256 × any sum an int32."""
        return bool(self.filters.min() + self.weight_zero > -128 and 256 * self.reach.max() < 2**31)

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
    if not has_int8_operands(node):
        return None
    data, weights, bias = node.inputs
    filters = filters_of(node).astype(np.int16) - weights.zero_point
    scaling, biases = Requantization.of(node), bias.value.astype(np.int64)
    least, most = (biases + end for end in sum_range(filters, -128 - data.zero_point, 127 - data.zero_point))
    if (np.maximum(-least, most) >= 2**31 >> np.clip(scaling.shifts, 0, 31)).any():
        return None

    # Training leaves dead channels with extreme biases and scales. An ordinary channel can give the same constant.
    level = scaling.apply(least)
    dead = level == scaling.apply(most)
    shift = _USUAL_SHIFT if dead.all() else int(np.clip(scaling.shifts[~dead].max(), _USUAL_SHIFT, -2))
    steady = (level - scaling.zero_point) << (1 - shift)
    biases, least, most = (np.where(dead, steady, sums) for sums in (biases, least, most))
    filters = np.where(dead[:, None, None, None], 0, filters)
    scaling = replace(
        scaling, multipliers=np.where(dead, 2**30, scaling.multipliers), shifts=np.where(dead, shift, scaling.shifts)
    )
    reach = np.maximum(-least, most)
    if (reach >= _MAX_SUM >> np.maximum(scaling.shifts, 0)).any():
        return None

    bounds = scaling.zero_point, scaling.low, scaling.high
    if fit := fit_single_product(scaling, least, most):
        factors = np.stack([fit.factors, fit.addends], axis=1)
        epilogue = Epilogue("fitted", *bounds, fit.shift)
        return Arithmetic(filters, weights.zero_point, biases + fit.nudges, reach + fit.nudges, factors, epilogue)
    right, doubled = np.maximum(-scaling.shifts, 0), 2 * scaling.multipliers
    rounds_negatives = scaling.low < scaling.zero_point
    if np.isin(right, _TIE_SAFE_SHIFTS).all() if rounds_negatives else right.all():
        factors = np.stack([doubled, -(2**32 >> right) - rounds_negatives], axis=1)
        return Arithmetic(filters, weights.zero_point, biases, reach, factors, Epilogue("twice", *bounds))
    factors = np.stack([np.maximum(scaling.shifts, 0), doubled, -(2**31 >> right)], axis=1)
    return Arithmetic(filters, weights.zero_point, biases, reach, factors, Epilogue("general", *bounds))
