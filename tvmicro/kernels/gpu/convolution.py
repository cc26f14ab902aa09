"""A convolution as one product, whose rows are the windows over the output's pixels.

A pointwise convolution has one tap, and a dense layer also has few rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built
from tvmicro.kernels.gpu.common import BIAS, ZEROS, Constants, finish, has_weights, launching, operands
from tvmicro.kernels.gpu.product import Product, Shape
from tvmicro.kernels.gpu.windows import Window
from tvmicro.machine.gpu import Item
from tvmicro.targets import Target


def is_plain_convolution(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.groups == 1 and has_weights(node)


def _shape(node: Node) -> Shape:
    columns, height, width, depth = node.inputs[1].shape
    return Shape(1, math.prod(node.output.shape[:3]), height * width, depth, columns)


@dataclass(frozen=True)
class GpuConv(Product):
    family = "conv_gpu"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if is_plain_convolution(node):
            yield from cls.tilings(_shape(node), target)

    def build(self, node: Node, target: Target) -> Built:
        shape, (_, weights, bias, *_) = _shape(node), node.inputs
        packed = self.packed(shape, lambda: weights.value.reshape(1, shape.columns, -1))
        constants: Constants = {self.weights: packed, BIAS: bias.value, ZEROS: np.zeros(shape.depth, np.float32)}
        code = Item("convolve", [*operands(node), *constants])
        function = self.multiply(
            code,
            shape,
            lambda _, pixel: Window(code, node, pixel).tap,
            lambda total, _, pixel, channel: finish(code, node, total, pixel, channel),
        )
        return launching(node, [function], constants)
