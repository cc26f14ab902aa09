"""Random float networks as PyTorch exports them to ONNX: channels first, with one or two axes after those."""

import math

import numpy as np
import onnx

from tests.frontends.onnx.models import Net, oracle
from tests.frontends.tflite_cases import Draft


class OnnxBlocks(Draft):
    """Each block takes a tensor's name and gives one. `shape` is that of the latest, without its batch."""

    def __init__(self, seed):
        super().__init__("onnx", "float32", seed)
        self.net, self.shape = Net(seed=seed), None

    def _weights(self, *shape):
        return self.net.normal(*shape, scale=1 / math.sqrt(math.prod(shape[1:])))

    def _window(self, keeps_size, dilates):
        """Its size, the output's lengths, and the attributes."""
        lengths = np.array(self.shape[1:])
        size = np.minimum([self.pick(1, 2, 3, 3, 5) for _ in lengths], lengths)
        strides = np.array([1 if keeps_size else self.pick(1, 1, 2, 3) for _ in lengths])
        dilations = np.array([self.pick(1, 1, 2, 4) if dilates else 1 for _ in lengths])
        reach = (size - 1) * dilations
        ways = [(reach // 2, reach - reach // 2), (reach, 0 * reach)]
        before, after = self.pick(*ways, *([] if keeps_size or (reach >= lengths).any() else [(0 * reach, 0 * reach)]))
        attributes = {"kernel_shape": size, "strides": strides, "pads": np.concatenate([before, after])}
        attributes |= {"dilations": dilations} if dilates else {}
        return (
            size,
            (lengths + before + after - reach - 1) // strides + 1,
            {k: v.tolist() for k, v in attributes.items()},
        )

    def convolution(self, x, keeps_shape=False):
        (size, counts, attributes), depth = self._window(keeps_shape, True), self.shape[0]
        groups = self.pick(1, 1, 1, depth, 2 - depth % 2)
        channels = depth if keeps_shape or groups > 1 else self.pick(3, 4, 8, 16, 18)
        self.shape = (channels, *map(int, counts))
        parameters = self._weights(channels, depth // groups, *size), self.net.normal(channels)
        return self.net.Conv(x, *parameters, group=groups, **attributes)

    def pool(self, x):
        _, counts, attributes = self._window(False, False)
        self.shape = (self.shape[0], *map(int, counts))
        if self.flip():
            return self.net.MaxPool(x, **attributes)
        return self.net.AveragePool(x, count_include_pad=int(self.flip()), **attributes)

    def normalization(self, x):
        parameters = [self.net.normal(self.shape[0]) for _ in range(3)]
        return self.net.BatchNormalization(x, *parameters, 0.5 + abs(self.net.normal(self.shape[0])))

    def activated(self, x):
        return getattr(self.net, self.pick("Relu", "Relu", "Tanh", "LeakyRelu", "HardSwish", "Sigmoid"))(x)

    def residual(self, x):
        return self.net.Add(x, self.activated(self.convolution(x, keeps_shape=True)))

    def chomp(self, x):
        """Drops the last steps, as a causal network does after padding both ends."""
        self.shape = (self.shape[0], max(self.shape[1] - self.between(1, 4), 1), *self.shape[2:])
        return self.net.Slice(x, np.int64([0]), np.int64([self.shape[1]]), np.int64([2]))

    def excitation(self, x):
        return self.net.Mul(x, self.net.Sigmoid(self.net.GlobalAveragePool(x)))

    def recurrent(self, x):
        net, (name, gates), units = self.net, self.pick(("GRU", 3), ("LSTM", 4)), self.pick(4, 9, 16)
        depth, time = self.shape[0], math.prod(self.shape[1:])
        steps = net.Transpose(net.Reshape(x, np.int64([1, depth, time])), perm=[2, 0, 1])
        parameters = (self._weights(gates * units, count)[None] for count in (depth, units))
        sequence = net.Squeeze(getattr(net, name)(steps, *parameters, hidden_size=units), np.int64([1]))
        self.shape = (units, time)
        return net.Transpose(sequence, perm=[1, 2, 0])

    def time_axis(self):
        return 2

    def network(self, time_axis):
        """The file."""
        net, self.shape = self.net, (self.pick(1, 3, 8), self.between(10, 70), *self.pick((), (self.between(2, 10),)))
        x, shape = net.input(1, *self.shape), (1, *self.shape)
        self.samplers.append(lambda: self.values(shape))
        for _ in range(self.between(2, 8)):
            blocks = [*[self.convolution, self.activated, self.residual, self.pool] * 3, self.normalization, self.chomp]
            x = self.pick(*blocks, self.excitation, *([self.recurrent] if math.prod(self.shape[1:]) < 70 else []))(x)
        if self.flip():
            x = net.Gemm(net.Flatten(x), self._weights(5, math.prod(self.shape)), transB=1)
        return net.model(x).SerializeToString()

    def oracle(self, content, runs):
        session = oracle(onnx.ModelProto.FromString(content))
        return [session.run(None, dict(zip(self.net.feeds, inputs, strict=True))) for inputs in runs]
