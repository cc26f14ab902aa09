"""Convolutions of any window, grouped and depthwise ones too."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Code, Cost, RowKernel
from tvmicro.kernels.layer import QuantizedLayer
from tvmicro.kernels.nodes import filters_of, has_int8_operands, window_of
from tvmicro.kernels.portable.common import helpers, rescale_cycles, slowdown
from tvmicro.kernels.source import c_source
from tvmicro.targets import Target

_TILES = (1, 2, 4, 8)
_REGISTER_TILE = 4  # more sums than this spill on a Cortex-M
_MAX_UNROLLED = 8


def _group(node: Node) -> tuple[int, int]:
    """The input and output channels of one group."""
    inputs, outputs = node.inputs[0].shape[3], node.output.shape[3]
    groups = node.op.groups if isinstance(node.op, ops.Conv) else inputs
    return inputs // groups, outputs // groups


@dataclass(frozen=True)
class _Convolution(RowKernel):
    keeps_weights_apart = True

    tile: int  # output channels that are summed together
    unroll: bool  # the taps of one row of the window

    @classmethod
    def _choices(cls, node: Node, channels: int) -> Iterator[Self]:
        unrolls = (False, True) if 1 < window_of(node).size[1] <= _MAX_UNROLLED else (False,)
        return (cls(tile, unroll) for tile in _TILES if channels % tile == 0 for unroll in unrolls)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.tile}{'_unrolled' * self.unroll}"

    def cost(self, node: Node, target: Target) -> Cost:
        (depth, outputs), window = _group(node), window_of(node)
        shares_input = outputs % self.tile == 0
        spills = 2 if self.tile > _REGISTER_TILE else 0
        product = 3 + spills + (3 / self.tile if shares_input else 2) + (depth > 1) * 4 / self.tile
        tap = depth * product + (3 if self.unroll else 8) / self.tile
        output = window.size[0] * (window.size[1] * tap + 10 / self.tile)
        cycles = node.output.size * (output * slowdown(target) + rescale_cycles(target))
        code = 200 + self.tile * (80 + 16 * (window.size[1] if self.unroll else 1))
        stack = 176 + 8 * self.tile + 24 * window.size[1] * self.unroll  # at -O0 each variable has a place of its own
        return Cost(cycles, code + node.inputs[1].nbytes + 9 * node.output.shape[3], stack=stack, call_cycles=40)

    def generate(self, node: Node, target: Target) -> Code:
        data, layer = node.inputs[0], QuantizedLayer.of(node)
        assert layer
        window, filters, scaling = window_of(node), filters_of(node), layer.scaling
        depth, outputs = _group(node)
        # Padding counts as the zero point, so only without it can that move into the bias.
        folded = 0 if any(window.before + window.after) else data.zero_point
        per_channel = bool(np.ptp(scaling.multipliers) or np.ptp(scaling.shifts))
        kept = slice(None if per_channel else 1)
        constants = (
            np.moveaxis(filters.reshape(-1, self.tile, *filters.shape[1:]), 1, -1).ravel(),
            layer.folded_bias(folded).astype(np.int32),
            scaling.multipliers[kept].astype(np.int32),
            scaling.shifts[kept].astype(np.int8),
        )
        text = c_source(
            "portable/convolution",
            kernel=self,
            window=window,
            data=data,
            result=node.output,
            depth=depth,
            outputs=outputs,
            data_zero=data.zero_point - folded,
            weight_zero=layer.weight_zero,
            scaling=scaling,
            per_channel=per_channel,
        )
        return Code(text, constants, helpers("rescale"))


@dataclass(frozen=True)
class PortableConv(_Convolution):
    family = "conv_c"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Conv) and has_int8_operands(node):
            yield from cls._choices(node, _group(node)[1])


@dataclass(frozen=True)
class PortableDepthwise(_Convolution):
    family = "depthwise_c"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Depthwise) and has_int8_operands(node):
            multiplier = _group(node)[1]
            yield from cls._choices(node, node.output.shape[3] if multiplier == 1 else multiplier)
