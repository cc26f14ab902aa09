"""ONNX's element types, and its stored tensors as arrays."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from tvmicro.errors import ModelError
from tvmicro.frontends.assembler import Refusal
from tvmicro.graph import Array, limits

_COMPUTED_IN = ("float32", "bool", "int8", "uint8", "int16", "int32", "int64")
_READ_AS_FLOAT32 = ("float16", "bfloat16", "float64")


def element_type(number: int, also: Collection[str] = ()) -> np.dtype[Any]:
    dtype = _numpy_type(number)
    if dtype.name not in (*_COMPUTED_IN, *also):
        name = onnx.TensorProto.DataType.Name(number).lower()
        raise Refusal(f"the type {name} is not implemented", "Export the model with float32 or int8 tensors.")
    return dtype


def _numpy_type(number: int) -> np.dtype[Any]:
    if number not in onnx.helper.get_all_tensor_dtypes():
        raise ModelError(f"a tensor has the unknown type {number}")
    return onnx.helper.tensor_dtype_to_np_dtype(number)


def read_array(tensor: onnx.TensorProto, folder: Path) -> Array:
    """`folder` is the model's, where external data lies."""
    dtype = _numpy_type(tensor.data_type)
    limits.check_tensor(tensor.name, tensor.dims, dtype, limits.FILE_BYTES)  # reading fails at once if less is stored
    if dtype.kind in "Oc":
        element_type(tensor.data_type)
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            content = _external_bytes(tensor, math.prod(tensor.dims) * dtype.itemsize, folder)
            tensor = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=content)
        array = numpy_helper.to_array(tensor)
    except (ValueError, OverflowError):
        raise ModelError(f"the data of {tensor.name!r} does not fit its shape, {tuple(tensor.dims)}") from None
    if dtype.kind == "b":
        return np.asarray(array.view(np.uint8) != 0)
    return array.astype(np.float32) if dtype.name in _READ_AS_FLOAT32 else array


def _external_bytes(tensor: onnx.TensorProto, most: int, folder: Path) -> bytes:
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    place = f"the data of {tensor.name!r} is in the file {location!r}, which"
    try:
        path = (folder / location).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise ModelError(f"{place} lies outside the model's folder. Save the model again, with its data beside it.")
        if not path.is_file():
            raise ModelError(f"{place} is missing. Copy it into the model's folder.")
        length = min(int(entries.get("length", 0)) or most, most)
        with path.open("rb") as file:
            file.seek(int(entries.get("offset", 0)))
            content = file.read(max(length, 0))
    except (OSError, RuntimeError) as error:
        raise ModelError(f"{place} cannot be read: {error}. Copy it again.") from None
    if len(content) < length and "length" in entries:
        raise ModelError(f"{place} ends too soon. Copy it again.")
    return content
