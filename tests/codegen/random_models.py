"""Random networks as TFLite files, of the blocks that Keras and PyTorch models have."""

import math

import numpy as np

from tests.frontends.tflite_cases import Draft
from tests.frontends.tflite_control_cases import choose, repeat, reshaped, run_time_bound
from tests.frontends.tflite_layer_cases import SAME, VALID, bias, weights
from tests.frontends.tflite_writer import run_tflm

CHANNELS = (1, 3, 4, 5, 8, 8, 12, 16, 16, 19, 24, 32, 32, 48, 64, 130)
MOST_ELEMENTS, MOST_MACS = 10_000, 600_000  # of a layer
MOST_UNROLLED = 10


class Blocks(Draft):
    """Each block takes a tensor of four axes, and gives one. `seen` are the tensors that a branch may come from."""

    oracle = staticmethod(run_tflm)

    def __init__(self, dtype, seed):
        super().__init__("network", dtype, seed)
        self.seen, self.depth = [], 0

    def _parameters(self, x, shape, depth, axis):
        kernel = weights(self, shape, depth / 3, axis)
        if not axis and not self.between(0, 7):  # as after pruning
            stored = self.model.buffers[-1]
            stored.data = (stored.data.reshape(shape[0], -1) * (self.random.random((shape[0], 1)) < 0.7)).ravel()
        return [kernel, bias(self, x, kernel, shape[axis or 0], "int64" if self.dtype == np.int16 else None)]

    def _window(self, x, keeps_size=False, dilates=True):
        """Its size, the output's height and width, and the options."""
        lengths, side = np.array(x.shape[1:3]), self.pick(1, 3, 3, 3, 5, None, None, None)
        size = np.minimum([side or self.pick(1, 2, 3, 3, 4, 5, 7, 10) for _ in lengths], lengths + 1)
        size = np.where(lengths > 1, size, 1)
        stride = np.array((1, 1) if keeps_size else self.pick(*[(1, 1)] * 5, (2, 2), (2, 2), (2, 1), (1, 2), (3, 1)))
        dilation = np.array(self.pick(*[(1, 1)] * 5, (2, 2), (2, 1), (4, 1), (1, 3)) if dilates else (1, 1))
        reach = (size - 1) * dilation
        padding = SAME if keeps_size or (reach >= lengths).any() else self.pick(SAME, VALID)
        options = {"padding": padding, "strideH": stride[0], "strideW": stride[1]}
        if dilates:
            options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        return size, -(-(lengths - reach * (padding == VALID)) // stride), options

    def _convolved(self, x, size, counts, options, channels=None):
        pixels, depth = x.shape[0] * math.prod(counts), math.prod(size) * x.shape[3]
        channels = channels or self.pick(
            1, *(n for n in CHANNELS if n * pixels <= min(MOST_ELEMENTS, MOST_MACS / depth))
        )
        inputs = [x, *self._parameters(x, [channels, *size, x.shape[3]], depth, 0)]
        result = self.result([x.shape[0], *counts, channels])
        return self.op("CONV_2D", inputs, result, "Conv2D", fusedActivationFunction=self.activation(), **options)

    def convolution(self, x, keeps_size=False):
        return self._convolved(x, *self._window(x, keeps_size))

    def pointwise(self, x, channels=None):
        return self._convolved(x, (1, 1), x.shape[1:3], {"strideH": 1, "strideW": 1}, channels)

    def depthwise(self, x, keeps_size=False):
        (size, counts, options), times = self._window(x, keeps_size), self.pick(1, 1, 1, 2 + 6 * (x.shape[3] == 1))
        options |= {"depthMultiplier": times, "fusedActivationFunction": self.activation()}
        inputs = [x, *self._parameters(x, [1, *size, x.shape[3] * times], size.prod(), 3)]
        result = self.result([x.shape[0], *counts, x.shape[3] * times])
        return self.op("DEPTHWISE_CONV_2D", inputs, result, "DepthwiseConv2D", **options)

    def grouped(self, x):
        (size, counts, options), groups = self._window(x), math.gcd(x.shape[3], self.pick(2, 4, 8))
        shape = [groups * self.pick(1, 2, 4, 5), *size, x.shape[3] // groups]
        inputs = [x, *self._parameters(x, shape, math.prod(shape[1:]), 0)]
        return self.op("CONV_2D", inputs, self.result([x.shape[0], *counts, shape[0]]), "Conv2D", **options)

    def separable(self, x):
        return self.pointwise(self.depthwise(x))

    def pool(self, x):
        size, counts, options = self._window(x, dilates=False)
        name, result = self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), self.like(x, [x.shape[0], *counts, x.shape[3]])
        return self.op(name, [x], result, "Pool2D", filterHeight=size[0], filterWidth=size[1], **options)

    def pooled(self, x):
        x = self.convolution(x)
        height, width = size = np.minimum(self.pick((2, 2), (2, 2), (1, 2), (3, 3), (4, 4)), x.shape[1:3])
        options = {"padding": VALID, "strideH": height, "strideW": width, "filterHeight": height, "filterWidth": width}
        result = self.like(x, [x.shape[0], *(x.shape[1:3] // size), x.shape[3]])
        return self.op("MAX_POOL_2D", [x], result, "Pool2D", **options)

    def _padded(self, x, widths, name="PAD", *options):
        result = self.like(x, np.add(x.shape, np.sum(widths, axis=1)))
        return self.op(name, [x, self.constant(widths)], result, *options)

    def causal(self, x):
        axis, size, dilation = int(np.argmax(x.shape[1:3])), [1, 1], [1, 1]
        widths = np.zeros((4, 2), np.int32)
        size[axis], dilation[axis] = self.between(2, 4), self.pick(1, 2, 4, 8)
        widths[axis + 1, 0] = (size[axis] - 1) * dilation[axis]
        options = {"padding": VALID, "strideH": 1, "strideW": 1}
        options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        return self._convolved(self._padded(x, widths), size, x.shape[1:3], options)

    def pad(self, x):
        widths = np.int32([self.between(0, min(length - 1, 2), 2) for length in x.shape])
        widths[[0, self.pick(0, 3, 3)]] = 0
        mirror = self.dtype != np.int16 and self.pick(0, 0, 1)
        return self._padded(x, widths, "MIRROR_PAD", "MirrorPad") if mirror else self._padded(x, widths)

    def along_one_axis(self, x):
        """As Conv1D layers are converted."""
        batch, height, width, channels = x.shape
        flat = reshaped(self, x, (batch, height, width * channels))
        x = self.op("EXPAND_DIMS", [flat, self.constant([1])], self.like(x, (batch, 1, *flat.shape[1:])))
        x = self.pick(self.convolution, self.causal, self.pool)(x)
        return reshaped(self, x, (batch, x.shape[2], 1, x.shape[3]))

    def _binary(self, name, left, right, result=None):
        result = result or self.result(np.broadcast_shapes(left.shape, right.shape), 6)
        return self.op(name, [left, right], result, name.title(), fusedActivationFunction=self.pick(0, 0, 1))

    def _change(self, x):
        inner = self.pick(lambda y: self.convolution(y, True), lambda y: self.depthwise(self.pointwise(y), True))
        return self.pointwise(inner(x), x.shape[3]) if self.flip() else self._same_channels(x)

    def _same_channels(self, x):
        return self._convolved(x, *self._window(x, True), x.shape[3]) if x.shape[3] <= 16 else self.activated(x)

    def residual(self, x, result=None):
        return self._binary("ADD", *[x, self._change(x)][:: self.pick(1, -1)], result)

    def join(self, x):
        other = self.pick(x, *(y for y in self.seen if y.shape == x.shape))
        if self.pick(0, 0, 1):
            return self.op(self.pick("MAXIMUM", "MINIMUM"), [x, self._as(other, x)], self.like(x))
        return self._binary(self.pick("ADD", "ADD", "SUB", "MUL"), x, other)

    def normalization(self, x):
        for name in ("MUL", "ADD"):
            shape = self.pick(*[x.shape[3:]] * 4, (), (x.shape[1], 1, 1), x.shape[2:])
            values = self.values(shape) if self.is_quantized else self.values(shape) / np.float32(2)
            x = self._binary(name, x, self.constant(values, *self.quantization(2)))
        return x

    def _squashed(self, name, x):
        quantizations = {"int16": (2**-15, 0), "int8": (1 / 128, 0) if name == "TANH" else (1 / 256, -128)}
        result = self.tensor(x.shape, x.dtype, *quantizations.get(x.dtype.name, ()))
        return self.op(name, [x], result, "Softmax", beta=1.0) if name == "SOFTMAX" else self.op(name, [x], result)

    def activated(self, x):
        match name := self.pick("RELU", "RELU6", "LEAKY_RELU", "TANH", "LOGISTIC", "HARD_SWISH", "ABS"):
            case "LEAKY_RELU":
                return self.op(name, [x], self.result(x.shape), "LeakyRelu", alpha=0.2)
            case "TANH":
                return self._squashed(name, x)
            case "LOGISTIC":
                return self._binary("MUL", x, self._squashed(name, x))
        return self.op("RELU" if self.dtype == np.int16 else name, [x], self.result(x.shape))

    def _mean(self, x, axes, keeps=True):
        shape = np.zeros(x.shape).sum(tuple(axes), keepdims=keeps).shape
        return self.op("MEAN", [x, self.constant(axes)], self.result(shape), "Reducer", keepDims=keeps)

    def layer_normalization(self, x):
        """The variance stays above its zero point, below which TFLM has no root."""
        mean = self._mean(x, [3])
        squares = self.op("SQUARED_DIFFERENCE", [x, mean], self.result(x.shape, 16))
        one = self.constant(np.array(100, x.dtype), 0.01) if self.is_quantized else self.constant(np.float32(1))
        variance = self.tensor(mean.shape, x.dtype, self.quantization(8)[0], -128 if x.dtype == np.int8 else 0)
        self._binary("ADD", self._mean(squares, [3]), one, variance)
        return self._binary(
            "MUL", self._binary("SUB", x, mean), self.op("RSQRT", [variance], self.result(mean.shape, 2))
        )

    def prelu(self, x):
        slopes = self.values(x.shape[3:], "int8") if self.is_quantized else self.values(x.shape[3:]) / np.float32(8)
        return self.op("PRELU", [x, self.constant(slopes, 0.004 if self.is_quantized else None)], self.result(x.shape))

    def in_floats(self, x):
        """A layer that the converter did not quantise."""
        real = self.op("DEQUANTIZE", [x], self.tensor(x.shape)) if self.is_quantized else x
        real = self.op("NEG", [real], self.like(real))
        return self.op("QUANTIZE", [real], self.result(x.shape)) if self.is_quantized else real

    def excitation(self, x):
        summary = self._mean(x, self.pick([1, 2], [1, 2], [2], [3]))
        return self._binary("MUL", x, self._squashed("LOGISTIC", self.pointwise(summary, x.shape[3])))

    def _as(self, x, other):
        """With the other's scale."""
        return self.op("QUANTIZE", [x], self.like(other, x.shape)) if self.is_quantized else x

    def concatenation(self, x):
        other, axis = self.pick(self.convolution(x, True), *(y for y in self.seen if y.shape[:3] == x.shape[:3])), 3
        if other.shape == x.shape:
            axis = self.between(1, 3)
        shape = np.concatenate([np.zeros(x.shape), np.zeros(other.shape)], axis).shape
        return self.op("CONCATENATION", [x, self._as(other, x)], self.like(x, shape), "Concatenation", axis=axis)

    def crop(self, x):
        axis = self.between(1, 3)
        starts, steps = np.zeros(4, np.int32), np.ones(4, np.int32)
        starts[axis], steps[axis] = self.between(0, x.shape[axis] // 3), self.pick(1, 1, 2)
        result = self.like(x, -(-(x.shape - starts) // steps))
        return self.op("STRIDED_SLICE", [x, *map(self.constant, (starts, x.shape, steps))], result, "StridedSlice")

    def gated(self, x):
        x = self.pointwise(x, 2 * self.pick(2, 4, 7, 8))
        halves = [self.like(x, (*x.shape[:3], x.shape[3] // 2)) for _ in range(2)]
        self.op("SPLIT", [self.constant(3), x], halves, "Split", numSplits=2)
        return self._binary("MUL", *map(self._squashed, ("TANH", "LOGISTIC"), halves))

    def turn(self, x):
        order = self.pick([0, 2, 1, 3], [0, 2, 1, 3], [0, 1, 3, 2], [0, 3, 1, 2])
        return self.op("TRANSPOSE", [x, self.constant(order)], self.like(x, [x.shape[axis] for axis in order]))

    def enlarge(self, x):
        batch, height, width, channels = x.shape
        lengths, size = [2 * height, width * min(width, 2)], [self.between(2, 4), min(width, 3)]
        if self.flip():
            name = "Bilinear" if self.dtype != np.int16 and self.flip() else "NearestNeighbor"
            operator = "RESIZE_BILINEAR" if name == "Bilinear" else "RESIZE_NEAREST_NEIGHBOR"
            return self.op(
                operator, [x, self.constant(lengths)], self.like(x, [batch, *lengths, channels]), f"Resize{name}"
            )
        shape = [batch, *lengths, self.pick(1, 4, 8)]
        kernel, offsets = self._parameters(x, [shape[3], *size, channels], 2 * channels, 0)
        inputs, strides = [self.constant(shape), kernel, x, offsets], {"strideH": 2, "strideW": min(width, 2)}
        return self.op("TRANSPOSE_CONV", inputs, self.result(shape), "TransposeConv", **strides)

    def dense(self, x, units=None):
        units = units or self.pick(1, *(n for n in CHANNELS if n * math.prod(x.shape) <= MOST_MACS // 4))
        inputs = [x, *self._parameters(x, [units, x.shape[-1]], x.shape[-1], self.pick(None, 0))]
        options = {"keepNumDims": True, "fusedActivationFunction": self.pick(0, 1)}
        return self.op("FULLY_CONNECTED", inputs, self.result([*x.shape[:-1], units]), "FullyConnected", **options)

    def _steps(self, x):
        """As (batch, time, features), with time the longer side."""
        x = x if x.shape[1] >= x.shape[2] else self.turn(x)
        return reshaped(self, x, (*x.shape[:2], x.shape[2] * x.shape[3]))

    def attention(self, x):
        x, units = self._steps(x), self.pick(4, 8, 11)
        (batch, time, _), (query, key, value) = x.shape, (self.dense(x, units) for _ in range(3))
        scores = self.op("BATCH_MATMUL", [query, key], self.result([batch, time, time], 16), "BatchMatMul", adjY=True)
        mixed = self.op(
            "BATCH_MATMUL", [self._squashed("SOFTMAX", scores), value], self.result(value.shape), "BatchMatMul"
        )
        return reshaped(self, mixed, (batch, time, 1, units))

    def lstm(self, x):
        x, units = self._steps(x), self.pick(3, 8, 20)
        batch, time, depth = x.shape
        kernels = [weights(self, [units, count], count) for count in (depth, units) for _ in range(4)]
        biases = [bias(self, x, kernel, units, "int64" if self.dtype == np.int16 else None) for kernel in kernels[:4]]
        hidden = self.tensor([batch, units], self.dtype, *self.quantization(1), isVariable=True)
        cell = self.tensor([batch, units], *("int16", 2.0**-12) if self.is_quantized else (), isVariable=True)
        inputs = [x, *kernels, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
        result, options = self.like(hidden, [batch, time, units]), {"fusedActivationFunction": 4, "cellClip": 10.0}
        self.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, result, "UnidirectionalSequenceLSTM", **options)
        return reshaped(self, result, (batch, time, 1, units))

    def svdf(self, x):
        x, (units, memory) = (
            reshaped(self, x, (x.shape[0], math.prod(x.shape[1:]))),
            (self.pick(4, 7, 16), self.pick(4, 9)),
        )
        feature, time = weights(self, [units, x.shape[1]], x.shape[1]), weights(self, [units, memory], memory)
        state_type = self.pick(("int8", 0.05), ("int16", 0.001)) if self.is_quantized else ()
        if self.is_quantized:
            time = self.constant(self.values(time.shape, "int8").astype(state_type[0]), time.scale)
        state = self.tensor([x.shape[0], units * memory], *state_type, isVariable=True)
        inputs = [x, feature, time, bias(self, state, time, units), state]
        result = self.op("SVDF", inputs, self.result([x.shape[0], units]), "SVDF", rank=1, fusedActivationFunction=1)
        return reshaped(self, result, (x.shape[0], 1, 1, units))

    def _body(self, x):
        """Gives a tensor like `x`, in a subgraph."""
        outer, self.seen, self.depth = self.seen, [], self.depth + 1
        blocks = [self._change, self.normalization, self.excitation, *([self.loop] if self.depth < 2 else [])]
        result = self._binary("ADD", x, self.pick(*blocks)(x), self.like(x))
        result = result if self.is_quantized else self._squashed("TANH", result)  # or floats would grow and grow
        self.seen, self.depth = outer, self.depth - 1
        return result

    def loop(self, x):
        bound = run_time_bound(self, 3) if not self.depth and self.flip() else self.constant(self.between(1, 3))
        return repeat(self, bound, [x], lambda _, __, y: [self._body(y)])[0]

    def branch(self, x):
        return choose(self, self.source((1,), dtype=bool), [x], self._body, self._body)

    def _cell(self, depth, units):
        """A gated one, as a function of a step and the state. Its steps share their weights."""
        layers = [self.values((units, count), "int8" if self.is_quantized else None) for count in (depth, units) * 2]
        made = {}

        def dense(x, number):
            if number not in made:
                scale = 1 / math.sqrt(x.shape[1]) / (100 if self.is_quantized else 2)
                values = np.maximum(layers[number], -127)
                made[number] = (
                    self.constant(values, scale) if self.is_quantized else self.constant(values * np.float32(scale))
                )
            return self.op(
                "FULLY_CONNECTED", [x, made[number], None], self.result((x.shape[0], units)), "FullyConnected"
            )

        def binary(name, left, right):
            return self.op(name, [left, right], self.result(left.shape, 3), name.title())

        def cell(step, state):
            gate, news = (binary("ADD", dense(step, first), dense(state, first + 1)) for first in (0, 2))
            gate, news = self._squashed("LOGISTIC", gate), self._squashed("TANH", news)
            return binary("ADD", news, binary("MUL", gate, binary("SUB", state, news)))

        return cell

    def recurrence(self, x):
        """As a loop over time or, for a few steps, unrolled."""
        x, units = self._steps(x), self.pick(4, 9, 32)
        (batch, time, depth), cell = x.shape, self._cell(x.shape[2], units)
        state = self.constant(self.values((batch, units)), *self.quantization(1))

        def trip(count, _, state, sequence):
            step = self.op("GATHER", [sequence, count], self.like(sequence, (batch, depth)), "Gather", axis=1)
            return self._as(cell(step, state), state), sequence

        if time > MOST_UNROLLED:
            state = repeat(self, self.constant(time), [state, x], trip)[0]
        else:
            steps = [self.like(x, (batch, depth)) for _ in range(time)]
            for step in self.op("UNPACK", [x], steps, "Unpack", num=time, axis=1):
                state = cell(step, state)
        return reshaped(self, state, (batch, 1, 1, units))

    def _block(self, x):
        usual = [self.convolution, self.separable, self.pointwise, self.depthwise, self.residual, self.pool]
        blocks = [*usual * 3, *[self.causal, self.along_one_axis, self.join, self.activated, self.loop] * 2]
        blocks += [self.normalization, self.excitation, self.gated, self.crop, self.turn, self.dense, self.branch]
        blocks += [self.grouped, self.layer_normalization, self.prelu, self.in_floats, *[self.pooled] * 4]
        if math.prod(x.shape) <= MOST_ELEMENTS // 3:
            blocks += [self.svdf] if self.dtype != np.int16 else []
            blocks += [self.concatenation, self.pad, self.enlarge]
            blocks += [self.attention, self.lstm, self.recurrence] if max(x.shape[1:3]) <= 50 else []
        return self.pick(*blocks)(x)

    def _head(self, x):
        match self.pick("mean", "flat", "last", "none"):
            case "mean":
                x = self._mean(x, [1, 2], keeps=False)
            case "flat":
                x = reshaped(self, x, (x.shape[0], math.prod(x.shape[1:])))
            case "last":
                starts = [0, *(length - 1 if length == max(x.shape[1:3]) else 0 for length in x.shape[1:3]), 0]
                bounds = map(self.constant, (starts, [-1] * 4))
                x = self.op("SLICE", [x, *bounds], self.like(x, np.subtract(x.shape, starts)))
            case "none":
                return x
        x = self.dense(x, self.pick(2, 5, 12))
        return self._squashed("SOFTMAX", x) if self.pick(0, 0, 1) else x

    def time_axis(self):
        return self.pick(1, 1, 2)

    def network(self, time_axis):
        """The file. Input 0 is the window."""
        lengths = self.pick([self.between(8, 100), self.pick(1, 1, 2, 5, 10)], self.between(6, 28, 2))
        lengths = lengths if time_axis == 1 else lengths[::-1]
        channels = self.pick(1, 3, *(n for n in (1, 3, 6, 8, 16, 40) if n * math.prod(lengths) <= MOST_ELEMENTS // 2))
        self.seen.append(x := self.source([self.pick(*[1] * 9, 2), *lengths, channels]))
        for _ in range(self.between(2, 8)):
            self.seen.append(x := self._block(x))
        others = [self.pick(*self.seen[1:]) for _ in range(self.pick(0, 0, 1, 2))]
        return self.finish(list(dict.fromkeys([self._head(x), *others])))

    def front(self, size):
        """The file of a model that gives so many features."""
        return self.finish(self.dense(self.source([1, self.between(4, 40)]), size))
