"""The settings of custom operators."""

import math
from typing import TypeVar

from flatbuffers import flexbuffers

from tvmicro.errors import ModelError
from tvmicro.frontends.tflite.call import OperatorCall

Number = TypeVar("Number", int, float, bool)


def attributes(call: OperatorCall) -> dict[str, object]:
    """A builtin's options by the schema's names; a custom operator's flexbuffer map, or else its bytes."""
    if not (content := call.operator.custom_options.tobytes()):
        return dict(call.options)
    try:
        return dict(flexbuffers.GetRoot(content).AsMap.Value)
    except Exception:  # the decoder has no error of its own, and other encodings are as valid
        return {"options": content}


def setting(call: OperatorCall, name: str, kind: type[Number], default: Number | None = None) -> Number:
    value = attributes(call).get(name, default)
    if not isinstance(value, int | float) or not math.isfinite(value) or (kind is int and not 0 <= value < 2**31):
        raise ModelError(f"its attribute {name} is {'missing' if value is None else 'out of range'}")
    return kind(value)
