"""The normalisations."""

import math
from collections.abc import Sequence

from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.reductions import REDUCTIONS
from tvmicro.frontends.onnx.operators.registry import converts, one_of
from tvmicro.graph import Tensor, ops
from tvmicro.graph.shapes import axis_of

_FLOAT = 1  # ONNX's number for the type


@converts("BatchNormalization", remark="for inference; folded into the layer before it")
def batch_normalization(
    g: OnnxAssembler,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """The momentum matters only in training."""
    if training_mode or g.output_count > 1:
        raise Refusal("it is in training mode", "Call model.eval() before the export.")
    one_of("spatial", spatial, 1)
    factor = g.div(scale, g.apply(ops.Unary("sqrt"), g.add(variance, epsilon)))
    return _per_channel(g, x, factor, g.sub(bias, g.mul(mean, factor)))


@converts("InstanceNormalization")
def instance_normalization(
    g: OnnxAssembler, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return _per_channel(g, _standardize(g, x, range(2, len(x.shape)), epsilon)[0], scale, bias)


@converts("GroupNormalization")
def group_normalization(
    g: OnnxAssembler,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> Tensor:
    one_of("stash_type", stash_type, _FLOAT)
    groups = g.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, math.prod(x.shape[2:])))
    standard = _standardize(g, groups, (2, 3), epsilon)[0]
    if scale.size == num_groups:  # as before opset 21
        return g.reshape(_per_channel(g, standard, scale, bias), x.shape)
    return _per_channel(g, g.reshape(standard, x.shape), scale, bias)


@converts("LayerNormalization")
def layer_normalization(
    g: OnnxAssembler,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> list[Tensor]:
    one_of("stash_type", stash_type, _FLOAT)
    standard, mean, inverse_deviation = _standardize(g, x, _axes_from(axis, x), epsilon)
    scaled = g.mul(standard, scale)
    return [g.add(scaled, bias) if bias else scaled, mean, inverse_deviation]


@converts("RMSNormalization")
def rms_normalization(
    g: OnnxAssembler, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> Tensor:
    one_of("stash_type", stash_type, _FLOAT)
    return g.mul(g.mul(x, _inverse_rms(g, x, _axes_from(axis, x), epsilon)), scale)


@converts("LpNormalization")
def lp_normalization(g: OnnxAssembler, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    one_of("p", p, 1, 2)
    norm = REDUCTIONS[f"ReduceL{p}"](g, x, [axis_of(axis, len(x.shape))])
    return g.div(x, g.clamp(norm, 1e-37, math.inf))  # zeros stay zeros


def _axes_from(axis: int, x: Tensor) -> range:
    return range(axis_of(axis, len(x.shape)), len(x.shape))


def _inverse_rms(g: OnnxAssembler, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return g.apply(ops.Unary("rsqrt"), g.add(g.reduce("mean", g.mul(x, x), axes), epsilon))


def _standardize(g: OnnxAssembler, x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    mean = g.reduce("mean", x, axes)
    centred = g.sub(x, mean)
    inverse_deviation = _inverse_rms(g, centred, axes, epsilon)
    return g.mul(centred, inverse_deviation), mean, inverse_deviation


def _per_channel(g: OnnxAssembler, x: Tensor, factor: Tensor, offset: Tensor) -> Tensor:
    shape = (factor.size,) + (1,) * (len(x.shape) - 2)
    return g.add(g.mul(x, g.reshape(factor, shape)), g.reshape(offset, shape))
