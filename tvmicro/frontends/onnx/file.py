"""The file's bytes as a protobuf, or the reason why not."""

from collections.abc import Iterator
from itertools import islice

import onnx
from google.protobuf.message import DecodeError

from tvmicro.errors import ModelError
from tvmicro.graph import limits

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5  # protobuf's wire types


def parse(content: bytes) -> onnx.ModelProto:
    try:
        # A parsed node takes twenty times its size in the file or more, so they are counted first.
        if any(islice(_entries(memoryview(content)), limits.ENTRIES, None)):
            raise ModelError(
                f"the number of operators, weights and declarations is past the limit of {limits.ENTRIES:,}. "
                "Check the file, or use a smaller model."
            )
        return onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        raise ModelError("the file is cut short or damaged: it is not ONNX. Export or download it again.") from None


def _entries(model: memoryview) -> Iterator[int]:
    """The number of each field of the model, its graph and its functions."""
    for number, payload in _fields(model):
        yield number
        if number in (onnx.ModelProto.GRAPH_FIELD_NUMBER, onnx.ModelProto.FUNCTIONS_FIELD_NUMBER):
            yield from (inner for inner, _ in _fields(payload))


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    while message:
        tag, message = _varint(message)
        number, wire_type = divmod(tag, 8)
        if not number or wire_type not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise DecodeError
        if wire_type in (_VARINT, _DELIMITED):
            value, message = _varint(message)
            length = value if wire_type == _DELIMITED else 0
        else:
            length = 8 if wire_type == _FIXED64 else 4
        yield number, message[:length]
        message = message[length:]


def _varint(data: memoryview) -> tuple[int, memoryview]:
    """The number at the start, and what follows it."""
    value = 0
    for place, byte in enumerate(data[:10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, data[place + 1 :]
    raise DecodeError
