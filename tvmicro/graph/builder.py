"""Writes a network in Python, without a model file."""

from collections.abc import Sequence
from typing import Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tvmicro.errors import UsageError
from tvmicro.graph import ops
from tvmicro.graph.ir import Array, Graph, Layer, Node, Quantization, Tensor, constant
from tvmicro.graph.make import make_node
from tvmicro.graph.rewrite import prune
from tvmicro.graph.shapes import axis_of, fill_in, pad_same, require
from tvmicro.graph.verify import check_node, verify

Pair = int | tuple[int, int]
Padding = Literal["same", "valid"] | Pair
Activation = Literal["relu", "relu6"] | None

_CLAMPS = {None: ops.Clamp(), "relu": ops.Clamp(0), "relu6": ops.Clamp(0, 6)}


class Output(TypedDict, total=False):
    """A layer's result. Without a scale, a quantised one has its input's scale and zero point."""

    name: str
    scale: float
    zero_point: int


class Builder:
    """Each method adds one layer, checks it, and returns its result. Images are NHWC.

    Weights and biases are real values. On int8 data they are quantised, with a scale for each output channel.
    """

    def __init__(self, name: str = "model") -> None:
        self._name = name
        self._inputs: list[Tensor] = []
        self._nodes: list[Node] = []

    def input(self, shape: Sequence[int], dtype: DTypeLike = "float32", **output: Unpack[Output]) -> Tensor:
        name = output.get("name", f"input{len(self._inputs)}")
        is_fixed = all(isinstance(length, int | np.integer) and length > 0 for length in shape)
        require(is_fixed, f"{name!r} has the shape {tuple(shape)}. Give every axis a length, such as 1 for the batch.")
        self._inputs.append(Tensor(name, tuple(map(int, shape)), np.dtype(dtype), _quantization(output)))
        return self._inputs[-1]

    def build(self, *outputs: Tensor) -> Graph:
        graph = prune(Graph(self._name, tuple(self._inputs), outputs, tuple(self._nodes)))
        verify(graph)
        return graph

    def apply(
        self,
        op: ops.Op,
        *inputs: Tensor,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        **output: Unpack[Output],
    ) -> Tensor:
        """Any operator's first result. `shape` and `dtype` are for those whose inputs leave them open."""
        are_tensors = all(isinstance(tensor, Tensor) for tensor in inputs)
        require(are_tensors, f"{op.name} takes tensors. Make one of an array with tvmicro.graph.constant(name, array).")
        layer = Layer(len(self._nodes), op.name.upper(), output.get("name", f"{op.name}{len(self._nodes)}"))
        quantization = _quantization(output)
        if not quantization and inputs and inputs[0].quantization:
            fixed = op.fixed_output(inputs[0], np.dtype(dtype or inputs[0].dtype))
            quantization = fixed and Quantization(fixed[:1], fixed[1:])
        node = make_node(op, inputs, layer, shape, dtype, quantization)
        check_node(node)
        self._nodes.append(node)
        return node.output

    def conv(
        self,
        data: Tensor,
        weights: ArrayLike,
        bias: ArrayLike = 0,
        *,
        stride: Pair = 1,
        padding: Padding = "same",
        dilation: Pair = 1,
        groups: int = 1,
        activation: Activation = None,
        **output: Unpack[Output],
    ) -> Tensor:
        """`weights` is (output channels, height, width, input channels / groups)."""
        parameters = self._parameters(data, weights, bias, rank=4, axis=0)
        window = _window(data, parameters[0].shape[1:3], stride, dilation, padding)
        return self.apply(ops.Conv(window, _clamp(activation), groups), data, *parameters, **output)

    def depthwise(
        self,
        data: Tensor,
        weights: ArrayLike,
        bias: ArrayLike = 0,
        *,
        stride: Pair = 1,
        padding: Padding = "same",
        dilation: Pair = 1,
        activation: Activation = None,
        **output: Unpack[Output],
    ) -> Tensor:
        """`weights` is (1, height, width, output channels)."""
        parameters = self._parameters(data, weights, bias, rank=4, axis=3)
        window = _window(data, parameters[0].shape[1:3], stride, dilation, padding)
        return self.apply(ops.Depthwise(window, _clamp(activation)), data, *parameters, **output)

    def dense(
        self,
        data: Tensor,
        weights: ArrayLike,
        bias: ArrayLike = 0,
        *,
        activation: Activation = None,
        **output: Unpack[Output],
    ) -> Tensor:
        """`weights` is (units, depth). Every axis of `data` after the first is part of the depth."""
        if len(data.shape) > 2:
            data = self.reshape(data, (data.shape[0], -1))
        parameters = self._parameters(data, weights, bias, rank=2, axis=0)
        return self.apply(ops.Dense(_clamp(activation)), data, *parameters, **output)

    def max_pool(self, data: Tensor, size: Pair, *, stride: Pair | None = None, padding: Padding = "valid") -> Tensor:
        return self.apply(ops.Pool("max_pool", _window(data, size, stride or size, 1, padding)), data)

    def average_pool(
        self, data: Tensor, size: Pair, *, stride: Pair | None = None, padding: Padding = "valid"
    ) -> Tensor:
        return self.apply(ops.Pool("average_pool", _window(data, size, stride or size, 1, padding)), data)

    def mean(self, data: Tensor, axes: Sequence[int] = (1, 2), **output: Unpack[Output]) -> Tensor:
        """The axes stay, with length 1. The default is a global average pool."""
        resolved = tuple(sorted(axis_of(axis, len(data.shape)) for axis in axes))
        return self.apply(ops.Reduce("mean", resolved), data, **output)

    def add(self, left: Tensor, right: Tensor, *, activation: Activation = None, **output: Unpack[Output]) -> Tensor:
        return self.apply(ops.Binary("add", _clamp(activation)), left, right, **output)

    def mul(self, left: Tensor, right: Tensor, *, activation: Activation = None, **output: Unpack[Output]) -> Tensor:
        return self.apply(ops.Binary("mul", _clamp(activation)), left, right, **output)

    def relu(self, data: Tensor, **output: Unpack[Output]) -> Tensor:
        return self.apply(ops.Unary("clamp", clamp=_clamp("relu")), data, **output)

    def softmax(self, data: Tensor, **output: Unpack[Output]) -> Tensor:
        return self.apply(ops.Softmax(), data, **output)

    def reshape(self, data: Tensor, shape: Sequence[int]) -> Tensor:
        """One length may be -1."""
        return self.apply(ops.Reshape(), data, shape=fill_in(shape, data.size))

    def concat(self, parts: Sequence[Tensor], axis: int = -1) -> Tensor:
        require(parts, "concat needs at least one tensor")
        return self.apply(ops.Concat(axis_of(axis, len(parts[0].shape))), *parts)

    def quantize(self, data: Tensor, scale: float, zero_point: int = 0) -> Tensor:
        return self.apply(ops.Convert(), data, dtype=np.int8, scale=scale, zero_point=zero_point)

    def dequantize(self, data: Tensor) -> Tensor:
        return self.apply(ops.Convert(), data, dtype=np.float32)

    def _parameters(self, data: Tensor, weights: ArrayLike, bias: ArrayLike, rank: int, axis: int) -> list[Tensor]:
        """The weights and the bias. `axis` of the weights runs over the output channels."""
        real, names = np.array(weights, np.float32), [f"{role}{len(self._nodes)}" for role in ("weights", "bias")]
        require(real.ndim == rank and real.size, f"the weights have the shape {real.shape}, and need {rank} axes")
        offsets = np.full(real.shape[axis], bias, np.float32) if np.ndim(bias) == 0 else np.array(bias, np.float32)
        require(offsets.shape == (real.shape[axis],), f"the bias is {offsets.shape}, for weights of {real.shape}")
        if not data.quantization:
            return [constant(names[0], real), constant(names[1], offsets)]
        require(np.isfinite(real).all() and np.isfinite(offsets).all(), "weights that are not finite have no int8 form")
        peaks = np.abs(np.moveaxis(real, axis, 0)).reshape(len(offsets), -1).max(axis=1)
        # A channel with tiny weights gets a scale at which its bias still fits.
        scales: Array = np.maximum(peaks / 127, np.abs(offsets) / np.float32(data.scale * 2**30))
        scales = np.where(scales > 0, scales, np.float32(2**-20))
        stored = np.round(real / scales.reshape(-1, *[1] * (rank - axis - 1))).astype(np.int8)
        return [
            constant(names[0], stored, Quantization(tuple(scales.tolist()), (0,) * len(scales), axis)),
            constant(names[1], np.round(offsets / (data.scale * scales.astype(np.float64))).astype(np.int32)),
        ]


def _quantization(output: Output) -> Quantization | None:
    if unknown := output.keys() - Output.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if "scale" not in output:
        require("zero_point" not in output, "a zero point needs a scale")
        return None
    require(output["scale"] > 0, f"the scale {output['scale']} is not positive")
    return Quantization((float(np.float32(output["scale"])),), (int(output.get("zero_point", 0)),))


def _clamp(activation: Activation) -> ops.Clamp:
    if activation not in _CLAMPS:
        raise UsageError(f"{activation!r} cannot be fused. Use 'relu', 'relu6', or a layer of its own with `apply`.")
    return _CLAMPS[activation]


def _pair(value: int | Sequence[int]) -> tuple[int, int]:
    rows, columns = np.broadcast_to(value, 2).tolist()
    return rows, columns


def _window(data: Tensor, size: int | Sequence[int], stride: Pair, dilation: Pair, padding: Padding) -> ops.Window:
    require(len(data.shape) == 4, f"{data.name!r} has the shape {data.shape}, not (batch, height, width, channels)")
    if not isinstance(padding, str):
        return ops.Window(_pair(size), _pair(stride), _pair(dilation), _pair(padding), _pair(padding))
    require(padding in ("same", "valid"), f"the padding {padding!r} is not 'same', 'valid' or a number")
    window = ops.Window(_pair(size), _pair(stride), _pair(dilation))
    return pad_same(window, data.shape[1:3]) if padding == "same" else window
