"""C source and the functions in it: all that the device half knows about what it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Parameter:
    """A pointer to a dense array that is aligned to 16 bytes or, without a shape, an int32_t by value."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None


@dataclass(frozen=True)
class Function:
    """An external C function that returns nothing. `stack` bounds the bytes of stack that it needs."""

    name: str
    symbol: str
    parameters: tuple[Parameter, ...]
    stack: int = 512


@dataclass(frozen=True)
class Module:
    """Files by name, of which those that end in .c are compiled."""

    files: Mapping[str, str]
    functions: tuple[Function, ...]
    binaries: Mapping[str, bytes] = field(default_factory=dict)  # that the files include
