"""Gives a model's inputs fixed shapes."""

import shlex
from collections.abc import Mapping, Sequence

import onnx

from tvmicro.errors import UsageError, printable
from tvmicro.frontends.input_shapes import by_name
from tvmicro.graph.shapes import Shape

Declared = list[int | str]  # a name, maybe empty, stands for each open length


def fix_shapes(inputs: Sequence[onnx.ValueInfoProto], given: Mapping[str, Shape]) -> dict[str, Shape]:
    """An open length takes what `given` says of it, there or wherever else its name stands. A leading one is else 1."""
    declared = {info.name: declared_shape(info) for info in inputs}
    given = by_name(given, list(declared))
    lengths: dict[str, int] = {}
    for name, shape in given.items():
        _bind(name, declared[name], shape, lengths)
    for dimensions in declared.values():
        if dimensions and isinstance(dimensions[0], str) and dimensions[0]:
            lengths.setdefault(dimensions[0], 1)
    return {name: given[name] if name in given else _fill(name, declared[name], lengths) for name in declared}


def declared_shape(info: onnx.ValueInfoProto) -> Declared | None:
    if not info.type.tensor_type.HasField("shape"):
        return None
    return [axis.dim_value if axis.dim_value > 0 else str(axis.dim_param) for axis in info.type.tensor_type.shape.dim]


def _bind(name: str, declared: Declared | None, shape: Shape, lengths: dict[str, int]) -> None:
    if declared is None:
        return
    if len(shape) != len(declared) or any(isinstance(a, int) and a != b for a, b in zip(declared, shape, strict=True)):
        raise UsageError(
            f"input {name!r} has the shape {_text(declared)}, which cannot become {_text(shape)}. "
            "Only open dimensions can be set; to change another, export the model again."
        )
    for dimension, length in zip(declared, shape, strict=True):
        if isinstance(dimension, str) and dimension:
            lengths.setdefault(dimension, length)


def _fill(name: str, declared: Declared | None, lengths: Mapping[str, int]) -> Shape:
    if declared is None:
        raise UsageError(f"input {name!r} has no shape. Give it one with {_option(name, '1,...')}")
    filled = [lengths.get(axis, axis) if isinstance(axis, str) else axis for axis in declared]
    if filled and filled[0] == "":
        filled[0] = 1
    still_open = [
        repr(axis) if axis else f"number {place}" for place, axis in enumerate(filled) if isinstance(axis, str)
    ]
    if still_open:
        example = ",".join("N" if isinstance(axis, str) else str(axis) for axis in filled)
        raise UsageError(
            f"input {name!r} has the shape {_text(declared)}, which leaves dimension {' and '.join(still_open)} open. "
            f"Fix it with {_option(name, example)}, with a length for N."
        )
    return tuple(map(int, filled))


def _option(name: str, shape: str) -> str:
    return f"--input-shape {shlex.quote(f'{printable(name)}={shape}')}"


def _text(shape: Sequence[int | str]) -> str:
    return f"({', '.join(printable(axis) or '?' for axis in shape)})"
