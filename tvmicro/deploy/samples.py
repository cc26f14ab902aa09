"""From arrays as people have them to the exact ones that a model takes."""

import logging
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph, Tensor

log = logging.getLogger(__name__)
Sample = Sequence[Array]  # one array for each of a model's inputs


def real(values: Array, tensor: Tensor) -> Array:
    """What a tensor's stored values stand for."""
    return np.asarray((values.astype(float) - tensor.zero_point) * tensor.scale)


def quantized(values: Array, tensor: Tensor) -> tuple[Array, int]:
    """Real values as an integer tensor stores them, and how many were clipped."""
    limits = np.iinfo(tensor.dtype)
    with np.errstate(over="ignore"):
        steps = values.astype(np.float32) / np.float32(tensor.scale)
    stored = np.trunc(steps + np.copysign(0.5, steps, dtype=float)) + tensor.zero_point
    clipped = int(np.count_nonzero((stored < limits.min) | (stored > limits.max)))
    return np.asarray(stored.clip(limits.min, limits.max), tensor.dtype), clipped


class Converter:
    """Gives arrays the types of some inputs, and keeps count of the floats that it quantises."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._inputs, self._has_reported = inputs, False
        self._quantised, self._clipped = Counter[Tensor](), Counter[Tensor]()

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return [self._convert(values, tensor) for values, tensor in zip(arrays, self._inputs, strict=True)]

    def _convert(self, values: Array, tensor: Tensor) -> Array:
        given, wanted = values.dtype, tensor.dtype
        if given.kind not in "biuf":
            raise UsageError(f"input {tensor.name!r} takes {wanted}, and got {given}. Give it numbers.")
        if given == wanted or wanted.kind not in "iu":
            try:
                with np.errstate(over="raise", invalid="ignore"):
                    return values.astype(wanted)
            except FloatingPointError:
                raise UsageError(f"input {tensor.name!r} got values too large for {wanted}. Scale the data.") from None
        if given.itemsize == wanted.itemsize == 1:
            raise UsageError(
                f"input {tensor.name!r} takes {wanted}, and got {given}, which could mean several things. Convert the "
                f"data to {wanted}, give the real values as floats to have them quantised, or give a --pixel-range."
            )
        if given.kind == "f" and tensor.quantization:
            if np.isnan(values).any():
                raise UsageError(f"input {tensor.name!r} got NaN, which cannot be quantised. Clean the data.")
            stored, clipped = quantized(values, tensor)
            self._quantised[tensor] += values.size
            self._clipped[tensor] += clipped
            return stored
        limits = np.iinfo(wanted)
        if not np.all((values >= limits.min) & (values <= limits.max) & (values == np.round(values))):
            raise UsageError(
                f"input {tensor.name!r} takes whole numbers from {limits.min} to {limits.max}, and got values from "
                f"{values.min()} to {values.max()}. Convert the data to {wanted}."
            )
        return values.astype(wanted)

    def report(self) -> None:
        """Only the first call does."""
        for tensor, count in () if self._has_reported else self._quantised.items():
            clipped = self._clipped[tensor]
            log.warning(
                "Quantised the floats for %r to %s with scale %g and zero point %d%s.",
                *(tensor.name, tensor.dtype, tensor.scale, tensor.zero_point),
                f"; {clipped:,} of {count:,} were out of range and clipped" if clipped else "",
            )
        self._has_reported = True


def count_runs(shape: tuple[int, ...], tensor: Tensor) -> int:
    """One sample, or many along the first axis. Axes of length 1 may be missing, and a sample may be flat."""

    def is_sample(lengths: tuple[int, ...]) -> bool:
        return [n for n in lengths if n != 1] in ([n for n in tensor.shape if n != 1], [tensor.size])

    if not (runs := 1 if is_sample(shape) else shape[0] if shape and is_sample(shape[1:]) else 0):
        raise UsageError(
            f"input {tensor.name!r} has the shape {tensor.shape}, and the data has {shape}. "
            "Give one sample of that shape, or several along a new first axis."
        )
    return runs


def same_count(counts: Sequence[int]) -> int:
    if len(set(counts)) > 1:
        raise UsageError(f"the inputs hold different numbers of samples, {sorted(set(counts))}. Give each as many.")
    return max(counts, default=1)


def has_run_axis(model: Graph, shapes: Sequence[tuple[int, ...]]) -> bool:
    """Whether valid inputs of these shapes have one, even of length 1."""
    given = zip(shapes, model.inputs, strict=True)
    return any(math.prod(shape) > tensor.size or shape == (1, *tensor.shape) for shape, tensor in given)


def as_runs(data: ArrayLike, tensor: Tensor) -> Array:
    """In the tensor's type, with the run as the first axis."""
    values, converter = np.asarray(data), Converter([tensor])
    (runs,) = converter([values.reshape(count_runs(values.shape, tensor), *tensor.shape)])
    converter.report()
    return runs


def as_samples(model: Graph, inputs: Sequence[ArrayLike]) -> list[Sample]:
    if len(inputs) != len(model.inputs):
        names = ", ".join(repr(tensor.name) for tensor in model.inputs)
        raise UsageError(f"the model has {len(model.inputs)} inputs ({names}), and got {len(inputs)}. Give them all.")
    stacks = list(map(as_runs, inputs, model.inputs))
    return [[stack[run, ...] for stack in stacks] for run in range(same_count(list(map(len, stacks))))]


def random_samples(model: Graph, count: int) -> list[Sample]:
    """Seeded. Quantised inputs cover their whole range."""
    rng = np.random.default_rng(0)

    def draw(tensor: Tensor) -> Array:
        if tensor.dtype.kind == "f":
            return np.asarray(rng.uniform(-1, 1, tensor.shape), tensor.dtype)
        low, high = (np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max) if tensor.quantization else (0, 1)
        return np.asarray(rng.integers(low, high, tensor.shape, endpoint=True), tensor.dtype)

    return [[draw(tensor) for tensor in model.inputs] for _ in range(count)]
