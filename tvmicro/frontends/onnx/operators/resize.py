"""Resizing, one axis at a time, by positions that are worked out here."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import axes_of, converts, integers, one_of, settings
from tvmicro.graph import Array, Tensor, ops
from tvmicro.graph.shapes import require

_COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5),
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_BILINEAR = (ops.Resize("half_pixel"), ops.Resize("align_corners"), ops.Resize("asymmetric"))


@converts("Resize", remark="nearest and linear, without antialiasing or cropping")
def resize(
    g: OnnxAssembler,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    """What is not read here matters only for cubic interpolation and cropping, which are refused."""
    if g.opset < 11:
        return upsample(g, x, roi, mode=mode)
    coordinates = coordinate_transformation_mode
    one_of("antialias", antialias, 0)
    one_of("coordinate_transformation_mode", coordinates, *_COORDINATES, "tf_half_pixel_for_nn")
    one_of("keep_aspect_ratio_policy", keep_aspect_ratio_policy, "stretch", "not_larger", "not_smaller")
    one_of("nearest_mode", nearest_mode, *_ROUNDINGS)
    resized = axes_of(axes or range(len(x.shape)), len(x.shape))
    if sizes and sizes.size:
        lengths = integers(sizes, "sizes")
        factors = [length / x.shape[axis] for axis, length in zip(resized, lengths, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            factors = [(min if keep_aspect_ratio_policy == "not_larger" else max)(factors)] * len(factors)
            lengths = [math.floor(x.shape[axis] * factors[0] + 0.5) for axis in resized]
    else:
        factors = settings(scales, "scales") if scales else []
        lengths = _scaled(x, resized, factors)
    return _resample(g, x, resized, lengths, factors, mode, coordinates, nearest_mode)


@converts("Upsample")
def upsample(
    g: OnnxAssembler, x: Tensor, listed: Tensor | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()
) -> Tensor:
    factors = settings(listed, "scales") if listed else scales
    if mode == "nearest" and min(factors) < 1:
        raise Refusal("shrinking has no agreed meaning before opset 11", "Export with a later opset.")
    axes = range(len(x.shape))
    return _resample(g, x, axes, _scaled(x, axes, factors), factors, mode, "asymmetric", "floor")


def _scaled(x: Tensor, axes: Sequence[int], factors: Sequence[float]) -> list[int]:
    return [int(np.float32(x.shape[axis] * factor)) for axis, factor in zip(axes, factors, strict=True)]


def _resample(
    g: OnnxAssembler,
    x: Tensor,
    axes: Sequence[int],
    lengths: Sequence[int],
    factors: Sequence[float],
    mode: str,
    coordinates: str,
    rounding: str,
) -> Tensor:
    one_of("mode", mode, "nearest", "linear")
    require(min(lengths) > 0, "its output would be empty")
    g.reserve(sum(lengths))
    positions = {
        axis: _positions(coordinates, x.shape[axis], length, factor)
        for axis, length, factor in zip(axes, lengths, factors, strict=True)
        if (length, factor) != (x.shape[axis], 1)
    }
    if mode == "linear":
        if x.dtype.kind != "f":
            raise Refusal("interpolating integers is not implemented", "Quantise in the QDQ form.")
        return _interpolate(g, x, positions)
    for axis, wanted in positions.items():
        nearest = _ROUNDINGS[rounding](wanted.round(9))  # so that an exact tie stays one
        x = g.take(x, nearest.astype(np.int64), axis)
    return x


def _positions(coordinates: str, old: int, new: int, factor: float) -> Array:
    """Where in the input each element of the output lies."""
    index = np.arange(new, dtype=float)
    match coordinates:
        case "align_corners":
            positions = index * (old - 1) / max(new - 1, 1)
        case "asymmetric":
            positions = index / factor
        case "tf_half_pixel_for_nn":
            positions = (index + 0.5) / factor
        case "half_pixel_symmetric":
            positions = (old - new / factor) / 2 + (index + 0.5) / factor - 0.5
        case "pytorch_half_pixel" if new == 1:
            positions = index
        case _:
            positions = (index + 0.5) / factor - 0.5
    return positions.clip(0, old - 1)


def _interpolate(g: OnnxAssembler, x: Tensor, positions: dict[int, Array]) -> Tensor:
    if len(x.shape) == 4 and set(positions) in ({2, 3}, {1, 2}):
        channels = 1 if 3 in positions else 3
        for op in _BILINEAR:
            if all(
                np.allclose(wanted, _positions(op.coordinates, x.shape[a], len(wanted), len(wanted) / x.shape[a]))
                for a, wanted in positions.items()
            ):
                shape = (x.shape[0], *(len(positions[axis]) for axis in sorted(positions)), x.shape[channels])
                return g.move_axis(g.apply(op, g.move_axis(x, channels, 3), shape=shape), 3, channels)
    for axis, wanted in positions.items():
        lower, upper = (g.take(x, rounded(wanted).astype(np.int64), axis) for rounded in (np.floor, np.ceil))
        share = (wanted % 1).astype(np.float32).reshape((-1,) + (1,) * (len(x.shape) - axis - 1))
        x = g.add(lower, g.mul(g.sub(upper, lower), g.constant(share)))
    return x
