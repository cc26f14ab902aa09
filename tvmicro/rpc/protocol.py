"""The messages of docs/internals/wire-format.md."""

import enum
import json
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tvmicro.module import Function, Parameter

VERSION = 1
MAX_RANK = 8
MAX_ARGUMENTS = 24
HEADER = struct.Struct("<IB")


class Kind(enum.IntEnum):
    HELLO = 1
    DESCRIBE = 2
    MEMORY = 3
    ALLOCATE = 4
    FREE = 5
    WRITE = 6
    READ = 7
    FILL = 8
    CALL = 9
    RESET = 10

    DONE = 0x80
    REFUSED = 0x81
    FAULT = 0x82
    STARTED = 0x83
    DAMAGED = 0x84
    BOOTED = 0x85
    NO_SESSION = 0x86


class Reason(enum.IntEnum):
    BAD_REQUEST = 1
    NO_MEMORY = 2
    BAD_HANDLE = 3
    BAD_RANGE = 4
    BAD_COUNT = 5
    BAD_PASSING = 6
    BAD_DTYPE = 7
    BAD_RANK = 8
    BAD_EXTENT = 9


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def dtype_code(dtype: np.dtype[Any]) -> int:
    return ord(dtype.kind) << 8 | dtype.itemsize


def dtype_of(code: int) -> np.dtype[Any]:
    return np.dtype(f"{chr(code >> 8)}{code & 0xFF}")


@dataclass(frozen=True)
class Description:
    """What firmware tells about itself."""

    board: str
    unit: str
    functions: tuple[Function, ...]

    def to_json(self) -> str:
        def parameters(of: Iterable[Parameter]) -> list[object]:
            return [[parameter.name, np.dtype(parameter.dtype).name, parameter.shape] for parameter in of]

        functions = {function.name: parameters(function.parameters) for function in self.functions}
        content = {"board": self.board, "unit": self.unit, "functions": functions}
        return json.dumps(content, separators=(",", ":"), default=int)

    @classmethod
    def from_json(cls, text: bytes | bytearray) -> Self:
        def parameter(name: str, dtype: str, shape: list[int] | None) -> Parameter:
            return Parameter(name, np.dtype(dtype), None if shape is None else tuple(shape))

        content = json.loads(text)
        functions = (
            Function(name, name, tuple(parameter(*fields) for fields in parameters))
            for name, parameters in content["functions"].items()
        )
        return cls(content["board"], content["unit"], tuple(functions))
