"""NumPy's files, and raw ones, a sample at a time."""

import logging
import math
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from tvmicro.deploy.data import limits
from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph, Tensor

log = logging.getLogger(__name__)

_HEADERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}
Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except Exception:  # from NumPy, zipfile, zlib or the parser of the header
        raise UsageError(
            f"{path} is not a whole NumPy file of numbers. Save the data with numpy.save or numpy.savez, "
            "or as raw little-endian elements in a file that ends in .bin."
        ) from None


@dataclass(frozen=True)
class StoredArray:
    """Its elements begin at byte `start` of what `open` gives."""

    path: Path
    open: Opener
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran: bool = False
    start: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def whole(self) -> Array:
        advice = "Save fewer samples in a file, or save them in C's order, with numpy.ascontiguousarray."
        limits.require_within(self.nbytes, limits.ARRAY_BYTES, f"{self.path}: the size in bytes of an array", advice)
        with _parsing(self.path), self.open() as stream:
            stream.read(self.start)
            values = np.frombuffer(stream.read(self.nbytes + 1), self.dtype, self.size)
            return values.reshape(self.shape, order="F" if self.is_fortran else "C")

    def parts(self, count: int, indices: Sequence[int]) -> Iterator[Array]:
        """Some of `count` equal parts, each flat."""
        if self.is_fortran or count == 1:
            yield from self.whole().reshape(count, -1)[list(indices)]
            return
        length, position = self.size // count, 0
        with _parsing(self.path), self.open() as stream:
            stream.read(self.start)
            for index in indices:
                for _ in range(position, index + 1):  # an archive checks its sum only if all is read in order
                    content = stream.read(length * self.dtype.itemsize)
                position = index + 1
                yield np.frombuffer(content, self.dtype, length)


def _stored(path: Path, opener: Opener, file_bytes: int) -> StoredArray:
    with opener() as stream:
        shape, is_fortran, dtype = _HEADERS[np.lib.format.read_magic(stream)](stream)
        array = StoredArray(path, opener, shape, dtype, is_fortran, stream.tell())
    is_whole = dtype.hasobject or array.start + array.nbytes <= file_bytes  # objects are refused if they are read
    if not is_whole or not dtype.itemsize or min(shape, default=0) < 0:
        raise ValueError
    return array


@contextmanager
def _member(path: Path, name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(name) as stream:
        yield stream


def stored_arrays(path: Path) -> dict[str, StoredArray]:
    """Of an .npz file or, under the name arr_0, an .npy file."""
    with _parsing(path):
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                return {"arr_0": _stored(path, lambda: path.open("rb"), path.stat().st_size)}
        with zipfile.ZipFile(path) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
        return {name.removesuffix(".npy"): _stored(path, partial(_member, path, name), sizes[name]) for name in sizes}


def input_names(names: Collection[str], model: Graph, source: Path) -> list[str]:
    """input0, input1..., the model's own names, or those that numpy.savez gives to unnamed arrays."""
    indices = range(len(model.inputs))
    namings = [[f"input{i}" for i in indices], [t.name for t in model.inputs], [f"arr_{i}" for i in indices]]
    if len(others := [name for name in names if name != "labels"]) == len(model.inputs) == 1:
        namings.append(others)
    for naming in namings:
        if all(name in names for name in naming):
            return naming
    raise UsageError(f"{source} holds {list(names)}. Name the model's inputs {namings[0]} or {namings[1]} there.")


def raw_array(path: Path, tensor: Tensor) -> StoredArray:
    count, rest = divmod(size := path.stat().st_size, max(tensor.nbytes, 1))
    if not size or rest:
        raise UsageError(
            f"{path} has {size:,} bytes, and one sample for {tensor.name!r}, {tensor.dtype} of "
            f"{tensor.shape}, has {tensor.nbytes:,}. Give whole samples of that type, or an .npy file."
        )
    if count > 1:
        could_be_floats = tensor.quantization and size % (4 * tensor.size) == 0
        advice = " If it holds floats, save them with numpy.save instead." if could_be_floats else ""
        log.warning("Read %s as %d samples of %s.%s", path, count, tensor.dtype, advice)
    shape = (count, *tensor.shape) if count > 1 else tensor.shape
    return StoredArray(path, lambda: path.open("rb"), shape, tensor.dtype)
