"""A user's own C, with a declared signature."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tvmicro.ctext import c_type
from tvmicro.te.errors import DefinitionError
from tvmicro.te.tensor import Tensor


@dataclass(frozen=True)
class CFunction:
    """`source`, as text or a Path, defines the function `void symbol(...)`.

    Each of `parameters` is a placeholder, for a pointer to its elements, or `int`, for an int32_t by value. `stack`
    bounds the bytes of stack that a call needs. The source may rely on <stdint.h>, <string.h> and <math.h>.
    """

    source: str | Path
    parameters: Sequence[Tensor | type[int]]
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
        if not all(parameter is int or isinstance(parameter, Tensor) for parameter in self.parameters):
            raise DefinitionError(f"the parameters of {symbol} must each be a te.placeholder() or `int`.")
        if not (symbol.isidentifier() and re.search(rf"\b{symbol}\b", text := self.text())):
            raise DefinitionError(
                f"the C source does not mention {symbol}. Give symbol= the function's name, and source= the C itself "
                "or a pathlib.Path."
            )
        return text

    def types(self) -> list[str]:
        return [f"{c_type(p.dtype)} *" if isinstance(p, Tensor) else "int32_t " for p in self.parameters]
