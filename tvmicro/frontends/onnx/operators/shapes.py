"""Operators that rearrange, repeat, join or pad."""

import itertools
import math
from typing import Literal

import numpy as np

from tvmicro.frontends import composites
from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import Integers, axes_of, converts, integers, known, one_of
from tvmicro.graph import Tensor, ops
from tvmicro.graph.shapes import axis_of, broadcast, require


@converts("Reshape")
def reshape(g: OnnxAssembler, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    asked = enumerate(integers(shape, "shape"))
    return g.reshape(x, [x.shape[axis] if length == 0 and not allowzero else length for axis, length in asked])


@converts("Flatten")
def flatten(g: OnnxAssembler, x: Tensor, *, axis: int = 1) -> Tensor:
    return g.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def squeeze(g: OnnxAssembler, x: Tensor, listed: Tensor | None = None, *, axes: Integers = None) -> Tensor:
    named = axes_of(integers(listed or axes, "axes"), len(x.shape))
    dropped = named or [axis for axis, length in enumerate(x.shape) if length == 1]
    return g.reshape(x, [length for axis, length in enumerate(x.shape) if axis not in dropped])


@converts("Unsqueeze")
def unsqueeze(g: OnnxAssembler, x: Tensor, listed: Tensor | None = None, *, axes: Integers = None) -> Tensor:
    named = integers(listed or axes, "axes")
    shape = list(x.shape)
    for axis in sorted(axes_of(named, len(shape) + len(named))):
        shape.insert(axis, 1)
    return g.reshape(x, shape)


@converts("Transpose")
def transpose(g: OnnxAssembler, x: Tensor, *, perm: Integers = None) -> Tensor:
    return g.transpose(x, range(len(x.shape))[::-1] if perm is None else axes_of(perm, len(x.shape)))


@converts("Concat")
def concat(g: OnnxAssembler, *parts: Tensor, axis: int) -> Tensor:
    return g.concat(parts, axis_of(axis, len(parts[0].shape)))


@converts("Split")
def split_(
    g: OnnxAssembler,
    x: Tensor,
    listed: Tensor | None = None,
    *,
    axis: int = 0,
    split: Integers = None,
    num_outputs: int | None = None,
) -> list[Tensor]:
    axis = axis_of(axis, len(x.shape))
    length = x.shape[axis]
    require(num_outputs in (None, g.output_count), "num_outputs is not the number of its outputs")
    sizes = integers(listed or split, "sizes")
    require(not sizes or (sum(sizes) == length and min(sizes) >= 0), f"parts of {sizes} do not make up {length}")
    bounds = itertools.accumulate(sizes or [-(-length // g.output_count)] * g.output_count, initial=0)
    return [g.slice(x, {axis: range(length)[start:stop]}) for start, stop in itertools.pairwise(bounds)]


@converts("Expand")
def expand(g: OnnxAssembler, x: Tensor, shape: Tensor) -> Tensor:
    asked = tuple(integers(shape, "shape"))
    return g.broadcast(x, broadcast(x.shape, asked) or asked)


@converts("Tile")
def tile(g: OnnxAssembler, x: Tensor, repeats: Tensor) -> Tensor:
    return composites.tile(g, x, integers(repeats, "repeats"))


@converts("Pad")
def pad(
    g: OnnxAssembler,
    x: Tensor,
    listed: Tensor | None = None,
    filler: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    pads: Integers = None,
    value: float = 0.0,
) -> Tensor:
    one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    rank = len(x.shape)
    padded = axes_of(integers(axes, "axes"), rank) if axes else range(rank)
    widths = integers(listed or pads, "pads")
    before, after = [0] * rank, [0] * rank
    for axis, first, last in zip(padded, widths[: len(padded)], widths[len(padded) :], strict=True):
        length = x.shape[axis]  # a negative width crops, and may reach into the other side's padding
        before[axis], after[axis] = max(first + min(length + last, 0), 0), max(last + min(length + first, 0), 0)
        x = g.slice(x, {axis: range(max(-first, 0), length - max(-last, 0))})
    if not any(before + after):
        return x
    if mode == "wrap":
        g.reserve(sum(before + after) + sum(x.shape))
        for axis, length in enumerate(x.shape):
            x = g.take(x, np.arange(-before[axis], length + after[axis]) % length, axis)
        return x
    if filler and filler.size:
        value = known(filler, "value").item()
    return g.apply(ops.Pad(tuple(before), tuple(after), value if x.dtype.kind == "f" else int(value), mode), x)


@converts("DepthToSpace")
def depth_to_space(g: OnnxAssembler, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    one_of("mode", mode, "DCR", "CRD")
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "DCR":
        blocks = g.transpose(g.reshape(x, (batch, blocksize, blocksize, channels, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = g.transpose(g.reshape(x, (batch, channels, blocksize, blocksize, height, width)), (0, 1, 4, 2, 5, 3))
    return g.reshape(blocks, (batch, channels, height * blocksize, width * blocksize))


@converts("SpaceToDepth")
def space_to_depth(g: OnnxAssembler, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    one_of("mode", mode, "DCR", "CRD")
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = g.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    blocks = g.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return g.reshape(blocks, (batch, channels * blocksize**2, rows, columns))


@converts("Trilu")
def trilu(g: OnnxAssembler, x: Tensor, diagonal: Tensor | None = None, *, upper: int = 1) -> Tensor:
    offset = known(diagonal, "diagonal").item() if diagonal else 0
    g.charge(math.prod(x.shape[-2:]))
    kept = (np.triu if upper else np.tril)(np.ones(x.shape[-2:], bool), offset)
    return g.apply(ops.Select(), g.constant(kept), x, g.scalar(0, x))
