"""The flatbuffer as plain values. Whatever is out of bounds in the file is found here."""

import inspect
import math
import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from tvmicro.errors import ModelError
from tvmicro.frontends.tflite.sparse import Level, Sparsity
from tvmicro.graph import Array, Quantization, limits

_BUILTIN_CODE_SLOT = 10
_DESCRIPTION_BYTES = 32 << 20  # of names, shapes and scales; a file can point at the same ones again and again


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS, _OPTIONS, _TYPES = map(_names, (tflite.BuiltinOperator, tflite.BuiltinOptions, tflite.TensorType))
_INDEX_VECTORS = _names(tflite.SparseIndexVector)
DTYPES = {
    **{
        name: np.dtype(name)
        for name in ("float16", "float32", "float64", "bool", "uint8", "uint16", "uint32", "uint64")
    },
    **{name: np.dtype(name) for name in ("int8", "int16", "int32", "int64")},
    "complex64": np.dtype(np.float32),
    "int4": np.dtype(np.int8),
    "resource": np.dtype(np.int32),
}


@dataclass(frozen=True)
class FileTensor:
    name: str
    shape: tuple[int, ...]
    is_dynamic: bool  # the shape is a placeholder
    type: str
    quantization: Quantization | None
    content: Array  # bytes; none unless it is a constant
    is_variable: bool
    encoding: str | None  # what makes it more than an array with scales
    sparsity: Sparsity | None = None
    is_complex: bool = False  # then the shape has a last axis of two more


@dataclass(frozen=True)
class FileOperator:
    name: str
    is_custom: bool
    inputs: tuple[int, ...]  # -1 for one that is left out
    outputs: tuple[int, ...]
    options: defaultdict[str, Any]  # by the schema's names; zero without a table, as in TFLM
    custom_options: Array


@dataclass(frozen=True)
class Subgraph:
    tensors: tuple[FileTensor, ...]
    operators: tuple[FileOperator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def parse(content: bytes) -> list[Subgraph]:
    try:
        return _Parser(content).subgraphs()
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):
        raise ModelError("the TFLite file is cut short or damaged. Export or download it again.") from None


@cache
def _getters(table: type) -> list[str]:
    methods = inspect.getmembers(table, inspect.isfunction)
    return [name for name, method in methods if method.__code__.co_argcount == 1]


def _type_of(tensor: Any) -> str:
    number = tensor.Type()
    return _TYPES.get(number, f"type {number}").lower()


def _vector(values: Array | int) -> Array:
    """The generated accessors give 0 for an absent vector."""
    return values if isinstance(values, np.ndarray) else np.zeros(0, np.uint8)


class _Parser:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.model = tflite.Model.GetRootAs(content)
        self.described = 0

    def subgraphs(self) -> list[Subgraph]:
        model = self.model
        if model.Version() != 3:
            raise ModelError(f"the file has TFLite schema version {model.Version()}, not 3. Convert the model again.")
        limits.require_within(
            model.SubgraphsLength() + model.MetadataLength(), limits.SUBGRAPHS, "the number of subgraphs"
        )
        tables = [model.Subgraphs(index) for index in range(model.SubgraphsLength())]
        limits.require_within(sum(t.OperatorsLength() for t in tables), limits.NODES, "the number of operators")
        limits.require_within(sum(t.TensorsLength() for t in tables), limits.TENSORS, "the number of tensors")
        self.check_sizes(table.Tensors(index) for table in tables for index in range(table.TensorsLength()))
        if any(self.text(model.Metadata(i).Name()) == "COMPRESSION_METADATA" for i in range(model.MetadataLength())):
            raise ModelError("its weights were compressed for TFLM. Give the model as it was before compression.")
        if not tables:
            raise ValueError
        return [self.subgraph(table) for table in tables]

    def check_sizes(self, tensors: Iterable[Any]) -> None:
        """Comes before the slow reading of everything else, so that a long file is refused at once too."""
        total = -2 * len(self.content) - limits.FOLDED_BYTES  # so much may be constants, of as few as 4 bits
        for table in tensors:
            shape, dtype = self.numbers(table.ShapeAsNumpy()), DTYPES.get(_type_of(table), np.dtype(np.uint8))
            limits.check_tensor(self.text(table.Name()), shape, dtype, len(self.content))
            total += math.prod(shape) * dtype.itemsize
            limits.require_within(total, limits.ACTIVATION_BYTES, "the size of the activations so far")
        self.described = 0  # these names and shapes are charged when they are read again

    def subgraph(self, table: Any) -> Subgraph:
        tensors = tuple(self.tensor(table.Tensors(index), index) for index in range(table.TensorsLength()))
        operators = tuple(self.operator(table.Operators(index)) for index in range(table.OperatorsLength()))
        inputs, outputs = self.numbers(table.InputsAsNumpy()), self.numbers(table.OutputsAsNumpy())
        edges = len(inputs + outputs) + sum(len(operator.inputs + operator.outputs) for operator in operators)
        limits.require_within(edges, 5 * limits.NODES, "the number of all operators' inputs and outputs")
        _check_indices(inputs + outputs, len(tensors))
        for operator in operators:
            _check_indices([*operator.outputs, *(index for index in operator.inputs if index != -1)], len(tensors))
        return Subgraph(tensors, operators, inputs, outputs)

    def tensor(self, table: Any, index: int) -> FileTensor:
        _check_indices([table.Buffer()], max(self.model.BuffersLength(), 1))
        shape, parameters = self.numbers(table.ShapeAsNumpy()), table.Quantization()
        is_blockwise = parameters is not None and parameters.DetailsType()
        is_complex = _type_of(table) == "complex64"
        return FileTensor(
            name=self.text(table.Name()) or f"tensor{index}",
            shape=(*shape, 2) if is_complex else shape,
            is_complex=is_complex,
            is_dynamic=-1 in self.numbers(table.ShapeSignatureAsNumpy()),
            type=_type_of(table),
            quantization=parameters and self.quantization(parameters, len(shape)),
            content=self.buffer(self.model.Buffers(table.Buffer())) if table.Buffer() else _vector(0),
            sparsity=table.Sparsity() and self.sparsity(table.Sparsity()),
            is_variable=table.IsVariable(),
            encoding="quantised in blocks" if is_blockwise else None,
        )

    def sparsity(self, table: Any) -> Sparsity:
        def indices(kind: int, union: Any) -> Array:
            if kind == tflite.SparseIndexVector.NONE or kind not in _INDEX_VECTORS or union is None:
                raise ValueError
            vector = getattr(tflite, _INDEX_VECTORS[kind])()
            vector.Init(union.Bytes, union.Pos)
            self.charge((values := _vector(vector.ValuesAsNumpy())).nbytes)
            return values.astype(np.int64)

        def level(entry: Any) -> Level:
            if entry.Format() == tflite.DimensionType.DENSE:
                return Level(entry.DenseSize())
            segments = indices(entry.ArraySegmentsType(), entry.ArraySegments())
            return Level(entry.DenseSize(), segments, indices(entry.ArrayIndicesType(), entry.ArrayIndices()))

        limits.require_within(table.DimMetadataLength(), 2 * limits.RANK, "the number of levels of a sparse tensor")
        levels = tuple(level(table.DimMetadata(index)) for index in range(table.DimMetadataLength()))
        return Sparsity(self.numbers(table.TraversalOrderAsNumpy()), self.numbers(table.BlockMapAsNumpy()), levels)

    def buffer(self, table: Any) -> Array:
        if table.Offset() > 1:  # the data follows the flatbuffer
            return np.frombuffer(self.content, np.uint8, table.Size(), table.Offset())
        return _vector(table.DataAsNumpy())

    def quantization(self, table: Any, rank: int) -> Quantization | None:
        scales, zero_points = self.numbers(table.ScaleAsNumpy()), self.numbers(table.ZeroPointAsNumpy()) or (0,)
        if not scales or (scales, zero_points) == ((0,), (0,)):
            return None
        if len(scales) == 1:
            return Quantization(scales, zero_points[:1])
        axis = table.QuantizedDimension() if rank > 1 else 0  # old converters gave a bias its weights' axis
        return Quantization(scales, zero_points * len(scales) if len(zero_points) == 1 else zero_points, axis)

    def operator(self, table: Any) -> FileOperator:
        _check_indices([table.OpcodeIndex()], self.model.OperatorCodesLength())
        code = self.model.OperatorCodes(table.OpcodeIndex())
        # The package's BuiltinCode() gives the deprecated field for small numbers, which some writers leave at 0.
        number = max(code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags), code.DeprecatedBuiltinCode())
        is_custom = number == tflite.BuiltinOperator.CUSTOM
        return FileOperator(
            name=self.text(code.CustomCode()) if is_custom else _OPERATORS.get(number, f"BUILTIN_{number}"),
            is_custom=is_custom,
            inputs=self.numbers(table.InputsAsNumpy()),
            outputs=self.numbers(table.OutputsAsNumpy()),
            options=self.options(table),
            custom_options=_vector(table.CustomOptionsAsNumpy()),
        )

    def options(self, operator: Any) -> defaultdict[str, Any]:
        values: defaultdict[str, Any] = defaultdict(int)
        kind, union = getattr(tflite, _OPTIONS.get(operator.BuiltinOptionsType(), ""), None), operator.BuiltinOptions()
        if kind and union:
            table = kind()
            table.Init(union.Bytes, union.Pos)
            for getter in _getters(kind):
                value = getattr(table, getter)()
                if getter.endswith("AsNumpy"):
                    value = self.numbers(value)
                values[getter.removesuffix("AsNumpy")] = self.text(value) if isinstance(value, bytes) else value
        return values

    def numbers(self, vector: Array | int) -> tuple[Any, ...]:
        self.charge(_vector(vector).nbytes)
        return tuple(_vector(vector).tolist())

    def text(self, raw: bytes | None) -> str:
        self.charge(len(raw or b""))
        return (raw or b"").decode(errors="replace")

    def charge(self, nbytes: int) -> None:
        self.described += nbytes
        limits.require_within(self.described, _DESCRIPTION_BYTES, "the size in bytes of the names, shapes and scales")


def _check_indices(indices: Iterable[int], count: int) -> None:
    if not all(0 <= index < count for index in indices):
        raise IndexError
