"""The file's tensors as the graph's. Quantised uint8 becomes int8, 128 lower, so that it needs no kernels."""

from dataclasses import replace

import numpy as np

from tvmicro.frontends.assembler import Assembler, Refusal
from tvmicro.frontends.tflite.file import DTYPES, FileTensor
from tvmicro.graph import Array, Tensor, ops
from tvmicro.graph.shapes import require
from tvmicro.graph.verify import check_quantization


def declare(entry: FileTensor) -> Tensor:
    """As the file has it, without data."""
    if entry.type not in DTYPES or (entry.type == "int4" and not entry.content.size):
        raise Refusal(
            f"{entry.name!r} has the type {entry.type}", "Export the model with float32, int8 or int16 tensors."
        )
    if entry.encoding:
        raise Refusal(f"{entry.name!r} is {entry.encoding}", "Convert the model without that optimisation.")
    dtype = DTYPES[entry.type]
    tensor = Tensor(entry.name, entry.shape, dtype, entry.quantization if dtype.kind in "iu" else None)
    if not entry.content.size:  # a constant's is checked where it is used, since nothing reads a bias's
        check_quantization(tensor)
    return tensor


def read_constant(entry: FileTensor, assembler: Assembler) -> Tensor:
    tensor, content = declare(entry), entry.content
    places = None
    if entry.sparsity:
        assembler.charge(tensor.nbytes + 16 * tensor.size)
        places = entry.sparsity.places(tensor.shape)
    count = tensor.size if places is None else len(places)
    needed = (count + 1) // 2 if entry.type == "int4" else count * tensor.dtype.itemsize
    require(content.size >= needed, f"{entry.name!r} needs {needed:,} bytes of data and has {content.size:,}")
    assembler.charge(tensor.nbytes if tensor.dtype.itemsize == 1 else 0)
    data: Array = content[:needed].view(tensor.dtype)
    if entry.type == "int4":
        data = (np.stack([data << 4, data], axis=1) >> 4).ravel()[:count]
    elif entry.type == "bool":
        data = content[:needed] != 0
    if places is not None:
        stored, data = data, np.zeros(tensor.size, data.dtype)
        data[places] = stored
    if is_legacy(tensor):
        tensor, data = signed(tensor), (data ^ 0x80).view(np.int8)
    return replace(tensor, data=data.reshape(tensor.shape))


def is_legacy(tensor: Tensor) -> bool:
    return tensor.dtype == np.uint8 and tensor.quantization is not None


def signed(tensor: Tensor) -> Tensor:
    """The form in which the graph holds a declared tensor."""
    if not (is_legacy(tensor) and tensor.quantization):
        return tensor
    zero_points = tuple(zero_point - 128 for zero_point in tensor.quantization.zero_points)
    return replace(tensor, dtype=np.dtype(np.int8), quantization=replace(tensor.quantization, zero_points=zero_points))


def convert(assembler: Assembler, tensor: Tensor, like: Tensor) -> Tensor:
    """The same real values in the type and quantisation of `like`."""
    if (tensor.dtype, tensor.quantization) == (like.dtype, like.quantization):
        return tensor
    return assembler.emit(ops.Convert(), [tensor], dtype=like.dtype, quantization=like.quantization, name=like.name)
