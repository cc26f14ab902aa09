"""Softmax of int16, which interpolates between the points of two tables. The exponentials wait in the output."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from tvmicro.graph import Node, Quantization, ops
from tvmicro.graph.ops.rows import softmax_curve
from tvmicro.kernels.activations.cores import best_of, routine
from tvmicro.kernels.activations.rescale import Finish, saturating
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.int8_c.common import Portable
from tvmicro.kernels.nodes import is_quantized
from tvmicro.machine.expr import INDEX, minimum
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Region
from tvmicro.targets import Feature, Target

_ITEM, _UNROLL = 2, 4
_TOP = 2**16 - 1  # of a table's argument, which for the exponential spans -10 to 0
_FRACTION = 7  # bits, between two points
_LEAST_SIZE = 32  # elements, from which assembly is worth its flash
_MOST_DEPTH = 2**16  # whose sum fits an int32


def _argument(node: Node) -> Finish | None:
    """From the distance to the row's maximum, to the exponential's argument as an int16."""
    op, result = node.op, node.output
    if not (isinstance(op, ops.Softmax) and not op.log and node.activations and is_quantized(node)):
        return None
    if result.dtype != np.int16 or result.size < _LEAST_SIZE or result.shape[-1] > _MOST_DEPTH:
        return None
    argument = replace(result, quantization=Quantization((1.0,), (_TOP // 2,)))
    return Finish.of(node.inputs[0].scale * op.beta / (10 / _TOP), _TOP, argument, ops.Clamp())


class DspWideSoftmax(Kernel):
    family, needs = "softmax16_dsp", Feature.DSP

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if best_of(target) is cls.needs and _argument(node):
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        powers, reciprocals = (np.asarray(softmax_curve(name).data) for name in ("exp", "reciprocal"))
        code = Portable(target, ["const int16_t *in", "int16_t *out", "const int16_t *weights"])
        data, out, tables = code.arguments
        with code.each("at", node.output.size, node.output.shape[-1], rereads=True) as at:
            found = code.array("found", "int32_t", 1)
            code.call(_exponentials(node, target), data + at, out + at, tables + len(powers) // 2, found)
            total, shift = code.let("total", found[0], "uint32_t"), code.let("shift", 29)
            for bits in (16, 8, 4, 2, 1):
                with code.when(total < 1 << 31 - bits):
                    code.set(total, total << bits)
                    code.set(shift, shift - bits)
            excess = code.let("excess", minimum(((total + 2**13) >> 14).cast(INDEX) - 2**16, _TOP))
            points = code.let("points", tables + len(powers) + (excess >> _FRACTION))
            rise = (points[1] - points[0]) * (excess & 2**_FRACTION - 1)
            inverse = points[0] + ((rise + 2 ** (_FRACTION - 1)) >> _FRACTION)
            code.call(_shares(node, target), out + at, inverse, shift)
        return code.built(np.concatenate([powers, reciprocals]))


class Thumb2WideSoftmax(DspWideSoftmax):
    family, needs = "softmax16_thumb2", Feature.THUMB2


class ThumbWideSoftmax(DspWideSoftmax):
    family, needs = "softmax16_thumb", Feature.THUMB


class Rv32WideSoftmax(DspWideSoftmax):
    family, needs = "softmax16_rv32", Feature.RISCV


def _exponentials(node: Node, target: Target) -> Function:
    parameters = ["const int16_t *in", "int16_t *out", "const int16_t *weights", "int32_t *sum"]
    each, finish = routine(target, "KERNEL_powers", parameters, "Stores a row's exponentials."), _argument(node)
    assert finish
    code, (source, out, table, found), depth = each.code, each.code.arguments, node.output.shape[-1]
    place_of_sum, total = code.spill(found), code.take_sum()
    each.find_largest(source, depth, _ITEM, into=found)
    code.copy(total, code.constant(0))
    with each.keeping([code.add(found, 0, into=code.value())]) as (largest,):
        code.release(found)
        code.flush(each.held)
        argument_of = each.raising_and_finishing(finish)
        for place in each.along([source, out], depth, _ITEM, _UNROLL, rereads=True):
            argument = argument_of(each.subtract(each.load(source, place, _ITEM), largest))
            points = each.add(each.shift_left(each.shift_right(argument, _FRACTION), 1), table)
            left, right = (code.load_half(code.points(points, Region.WEIGHTS), at, False) for at in (0, _ITEM))
            rise = each.multiply(each.subtract(right, left), code.extract(argument, 0, _FRACTION))
            power = each.add(left, each.shift_right(code.add(rise, 1 << _FRACTION - 1, into=rise), _FRACTION))
            code.add_shifted(total, power)
            each.store(power, out, place, _ITEM)
    code.store(each.at_hand(total), code.fetch(place_of_sum))
    return code.finish()


def _shares(node: Node, target: Target) -> Function:
    each = routine(target, "KERNEL_shares", ["int16_t *out", "int32_t inverse", "int32_t shift"], "Scales a row.")
    (out, inverse, shift), saturate = each.code.arguments, each.saturation(saturating(node.output, ops.Clamp()), 1)
    for place in each.along([out], node.output.shape[-1], _ITEM, 2 * _UNROLL):
        halves = each.shift_by(each.multiply(each.load(out, place, _ITEM), inverse), shift)
        each.store(saturate(each.code.add(halves, 1, into=halves)), out, place, _ITEM)
    return each.code.finish()
