"""A dense layer from int8 to int16 with a few scales, as the gates of an integer LSTM have."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.graph.attributes import POINT
from tvmicro.kernels.activations.cores import best_of
from tvmicro.kernels.activations.rescale import Finish
from tvmicro.kernels.base import SYMBOL, Built, RowKernel
from tvmicro.kernels.layer import QuantizedLayer
from tvmicro.kernels.nodes import per_layer
from tvmicro.kernels.scalar.strips import Strip, finishing_alike, tile_sizes
from tvmicro.kernels.scalar.tiling import tiles
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.kernels.stream import WORD, Field, Run, Stream
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_MOST_GATES = 4  # each has code of its own


@per_layer
def _gates(node: Node) -> dict[range, Finish]:
    """Each is a run of channels with one scale. None, unless all can be computed."""
    layer, (data, weights, _), result = QuantizedLayer.of(node, wide=True), node.inputs, node.output
    if not (layer and weights.quantization and isinstance(node.op, ops.Conv)) or layer.weight_zero:
        return {}
    gains = data.scale * np.broadcast_to(weights.quantization.scales, layer.channels) / result.scale
    bounds, found = [0, *(np.flatnonzero(np.diff(gains)) + 1).tolist(), layer.channels], dict[range, Finish]()
    for first, end in pairwise(bounds):
        finish = Finish.of(gains[first], int(layer.accumulators.reach[first:end].max()), result, node.op.clamp)
        if not finish or len(found) == _MOST_GATES:
            return {}
        found[range(first, end)] = finish
    return found


@dataclass(frozen=True)
class ThumbGates(RowKernel):
    family, needs = "gates_thumb", Feature.THUMB

    pixels: int
    lanes: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        is_dense = isinstance(op := node.op, ops.Conv) and op.window == POINT and op.groups == 1
        is_widening = [tensor.dtype for tensor in (*node.inputs, node.output)] == [np.int8, np.int8, np.int32, np.int16]
        if best_of(target) is cls.needs and is_dense and is_widening and _gates(node):
            yield from (cls(*size) for size in tile_sizes(target) if size[0] <= node.output.shape[2])

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        return iter(list(cls.candidates(node, target))[-1:])

    @property
    def name(self) -> str:
        return f"{self.family}_{self.pixels}x{self.lanes}"

    def build(self, node: Node, target: Target) -> Built:
        layer, (_, height, width, channels) = QuantizedLayer.of(node, wide=True), node.output.shape
        assert layer
        code, runs, biases = Source(SYMBOL, [*ROW_PARAMETERS, "const int32_t *weights"]), [], layer.folded_bias()
        arena, rows_in, rows_out, count, start = code.arguments
        shape = Strip(1, ((layer.depth, 1),), width, layer.depth, 2 * channels, self.pixels, 0, False)
        for gate, finish in _gates(node).items():
            for first, number, lanes in tiles(len(gate), self.lanes):
                strip, chosen = replace(shape, lanes=lanes, has_wide_outputs=True), gate[first : first + number * lanes]
                weights = strip.weights(target, layer.matrix[chosen])
                runs.append(run := Run(number, biases=Field(lanes, biases[chosen].copy), weights=weights))
                routine = replace(
                    strip.routine(target, partial(finishing_alike, finish)), name=f"{SYMBOL}_from{chosen[0]}"
                )
                # A tile does all its rows while its weights are in the cache.
                with (
                    code.each("tile", number) as tile,
                    code.each("y", count, trips=height, rereads=True, by_rows=True) as y,
                ):
                    source = (arena + rows_in[y]).cast("const int8_t *")
                    to = (arena + rows_out[y]).cast("void *").cast("int16_t *") + (tile * lanes + chosen[0])
                    code.call(routine, source, to, start + tile * (run.stride // WORD))
                start += number * run.stride // WORD
        return Built(code.finish(), (Stream(*runs),))


class Thumb2Gates(ThumbGates):
    family, needs = "gates_thumb2", Feature.THUMB2


class Rv32Gates(ThumbGates):
    family, needs = "gates_rv32", Feature.RISCV
