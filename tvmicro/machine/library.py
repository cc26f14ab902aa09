"""The functions of string.h and math.h that generated code calls, and roughly what newlib spends on them."""

from functools import lru_cache

from tvmicro.machine.expr import Expr, External, call, declared
from tvmicro.machine.ir import Function, Linkage, Opaque
from tvmicro.machine.operands import Unit

_STACK = 200
_ANGLE_STACK = 640  # to reduce a large angle
_SERIES = (Unit.ALU, 45), (Unit.BRANCH, 10), (Unit.FLOAT, 12), (Unit.FLOAT_MULTIPLY_ADD, 5), (Unit.FLOAT_DIVIDE, 1)
_ROUNDING = (Unit.ALU, 16), (Unit.BRANCH, 4), (Unit.FLOAT, 2)
_MATH = {
    "fabs": External("fabsf", ((Unit.ALU, 1),)),
    "copysign": External("copysignf", ((Unit.ALU, 3),)),
    "sqrt": External("sqrtf", ((Unit.FLOAT_DIVIDE, 1), (Unit.ALU, 3), (Unit.BRANCH, 1)), _STACK),
    **{name: External(f"{name}f", _ROUNDING, _STACK) for name in ("ceil", "floor", "rint")},
    **{name: External(f"{name}f", _SERIES, _ANGLE_STACK) for name in ("sin", "cos")},
    **{name: External(f"{name}f", 2 * _SERIES, _STACK) for name in ("tanh", "pow", "erf", "erfc")},
}


def math(name: str, *arguments: Expr) -> Expr:
    """Of floats, and named without its suffix."""
    return call(_MATH.get(name) or External(f"{name}f", _SERIES, _STACK), "float", *arguments)


@lru_cache(1024)
def memcpy(length: int) -> Function:
    return _block_move("memcpy", "const void *from", length, {Unit.LOAD: length / 4, Unit.STORE: length / 4})


@lru_cache(1024)
def memset(length: int) -> Function:
    return _block_move("memset", "int byte", length, {Unit.STORE: length / 4})


def _block_move(name: str, source: str, length: int, accesses: dict[Unit, float]) -> Function:
    work = Opaque("", {**accesses, Unit.ALU: 10 + length / 4, Unit.BRANCH: 4 + length / 16})
    parameters = tuple(map(declared, ("void *to", source, "size_t length")))
    return Function(name, parameters, (work,), stack=32, linkage=Linkage.ELSEWHERE)
