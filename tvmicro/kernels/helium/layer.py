"""A convolution or depthwise layer as VMLADAV computes it: int8 weights, 8 or 16 bits of data, and 32-bit sums."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.helium.common import VECTOR, Helium
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.kernels.layer import QuantizedLayer
from tvmicro.kernels.nodes import has_four_bits, per_layer
from tvmicro.kernels.requantize import fit_scaled_sum
from tvmicro.kernels.stream import as_words
from tvmicro.machine.operands import Holder

_MOST_LONG = 2**16  # products


@dataclass(frozen=True, eq=False)
class VectorLayer:
    filters: Array  # OHWI; those of a grouped convolution have zeros for the other groups
    item: int  # bytes of an input
    bits: int  # of a result
    is_wide: bool  # it rounds as a 64-bit accumulator does
    is_long: bool  # and its sums may pass 32 bits, where the result saturates
    quantized: QuantizedLayer
    table: ops.Table | None

    @staticmethod
    def of(node: Node) -> "VectorLayer | None":
        return _analyse(node) if isinstance(node.op, ops.Conv | ops.Depthwise) else None

    def rescale(self, spares_multiplier: bool = False) -> Rescale:
        """Its bias has the input's zero point folded in, which makes padding read as that zero point."""
        scaling = self.quantized.scaling
        rest = Rescale.wide(scaling) if self.is_wide else Rescale.of(scaling, self.bits, spares_multiplier)
        return replace(rest.after(self._bias, self.is_long), table=self.table)

    @cached_property
    def _bias(self) -> Array:
        return self.quantized.folded_bias()

    @cached_property
    def shortest(self) -> Rescale:
        """It may need a spare vector."""
        layer = self.quantized
        is_ordered = (self.item, self.bits) == (1, 8) and not layer.wraps().any()
        fit = fit_scaled_sum(layer.scaling, *layer.accumulators) if is_ordered else None
        return replace(Rescale.fitted(layer.scaling, fit, self._bias), table=self.table) if fit else self.rescale()

    @property
    def keeps_order(self) -> bool:
        """Whether a larger sum never gives a smaller result."""
        layer, reach = self.quantized, 1 << 8 * self.item
        return self.is_wide or not layer.wraps(layer.sums(-reach, reach).plus(layer.bias)).any()

    @cached_property
    def packings(self) -> tuple[bool, ...]:
        """The choices for `nibbles`. With them, 16 × any sum of int8 data fits an int32."""
        is_small = has_four_bits(self.filters) and self.filters[0].size < 2**17
        return (False, True) if is_small and not self.is_long else (False,)

    @property
    def lanes(self) -> int:
        """Also the bytes of weights that one product takes."""
        return VECTOR // self.item

    @property
    def product(self) -> str:
        return f"s{8 * self.item}"

    def load_weights(self, code: Helium, pointer: Holder, offset: int) -> Holder:
        return code.load_vector(pointer, offset) if self.item == 1 else code.load_widened(pointer, offset)

    def blocks(self, weights: Array) -> Array:
        return in_blocks(weights, self.lanes)


def in_blocks(weights: Array, lanes: int) -> Array:
    """The last axis as [block][lane], to match `block_starts`. What two blocks share counts in the second."""
    first = weights.shape[-1] % lanes or lanes
    gap = np.zeros((*weights.shape[:-1], lanes - first), weights.dtype)
    spread = np.concatenate([weights[..., :first], gap, weights[..., first:]], -1)
    return spread.reshape(*weights.shape[:-1], -1, lanes)


def analysed(node: Node) -> VectorLayer:
    layer = VectorLayer.of(node)
    assert layer
    return layer


def interleaved(filters: Array, channels: Array) -> Array:
    """From [channel][vector][lane], words of [vector][channel][lane] for each row of `channels`."""
    return as_words(filters[channels].swapaxes(1, 2).reshape(len(channels), -1))


def _saturates(node: Node, layer: QuantizedLayer) -> Array:
    """The channels in which every sum near the ends of an int32 gives the same as those beyond."""
    gains = np.ldexp(layer.scaling.multipliers, layer.scaling.shifts - 31)
    is_known = isinstance(node.op, ops.Conv) and layer.depth <= _MOST_LONG
    return np.asarray(is_known & ((2**31 - np.abs(layer.bias)) * gains > 2**15 + 4))


@per_layer
def _analyse(node: Node) -> VectorLayer | None:
    layer, item, bits = (
        QuantizedLayer.of(node, wide=True),
        node.inputs[0].dtype.itemsize,
        8 * node.output.dtype.itemsize,
    )
    if not layer or layer.weight_zero or (item == 2 and layer.input_zero) or (bits == 16 and node.output.zero_point):
        return None
    is_wide = node.inputs[2].dtype == np.int64
    overflows = is_wide & (layer.sums(-(2**15), 2**15).reach + np.abs(layer.bias) >= 2**31)
    if is_wide and (layer.scaling.shifts.max() > 0 or (overflows & ~_saturates(node, layer)).any()):
        return None
    layer = layer.tamed if item == 1 else layer
    filters = layer.filters.astype(np.int8)
    if isinstance(node.op, ops.Conv) and node.op.groups > 1:
        own = np.arange(layer.channels) * node.op.groups // layer.channels
        filters = np.concatenate([filters * (own == group)[:, None, None, None] for group in range(node.op.groups)], 3)
    assert isinstance(node.op, ops.Conv | ops.Depthwise)
    return VectorLayer(filters, item, bits, is_wide, bool(overflows.any()), layer, node.op.table)
