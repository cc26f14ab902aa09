"""Dense layers: one pixel by eight channels. Every weight is used once, so loading it is half of the work."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.assembly import WORD, Assembly, listed
from tvmicro.kernels.base import Code, Cost, RowKernel
from tvmicro.kernels.helium.common import SUMS, VECTOR, Pointer, RowFrame, block_starts, cost_of, load_mnemonic, reach
from tvmicro.kernels.helium.epilogue import collect, layer_scaling, stream
from tvmicro.kernels.helium.products import multiply
from tvmicro.kernels.helium.tiles import load_runs, split_runs
from tvmicro.kernels.nodes import is_int8_layer
from tvmicro.targets import Feature, Target

_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]  # narrowing interleaves the two vectors of sums
_MAX_STRAIGHT = 16
_WEIGHTS_ARGUMENT = 4


def _is_per_channel(node: Node) -> bool:
    return any(np.ptp(values) for _, values in layer_scaling(node)[1].steps)


def _parameters(node: Node, channels: Array) -> Array:
    """For each block of channels: the steps' parameters, as pairs of vectors or as scalars, and the zero point."""
    rescale = layer_scaling(node)[1]
    steps = [values[channels if _is_per_channel(node) else channels[:, :1]] for _, values in rescale.steps]
    return np.hstack([*steps, np.full((len(channels), 1), rescale.zero_point)]).astype(np.int32)


def _blocks(node: Node) -> Array:
    count = node.output.shape[3]
    return np.minimum(np.add.outer(np.arange(0, count, len(SUMS)), _ORDER), count - 1)


@dataclass(frozen=True)
class HeliumDense(RowKernel):
    family = "dense_helium"
    needs = Feature.HELIUM

    unroll: int  # vectors of input in the loop over a sum, or 0 for no loop

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        is_conv = isinstance(node.op, ops.Conv) and node.op.groups == 1 and node.op.window == ops.Window()
        if is_conv and node.output.shape[2] == 1 and is_int8_layer(node):
            depth = node.inputs[0].shape[3]
            starts = block_starts(depth)
            if len(starts) <= _MAX_STRAIGHT and starts[-1] <= reach(depth % WORD == 0):
                yield cls(0)
            yield from (cls(unroll) for unroll in (1, 2, 4, 8, 13) if len(starts) >= 2 * unroll)

    @property
    def name(self) -> str:
        return f"{self.family}_1x8"

    def cost(self, node: Node, target: Target) -> Cost:
        blocks = _blocks(node)
        size = blocks.size * (VECTOR * len(block_starts(node.inputs[0].shape[3])) + WORD)
        return cost_of(self._assemble(node, target), node, size + _parameters(node, blocks).nbytes)

    def generate(self, node: Node, target: Target) -> Code:
        blocks = _blocks(node)
        parts = [
            layer_scaling(node)[0][blocks].astype(np.int32, order="C").view(np.int8),
            split_runs(node.inputs[1].value[:, 0, 0])[blocks].swapaxes(1, 2).reshape(len(blocks), -1),
            _parameters(node, blocks).view(np.int8),
        ]
        return Code(self._assemble(node, target).source(), (np.hstack(parts).ravel(),))

    def _assemble(self, node: Node, target: Target) -> Assembly:
        frame = RowFrame.open(target, "A dense layer on each row, eight channels at a time.", "const int8_t *weights")
        asm, (_, height, _, channels), depth = frame.asm, node.output.shape, node.inputs[0].shape[3]
        source, result, weights, left = asm.take_many(4, "odd")
        starts = block_starts(depth)
        kept = [] if self.unroll else starts[: asm.free("vector") - 2 - _is_per_channel(node)]
        held = dict(zip(kept, asm.take_many(len(kept), "vector"), strict=True))
        with asm.loop(None, height):
            with asm.borrow(2) as (arena, table):
                asm(f"ldr {arena}, {frame.arena}")
                for pointer, slot in ((source, frame.inputs), (result, frame.outputs)):
                    asm(f"ldr {table}, {slot}", f"ldr {pointer}, [{table}], #4", f"str {table}, {slot}")
                    asm(f"add {pointer}, {arena}")
            if depth < VECTOR:
                load_runs(asm, [held[0]], [source], depth)
            else:
                for start, vector in held.items():
                    Pointer(asm, source, depth % WORD == 0).load(vector, start)
            asm(f"ldr {weights}, {asm.stacked_argument(_WEIGHTS_ARGUMENT)}")
            asm.move(left, channels)
            with asm.loop(None, len(_blocks(node)), "gt"):
                with asm.holding(*SUMS):
                    asm(f"ldm {weights}!, {listed(SUMS)}")
                    self._sum(asm, depth, source, weights, held)
                    _finish(asm, node, weights, result, left)
                if self.unroll:
                    asm.add(source, source, -depth)
                asm(f"subs {left}, #{len(SUMS)}")
            asm(f"ldr {left}, {frame.rows}", f"subs {left}, #1", f"str {left}, {frame.rows}")
        return asm

    def _sum(self, asm: Assembly, depth: int, source: str, weights: str, held: dict[int, str]) -> None:
        """An operand is an input's offset, or a negative number for a weight."""
        starts = block_starts(depth)

        def load(start: int, vector: str) -> str:
            if start < 0:
                return f"vldrw.32 {vector}, [{weights}], #{VECTOR}"
            operand = f"], #{VECTOR if start else starts[1]}" if self.unroll else f", #{start}]"
            return f"{load_mnemonic(depth % WORD == 0)} {vector}, [{source}{operand}"

        def emit(part: list[int]) -> None:
            products = [(total, ~(start * len(SUMS) + n), start) for start in part for n, total in enumerate(SUMS)]
            multiply(asm, products, load, held, fresh=False)

        # The sums start from the bias, so only a first step of another length must stay out of the loop.
        trips = (len(starts) - bool(depth % VECTOR)) // self.unroll if self.unroll else 0
        emit(starts[: len(starts) - trips * self.unroll])
        if trips:
            with asm.repeat(trips, "odd"):
                emit(starts[-self.unroll :])


def _finish(asm: Assembly, node: Node, table: str, result: str, left: str) -> None:
    rescale = layer_scaling(node)[1]
    with asm.borrow(2, "vector") as halves:
        collect(asm, halves)
        if _is_per_channel(node):
            with asm.borrow(1, "vector") as (operand,):
                for mnemonic, _ in rescale.steps:
                    for values in halves:
                        asm(f"vldrw.32 {operand}, [{table}], #{VECTOR}")
                        rescale.apply(asm, mnemonic, values, operand)
            (zero_point,) = stream(asm, table, 1)
        else:
            *operands, zero_point = stream(asm, table, len(rescale.steps) + 1)
            for (mnemonic, _), operand in zip(rescale.steps, operands, strict=True):
                for values in halves:
                    rescale.apply(asm, mnemonic, values, operand)
        first, second = halves
        rescale.narrow(asm, first, first, 0)
        rescale.narrow(asm, first, second, 1)
        rescale.to_bytes(asm, first, first, 0, zero_point)
        rescale.finish(asm, first, second, zero_point)
        is_ragged = node.output.shape[3] % len(SUMS) != 0
        asm(*[f"vctp.16 {left}", "vpst"] * is_ragged, f"vstrb{'t' * is_ragged}.16 {first}, [{result}], #{len(SUMS)}")
