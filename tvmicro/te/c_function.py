"""A user's own C, with a declared signature."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tvmicro.ctext import c_type
from tvmicro.machine import expr as machine
from tvmicro.machine.ir import Function, Linkage, Opaque
from tvmicro.machine.operands import Unit
from tvmicro.te.errors import DefinitionError
from tvmicro.te.expr import const
from tvmicro.te.syntax import constant
from tvmicro.te.tensor import Tensor

Argument = Tensor | type[int] | int | float
_GUESSED_OPERATIONS = 20  # for each element


@dataclass(frozen=True)
class CFunction:
    """`source`, as text or a Path, defines the function `void symbol(...)`.

    Each of `parameters` is a placeholder, for a pointer to its elements; `int`, for an int32_t that the caller gives;
    or a number, which is always passed, as int32_t or float. `stack` bounds the bytes of stack that a call needs.
    The source may rely on <stdint.h>, <string.h> and <math.h>.
    """

    source: str | Path
    parameters: Sequence[Argument]
    symbol: str | None = None  # by default, the name that it is built under
    stack: int = 512

    def text(self) -> str:
        if isinstance(self.source, str):
            return self.source
        try:
            return self.source.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise DefinitionError(f"cannot read {self.source}: {error.strerror}. Check the path.") from None

    def checked_text(self, symbol: str) -> str:
        if not all(parameter is int or isinstance(parameter, Tensor | int | float) for parameter in self.parameters):
            raise DefinitionError(f"the parameters of {symbol} must each be a te.placeholder(), `int` or a number.")
        if not (symbol.isidentifier() and re.search(rf"\b{symbol}\b", text := self.text())):
            raise DefinitionError(
                f"the C source does not mention {symbol}. Give symbol= the function's name, and source= the C itself "
                "or a pathlib.Path."
            )
        return text

    def stand_in(self, name: str, arguments: Sequence[machine.Expr]) -> Function:
        """What a call of it with these arguments is priced by."""
        elements = sum(parameter.size for parameter in self.parameters if isinstance(parameter, Tensor))
        work = Opaque("", {Unit.ALU: _GUESSED_OPERATIONS * elements})
        return Function(name, tuple(arguments), (work,), stack=self.stack, linkage=Linkage.ELSEWHERE)


def passed(argument: Argument, name: str, is_input: bool = False) -> machine.Expr:
    """A number as it is, and anything else as a parameter of that name."""
    if isinstance(argument, int | float):
        return constant(const(argument, "float32" if isinstance(argument, float) else "int32"))
    if isinstance(argument, Tensor):
        return machine.variable(name, f"{'const ' if is_input else ''}{c_type(argument.dtype)} *")
    return machine.variable(name)
