"""The inner loops of sums and products, for cores that work on one element at a time."""

from functools import lru_cache

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.activations.cores import routine
from tvmicro.kernels.activations.elements import Elements
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.varying.common import OPERANDS
from tvmicro.machine.assembly import WORD
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder
from tvmicro.targets import Target

RIGHT_SHIFTS = range(1, 22)  # of a product, so that the zero point fits above them
_BYTES = Epilogue("fitted", 0, -128, 127)
_UNROLL = 4  # a loop's body is fetched from flash again in every step of the network, so it is short


def _form(each: Elements, count: int) -> list[Holder]:
    return [each.code.load(each.code.arguments[-1], WORD * column) for column in range(count)]


@lru_cache(64)
def sum_routine(target: Target, size: int) -> Function:
    each = routine(target, "KERNEL_sum", OPERANDS, "`weights` has two factors, an offset and a shift.")
    (*pointers, row), (p, q, *others), saturate = each.code.arguments, _form(each, 4), each.saturation(_BYTES)
    each.held += p, q
    with each.keeping(others) as (offset, shift):
        each.code.release(row)
        for place in each.along(pointers, size, 1, _UNROLL):
            total = each.multiply_add(each.load(pointers[0], place, 1), p, offset)
            total = each.multiply_add(each.load(pointers[1], place, 1), q, total)
            each.store(saturate(each.shift_by(total, each.at_hand(shift))), pointers[2], place, 1)
    return each.code.finish()


def product_form(zero_points: Array, multipliers: Array, shifts: Array) -> Array:
    """For each step, of its operands' and its result's zero points. The addend has both roundings."""
    (first, second, result), lower = zero_points.T, multipliers.astype(np.int16)
    addend = (result << 1 - shifts) + (1 << -shifts) + 1
    return np.column_stack([-first, -second, lower, multipliers - lower >> 16, addend, 1 - shifts]).astype(np.int32)


@lru_cache(64)
def product_routine(target: Target, size: int) -> Function:
    purpose = "`weights` has the operands' zero points negated, a multiplier's halves, an addend and a shift."
    each = routine(target, "KERNEL_product", OPERANDS, purpose)
    (*pointers, row), saturate = each.code.arguments, each.saturation(_BYTES)
    with each.keeping(_form(each, 6)) as (*zeros, lower, upper, addend, shift):
        each.code.release(row)
        for place in each.along(pointers, size, 1, _UNROLL // 2):
            product = each.multiply(
                *(each.add(each.load(p, place, 1), z) for p, z in zip(pointers, zeros, strict=False))
            )
            low = each.shift_right(each.multiply(product, lower), 16)
            scaled = each.multiply_add(each.at_hand(upper), product, low)
            sign = each.shift_left(each.shift_right(scaled, 31), 1)  # for ties, which round away from zero
            total = each.add(each.add(each.shift_right(scaled, 14), sign), addend)
            each.store(saturate(each.shift_by(total, each.at_hand(shift))), pointers[2], place, 1)
    return each.code.finish()
