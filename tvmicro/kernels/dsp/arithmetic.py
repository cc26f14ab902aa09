"""Which epilogue a layer gets, and its constants."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.fixed_point import Requantization
from tvmicro.kernels.layer import QuantizedLayer, Range
from tvmicro.kernels.nodes import has_four_bits, per_layer
from tvmicro.kernels.requantize import fit_single_product

_STACKED_REACH = 2**23


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """A layer's numbers as the kernels use them. The first axis of each array is the output channel."""

    layer: QuantizedLayer
    factors: Array
    epilogue: Epilogue
    is_uniform: bool  # all channels have the same factors
    can_stack: bool = False
    tables: tuple[Array, ...] = ()  # the one in which the epilogue looks up, if it does

    @cached_property
    def widened(self) -> "Arithmetic":
        """For an output of int16."""
        return replace(self, epilogue=replace(self.epilogue, wide=True))

    @cached_property
    def fits_nibbles(self) -> bool:
        """Whether every weight has four bits, and 2^12 × any sum fits an int32."""
        layer = self.layer
        is_small = has_four_bits(layer.filters) and not layer.weight_zero
        return bool(self.can_stack and is_small and layer.accumulators.reach.max() < 2**19)

    def constants(self, scaled: Array | int = 0) -> Array:
        """What `Epilogue.requantize` reads for each channel."""
        factors, epilogue = self.factors.copy(), self.epilogue
        if epilogue.method == "fitted":
            factors[:, 1] = (factors[:, 1] - (epilogue.lowered_by << epilogue.shift)) << scaled
        return factors


def stacks(weights: Array, reach: Array) -> bool:
    """Whether 256 × one weight + another fits an int16, and 256 × any sum an int32."""
    return bool(weights.min() > -128 and reach.max() < _STACKED_REACH)


def tie_safe(bits: int) -> range:
    """The right shifts for which one more in the second factor moves ties and nothing else."""
    return range(2, (32 - bits) // 2 + 1)


def arithmetic(node: Node) -> Arithmetic | None:
    """For a convolution or depthwise node, unless its types or the size of its sums rule these kernels out."""
    found = _analyse(node) if isinstance(node.op, ops.Conv | ops.Depthwise) else None
    return found.widened if found and node.output.layout.wide else found


@per_layer
def _analyse(node: Node) -> Arithmetic | None:
    if not (given := QuantizedLayer.of(node, wide=True)):
        return None
    bits = 8 * node.output.dtype.itemsize
    if node.inputs[0].dtype == np.int16:
        return _of_halves(given, bits, is_long=node.inputs[2].dtype == np.int64)
    if given.wraps().any() or given.tamed.wraps(bits=31).any():  # a bit is left for doubling
        return None
    is_tame = given.accumulators.reach.max() < _STACKED_REACH and not given.wraps(bits=31).any()
    layer = given if is_tame and _is_uniform(given.scaling) and given.scaling.multipliers.all() else given.tamed
    found = _with_epilogue(layer, layer.accumulators, bits)
    found = replace(found, can_stack=stacks(layer.filters + layer.weight_zero, found.layer.accumulators.reach))
    assert isinstance(node.op, ops.Conv | ops.Depthwise)
    return _with_table(found, node.op.table, node.output.zero_point) if node.op.table else found


def _with_table(numbers: Arithmetic, table: ops.Table, zero_point: int) -> Arithmetic:
    epilogue = replace(numbers.epilogue, looked_up=True, entry_zero=zero_point)
    entries = table.apply(np.clip(np.arange(-128, 128), epilogue.low, epilogue.high))
    return replace(numbers, epilogue=epilogue, tables=(entries,))


def _of_halves(layer: QuantizedLayer, bits: int, is_long: bool) -> Arithmetic | None:
    """For int16 data, where the weights prove that 32 bits hold every sum."""
    layer = _without_zero_multipliers(layer)
    scaling, accumulators = layer.scaling, layer.sums(-(2**15), 2**15 - 1).plus(layer.bias)
    if layer.weight_zero or layer.input_zero or layer.wraps(accumulators, 32 if is_long else 31).any():
        return None
    if not is_long:
        return _with_epilogue(layer, accumulators, bits)
    # The first product drops 16 of the 15 - shift bits, which changes no rounding of the others.
    right = -1 - scaling.shifts
    if right.min() < 2:
        return None
    factors = np.stack([np.minimum(scaling.multipliers + 2**15 >> 16, 2**15 - 1) << 16, 2**32 >> right], axis=1)
    epilogue = Epilogue("long", scaling.zero_point, scaling.low, scaling.high, bits=bits)
    return Arithmetic(layer, factors, epilogue, _is_uniform(scaling))


def _without_zero_multipliers(layer: QuantizedLayer) -> QuantizedLayer:
    """A scale too small for a multiplier gives nothing, as do weights and a bias of zero."""
    scaling, kept = layer.scaling, layer.scaling.multipliers != 0
    multipliers, shifts = np.where(kept, scaling.multipliers, 2**30), np.where(kept, scaling.shifts, -8)
    scaling = replace(scaling, multipliers=multipliers, shifts=shifts)
    return replace(layer, filters=layer.filters * kept[:, None, None, None], bias=layer.bias * kept, scaling=scaling)


def _is_uniform(scaling: Requantization) -> bool:
    return not (np.ptp(scaling.multipliers) or np.ptp(scaling.shifts))


def _with_epilogue(layer: QuantizedLayer, accumulators: Range, bits: int) -> Arithmetic:
    scaling, (least, most) = layer.scaling, accumulators
    if is_uniform := _is_uniform(scaling):
        scaling = replace(scaling, multipliers=scaling.multipliers[:1], shifts=scaling.shifts[:1])
        least, most = least.min(keepdims=True), most.max(keepdims=True)
    epilogue = Epilogue("general", scaling.zero_point, scaling.low, scaling.high, bits=bits)
    right, doubled = np.maximum(-scaling.shifts, 0), 2 * scaling.multipliers
    rounds_negatives = scaling.low < scaling.zero_point
    if bits == 8 and (fit := fit_single_product(scaling, least, most)):
        layer, factors = replace(layer, bias=layer.bias + fit.nudges), [fit.factors, fit.addends]
        epilogue = replace(epilogue, method="fitted", shift=fit.shift)
    elif np.isin(right, tie_safe(bits)).all() if rounds_negatives else right.all():
        factors, epilogue = [doubled, -(2**32 >> right) - rounds_negatives], replace(epilogue, method="twice")
    else:
        factors = [np.maximum(scaling.shifts, 0), doubled, -(2**31 >> right)]
    columns = np.broadcast_to(np.stack(factors, axis=1), (layer.channels, len(factors)))
    return Arithmetic(layer, columns, epilogue, is_uniform)
