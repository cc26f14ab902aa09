"""The names of tensors' types. "q8" is int8 with a scale, and so on."""

from tvmicro.graph.ir import Tensor

Signature = tuple[str, ...]  # the types of a node's inputs, and then of its results

QUANTIZED = {"int8": "q8", "uint8": "qu8", "int16": "q16", "int32": "q32"}
PLAIN = ("float32", "bool", "int8", "uint8", "int16", "int32", "int64")
TYPES = (*PLAIN, "uint32", "uint64", *QUANTIZED.values())
INDICES = ("int32", "int64")
NARROW = ("int8", "int16")  # without a scale
NUMBERS = ("float32", "q8", "q16")


def alike(names: str, count: int, *types: str) -> dict[str, list[Signature]]:
    """For operators whose `count` tensors have one type."""
    return {name: [(type_,) * count for type_ in types] for name in names.split()}


def type_name(tensor: Tensor) -> str:
    return QUANTIZED.get(tensor.dtype.name, tensor.dtype.name) if tensor.quantization else tensor.dtype.name


def spell(type_: str) -> str:
    """A signature's type as a user knows it."""
    return {short: f"quantised {name}" for name, short in QUANTIZED.items()}.get(type_, type_)
