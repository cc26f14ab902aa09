"""Values and users' text as C source."""

import math
import re
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_SPECIAL_TYPES = {"float32": "float", "bool": "uint8_t"}
_LINE_WIDTH = 112
# A model's name is that of a header on the include path, of a CMake target, and of a file beside NAME_constants.c.
_TAKEN_NAMES = re.compile(
    r"alloca|assert|complex|ctype|endian|errno|features|fenv|float|inttypes|limits|locale|malloc|math|memory|newlib"
    r"|setjmp|signal|std(arg|atomic|bool|def|int|io|lib)|strings?|time|unistd|wchar|app|.*_constants",
    re.IGNORECASE,
)


def c_type(dtype: DTypeLike) -> str:
    return _c_type(np.dtype(dtype))


@cache
def _c_type(dtype: np.dtype[Any]) -> str:
    return _SPECIAL_TYPES.get(dtype.name, f"{dtype.name}_t")


def literal(value: float | np.generic) -> str:
    """An integer, or a float32 that reads back exactly."""
    if not isinstance(value, float | np.floating):
        number = int(value)
        if number >= 2**63:
            return f"{number}u"
        # C has no negative literals, and the magnitude of these two does not fit their type.
        return f"({number + 1} - 1)" if number in (-(2**31), -(2**63)) else str(number)
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f"


def initializer(values: NDArray[Any]) -> str:
    """The braces and elements of a flat array."""
    flat = values.ravel()
    plain = flat.dtype.kind in "iu" and flat.dtype.itemsize <= 4 and flat.min(initial=0) > -(2**31)
    words = list(map(str, flat.tolist()) if plain else map(literal, flat)) or ["0"]
    per_line = _LINE_WIDTH // (max(map(len, words)) + 2)
    if len(words) <= per_line // 2:
        return "{" + ", ".join(words) + "}"
    return "{\n" + "".join(f"    {', '.join(words[i : i + per_line])},\n" for i in range(0, len(words), per_line)) + "}"


def comment(text: str, limit: int = 80) -> str:
    """Text that cannot end a comment, start one, continue a line or form a trigraph."""
    safe = re.sub(r"[^ -~]|[*\\?]", "_", text)
    return safe if len(safe) <= limit else f"...{safe[3 - limit :]}"


def is_taken(name: str) -> bool:
    return bool(_TAKEN_NAMES.fullmatch(name))


def identifier(text: str) -> str:
    name = re.sub(r"[^0-9A-Za-z]+", "_", text).strip("_")
    name = f"{name}_model" if is_taken(name) else name
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def string(data: bytes) -> str:
    """Lines of one string literal."""
    escapes = np.array([list(b"\\%03o" % byte) for byte in range(256)], np.uint8)
    text = escapes[np.frombuffer(data, np.uint8)].tobytes().decode()
    return "".join(f'    "{text[start : start + 4096]}"\n' for start in range(0, len(text), 4096))
