"""Softmax of many elements on the Cortex-M0+ and RV32. The passes along a row are assembly, and its inverse is C."""

from abc import abstractmethod

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.activations.cores import routine
from tvmicro.kernels.activations.elements import Elements
from tvmicro.kernels.activations.softmax import TableSoftmax, all_exponentials
from tvmicro.kernels.activations.thumb1 import Thumb1Elements
from tvmicro.kernels.base import Built
from tvmicro.kernels.int8_c.common import Portable
from tvmicro.kernels.int8_c.softmax import invert
from tvmicro.machine.assembly import WORD, Test
from tvmicro.machine.expr import INDEX, Expr, minimum
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder
from tvmicro.targets import Feature, Target

_UNROLL = 8
_HALF = 1 << 11  # which every entry has beyond its exponential, to round its term of the sum


class _ScalarSoftmax(TableSoftmax):
    @abstractmethod
    def _factors(self, inverse: Expr, shift: Expr) -> list[Expr]:
        """What `_store_shares` needs for a row, whose shares are shifted by one bit more than `shift`."""

    @abstractmethod
    def _store_shares(self, each: Elements, depth: int) -> None: ...

    def build(self, node: Node, target: Target) -> Built:
        depth, parameters = node.output.shape[-1], ["const int8_t *in", "int8_t *out", "const uint32_t *weights"]
        shares = routine(target, "KERNEL_shares", [*parameters, "const int32_t *factors"], "Stores a row.")
        self._store_shares(shares, depth)
        code = Portable(target, parameters)
        data, out, table = code.arguments
        with code.each("at", node.output.size, depth, rereads=True) as at:
            found = code.array("found", "int32_t", 4)
            code.call(_summing(target, depth), data + at, found, table + 255)
            powers = code.let("powers", table + (255 - found[0]))
            for index, factor in enumerate(self._factors(*invert(code, found[1].cast("uint32_t")))):
                code.set(found[index], factor)
            code.call(shares.code.finish(), data + at, out + at, powers, found)
        return code.built(all_exponentials(node).astype(np.uint32) + np.uint32(_HALF))


def _summing(target: Target, depth: int) -> Function:
    parameters = ["const int8_t *in", "int32_t *found", "const uint32_t *weights"]
    each = routine(target, "KERNEL_sum", parameters, "Finds a row's largest element, and the sum of its exponentials.")
    code, (source, found, table), total = each.code, each.code.arguments, each.code.take()
    each.find_largest(source, depth, 1, into=total)
    code.store(total, found)
    code.add_shifted(table, total, 2, -1)
    code.move(total, 0)
    for place in each.along([source], depth, 1, _UNROLL, rereads=True):
        code.add_shifted(total, code.extract(each.look_up(table, each.load(source, place, 1)), 12, 20))
    code.store(total, found, WORD)
    return code.finish()


class Rv32Softmax(_ScalarSoftmax):
    family, needs = "softmax_rv32", Feature.RISCV

    def _factors(self, inverse: Expr, shift: Expr) -> list[Expr]:
        return [(inverse.cast("uint32_t") << 1).cast(INDEX), shift]

    def _store_shares(self, each: Elements, depth: int) -> None:
        code, (source, out, table, factors) = each.code, each.code.arguments
        inverse, shift = (code.read(factors, into=code.take()) for _ in range(2))
        for place in each.along([source, out], depth, 1, _UNROLL, rereads=True):
            power = code.add(each.look_up(table, each.load(source, place, 1)), -_HALF)
            product = each.add(code("mulhu", power, inverse), code("srli", each.multiply(power, inverse), 31))
            share = code("srli", code.add(code("srl", product, shift), 1), 1)
            each.store(code.add(each.subtract(share, code("srli", share, 8)), -128), out, place, 1)


class ThumbSoftmax(_ScalarSoftmax):
    """One product of 16 bits by 15 gives a share with 23 bits of fraction. Only those near a step are worked out."""

    family, needs = "softmax_thumb", Feature.THUMB

    _FRACTION, _DOUBT = 23, 17  # bits; the exact share is at most 2^11 lower, and less than 2^17 - 2^11 higher
    # With this the largest share is 255, and is not in doubt. Where it matters, all others are too small to notice.
    _MOST_INVERSE = 32700

    def _factors(self, inverse: Expr, shift: Expr) -> list[Expr]:
        halves = ((inverse >> 15) + 1) >> 1, inverse.cast("int16_t")
        return [minimum(inverse >> (shift - 6), self._MOST_INVERSE), *halves, shift]

    def _store_shares(self, each: Elements, depth: int) -> None:
        assert isinstance(each, Thumb1Elements)
        code, (source, out, table, factors) = each.code, each.code.arguments
        offset = each.constant((1 << self._FRACTION - 1) + (1 << self._DOUBT) - _HALF - (128 << self._FRACTION))

        def power(place: int) -> Holder:
            return each.look_up(table, each.load(source, place, 1))

        with each.keeping([code.read(factors) for _ in range(4)]) as (coarse, upper, lower, shift):
            code.flush()
            code.release(factors)
            for place in each.along([source, out], depth, 1, _UNROLL // 2, rereads=True):
                share = each.add(each.multiply(code.extract(power(place), 15, 17), coarse), offset)
                code.extract(share, self._DOUBT, self._FRACTION - self._DOUBT)
                with code.when(Test("beq"), 2.0 ** (self._DOUBT - self._FRACTION), [share]):
                    code("subs", power(place), code.constant(_HALF), into=share)
                    product = each.high_product(share, upper, lower, is_signed=False)
                    halves = code("lsrs", each.at_hand(shift), into=product)
                    code("lsls", code.add(halves, -255, into=halves), self._FRACTION - 1, into=share)
                each.store(each.shift_right(share, self._FRACTION), out, place, 1)
