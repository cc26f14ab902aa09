"""Input data as people have it, as the exact arrays that a model takes."""

import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph, Tensor

log = logging.getLogger(__name__)
Sample = Sequence[Array]  # one array for each of a model's inputs


def _converted(values: Array, tensor: Tensor) -> Array:
    given, wanted = values.dtype, tensor.dtype
    if given.kind not in "biuf":
        raise UsageError(f"input {tensor.name!r} takes {wanted}, and got {given}. Give it numbers.")
    if given == wanted or wanted.kind not in "iu":
        return values.astype(wanted)
    if given.itemsize == wanted.itemsize == 1:
        raise UsageError(
            f"input {tensor.name!r} takes {wanted}, and got {given}, which could mean several things. "
            f"Convert the data to {wanted}, or give the real values as floats to have them quantised."
        )
    limits = np.iinfo(wanted)
    if given.kind == "f" and tensor.quantization:
        if np.isnan(values).any():
            raise UsageError(f"input {tensor.name!r} got NaN, which cannot be quantised. Clean the data.")
        steps = values.astype(np.float32) / np.float32(tensor.scale)
        stored = np.trunc(steps + np.copysign(0.5, steps, dtype=float)) + tensor.zero_point
        clipped = int(np.count_nonzero((stored < limits.min) | (stored > limits.max)))
        log.warning(
            "Quantised the floats for %r to %s with scale %g and zero point %d%s.",
            *(tensor.name, wanted, tensor.scale, tensor.zero_point),
            f"; {clipped:,} of {values.size:,} were out of range and clipped" if clipped else "",
        )
        return np.asarray(stored.clip(limits.min, limits.max), wanted)
    if not np.all((values >= limits.min) & (values <= limits.max) & (values == np.round(values))):
        raise UsageError(
            f"input {tensor.name!r} takes whole numbers from {limits.min} to {limits.max}, and got values from "
            f"{values.min()} to {values.max()}. Convert the data to {wanted}."
        )
    return values.astype(wanted)


def as_runs(data: ArrayLike, tensor: Tensor) -> Array:
    """One sample or many, with the run as the first axis. Axes of length 1 may be missing, and a sample may be flat."""
    values = np.asarray(data)

    def is_sample(shape: tuple[int, ...]) -> bool:
        return [n for n in shape if n != 1] in ([n for n in tensor.shape if n != 1], [tensor.size])

    runs = 1 if is_sample(values.shape) else len(values) if values.ndim and is_sample(values.shape[1:]) else 0
    if not runs:
        raise UsageError(
            f"input {tensor.name!r} has the shape {tensor.shape}, and the data has {values.shape}. "
            "Give one sample of that shape, or several along a new first axis."
        )
    return _converted(values, tensor).reshape(runs, *tensor.shape)


def as_samples(model: Graph, inputs: Sequence[ArrayLike]) -> list[Sample]:
    if len(inputs) != len(model.inputs):
        names = ", ".join(repr(tensor.name) for tensor in model.inputs)
        raise UsageError(f"the model has {len(model.inputs)} inputs ({names}), and got {len(inputs)}. Give them all.")
    stacks = list(map(as_runs, inputs, model.inputs))
    if len(counts := {len(stack) for stack in stacks}) > 1:
        raise UsageError(f"the inputs hold different numbers of samples, {sorted(counts)}. Give each as many.")
    return [[stack[run, ...] for stack in stacks] for run in range(max(counts, default=1))]


def is_stacked(model: Graph, inputs: Sequence[ArrayLike]) -> bool:
    """Whether valid inputs have an axis of runs, even one of length 1."""
    given = zip(map(np.asarray, inputs), model.inputs, strict=True)
    return any(values.size > tensor.size or values.shape == (1, *tensor.shape) for values, tensor in given)


def read_arrays(path: Path) -> dict[str, Array]:
    """Of an .npz file or, under the name arr_0, an .npy file."""
    stream = io.BytesIO(path.read_bytes())
    try:
        content = np.load(stream)
        named = {"arr_0": content} if isinstance(content, np.ndarray) else content
        return {name: np.asarray(values) for name, values in named.items()}
    except Exception:  # from NumPy, zipfile, zlib or the parser of the header
        raise UsageError(
            f"{path} is not a whole NumPy file of numbers. Save the data with numpy.save or numpy.savez, "
            "or as raw little-endian elements in a file that ends in .bin."
        ) from None


def inputs_among(arrays: Mapping[str, Array], model: Graph, source: Path) -> list[Array]:
    """By the names input0, input1..., by the model's own names, or as numpy.savez names unnamed arrays."""
    indices = range(len(model.inputs))
    namings = [[f"input{i}" for i in indices], [t.name for t in model.inputs], [f"arr_{i}" for i in indices]]
    for names in namings + [list(arrays)] * (len(arrays) == len(model.inputs) == 1):
        if all(name in arrays for name in names):
            return [arrays[name] for name in names]
    raise UsageError(f"{source} holds {list(arrays)}. Name the model's inputs {namings[0]} or {namings[1]} there.")


def _raw(path: Path, tensor: Tensor) -> Array:
    content = path.read_bytes()
    if not content or len(content) % max(tensor.nbytes, 1):
        raise UsageError(
            f"{path} has {len(content):,} bytes, and one sample for {tensor.name!r}, {tensor.dtype} of "
            f"{tensor.shape}, has {tensor.nbytes:,}. Give whole samples of that type, or an .npy file."
        )
    values = np.frombuffer(content, tensor.dtype).reshape(-1, *tensor.shape)
    if len(values) > 1:
        could_be_floats = tensor.quantization and len(content) % (4 * tensor.size) == 0
        advice = " If it holds floats, save them with numpy.save instead." if could_be_floats else ""
        log.warning("Read %s as %d samples of %s.%s", path, len(values), tensor.dtype, advice)
    return values if len(values) > 1 else values[0]


def read_inputs(paths: Sequence[Path], model: Graph) -> list[Array]:
    """From one .npz file with all inputs, or from a file for each."""
    if len(paths) == 1 and paths[0].suffix.lower() == ".npz":
        return inputs_among(read_arrays(paths[0]), model, paths[0])
    if len(paths) != len(model.inputs):
        raise UsageError(
            f"the model has {len(model.inputs)} inputs, and got {len(paths)} files. "
            "Give a file for each, in order, or one .npz file with all."
        )
    single = [(path, Graph(model.name, (tensor,), (), ())) for path, tensor in zip(paths, model.inputs, strict=True)]
    return [
        _raw(path, graph.inputs[0])
        if path.suffix.lower() in (".bin", ".raw")
        else inputs_among(read_arrays(path), graph, path)[0]
        for path, graph in single
    ]


def random_samples(model: Graph, count: int) -> list[Sample]:
    """Seeded. Quantised inputs cover their whole range."""
    rng = np.random.default_rng(0)

    def draw(tensor: Tensor) -> Array:
        if tensor.dtype.kind == "f":
            return np.asarray(rng.uniform(-1, 1, tensor.shape), tensor.dtype)
        low, high = (np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max) if tensor.quantization else (0, 1)
        return np.asarray(rng.integers(low, high, tensor.shape, endpoint=True), tensor.dtype)

    return [[draw(tensor) for tensor in model.inputs] for _ in range(count)]
