"""Functions of the C library. They are not printed: each body stands for the work on about `count` bytes."""

from functools import lru_cache

from tvmicro.machine.expr import declared
from tvmicro.machine.ir import Function, Linkage, Opaque
from tvmicro.machine.operands import Unit

_STACK = 32
_SETUP = {Unit.ALU: 12, Unit.BRANCH: 4}  # they test the length and the alignment before they move words


def _elsewhere(name: str, source: str, words: dict[Unit, float]) -> Function:
    parameters = tuple(map(declared, ["void *to", source, "size_t count"]))
    return Function(name, parameters, (Opaque("", _SETUP | words),), stack=_STACK, linkage=Linkage.ELSEWHERE)


@lru_cache(1024)
def memcpy(count: int) -> Function:
    return _elsewhere("memcpy", "const void *from", {Unit.LOAD: count / 4, Unit.STORE: count / 4})


@lru_cache(1024)
def memset(count: int) -> Function:
    return _elsewhere("memset", "int byte", {Unit.STORE: count / 4})
