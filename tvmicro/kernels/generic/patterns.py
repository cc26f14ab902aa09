"""Finds, in tensor expressions, the arithmetic for which a core has an idiom."""

import numpy as np

from tvmicro import te
from tvmicro.kernels.int8_c.idioms import Idioms
from tvmicro.te.expr import is_const
from tvmicro.te.writer import Spelling


def spelling(idioms: Idioms, node: te.Expr) -> Spelling | None:
    if node.dtype not in (np.int32, np.int16) or (node.dtype == np.int16 and (node.op != "cast" or node.wraps)):
        return None
    if node.op == "min" and (inner := node.args[0]).op == "max" and node.args[1].op == inner.args[1].op == "const":
        function = idioms.saturation(inner.args[1].detail, node.args[1].detail)
        return function and (function, inner.args[:1])
    if node.op == "cast" and (factors := _factors(node.args[0])):
        first, second = factors
        function = idioms.high_product(max(map(abs, first.range)) if second.range[0] >= 0 else 2**31)
        return function and (function, factors)
    return None


def _factors(shifted: te.Expr) -> tuple[te.Expr, te.Expr] | None:
    """Of either form of `fixed.multiply_high`."""
    if shifted.op != ">>" or shifted.dtype != np.int64 or (total := shifted.args[0]).op != "+":
        return None
    product, half = total.args
    bits = next((bits for bits in (31, 32) if is_const(shifted.args[1], bits) and is_const(half, 1 << bits - 1)), 0)
    if not bits or product.op != "*":
        return None
    first, second = map(_narrow, product.args)
    if first is not None and bits == 32:
        first = first.args[0] if first.op == "*" and is_const(first.args[1], 2) and not first.wraps else None
    return None if first is None or second is None else (first, second)


def _narrow(wide: te.Expr) -> te.Expr | None:
    if wide.op == "const":
        return te.const(wide.detail, "int32") if -(2**31) <= wide.detail < 2**31 else None
    return wide.args[0] if wide.op == "cast" and wide.args[0].dtype == np.int32 else None
