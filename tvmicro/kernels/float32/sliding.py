"""Depthwise convolution and pooling in assembly: a channel, or a vector of them, slides along a whole row."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import PADDING_ROW, Built, RowKernel
from tvmicro.kernels.float32.common import Floats, floats_at, is_float_layer, real, vector_type
from tvmicro.kernels.float32.routines import assembled
from tvmicro.kernels.nodes import interior_of, padding_rows, window_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.machine.expr import Expr, Term, all_of
from tvmicro.targets import Feature, Target

_TALLEST = 7  # rows of a window, each of which takes a register
_MOST_TAPS = 1000  # in the code, which has an inner pixel and each that meets the padding, for each kind of row
_CACHED_TAPS = 40  # of those for one kind of row, up to which all share one loop over the channels
_MOST_HELD = 26  # weights that stay in the FPU's registers


def _kinds_of_rows(node: Node) -> Counter[tuple[int, ...]]:
    """The rows of the window that lie in the input, with the output rows of which that is true."""
    return Counter(tuple(np.flatnonzero(~own).tolist()) for own in padding_rows(node))


def _taps_in_code(node: Node, lines: int) -> int:
    return lines * window_of(node).size[1] * (node.output.shape[2] - len(interior_of(node)) + 1)


@dataclass(frozen=True)
class _Sliding(RowKernel):
    unroll: int

    @classmethod
    def _suits(cls, node: Node, target: Target) -> bool:
        if not isinstance(node.op, ops.Depthwise | ops.Pool) or node.inputs[0].shape[3] != node.output.shape[3]:
            return False
        is_float = is_float_layer(node) if isinstance(node.op, ops.Depthwise) else bool(node.activations)
        taps = _taps_in_code(node, sum(map(len, _kinds_of_rows(node))))
        return (
            is_float and node.output.dtype == np.float32 and node.op.window.size[0] <= _TALLEST and taps <= _MOST_TAPS
        )

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        return map(cls, (32, 64, 128, 192) if cls._suits(node, target) else ())

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        return map(cls, (128,) if cls._suits(node, target) else ())

    def build(self, node: Node, target: Target) -> Built:
        window, (_, height, _, channels), kinds = window_of(node), node.output.shape, _kinds_of_rows(node)
        is_weighted = isinstance(node.op, ops.Depthwise)
        code = Floats("KERNEL", [*ROW_PARAMETERS, *["const float *weights"] * is_weighted])
        arena, table, out, count = code.arguments[:4]
        with code.each("y", count, trips=height, rereads=True, by_rows=True) as y:
            to = code.let("to", floats_at(arena + out[y]))
            rows = [table[y * window.stride[0] + ky * window.dilation[0]] for ky in range(window.size[0])]
            for present, times in kinds.items():
                doubtful = [ky for ky in range(len(rows)) if len({ky in kind for kind in kinds}) > 1]
                tests = [(rows[ky].differs if ky in present else rows[ky].equals)(PADDING_ROW) for ky in doubtful]
                with code.when(all_of(*tests) if tests else None, times / height):
                    self._row(code, node, {ky: code.let("line", floats_at(arena + rows[ky])) for ky in present}, to)
        constants = []
        if is_weighted:
            matrix = np.vstack([node.inputs[2].value, node.inputs[1].value.reshape(-1, channels)])
            constants = [(matrix if Feature.HELIUM in self.needs else matrix.T).ravel()]
        return Built(assembled(code.finish(), target, self.unroll), tuple(constants), helpers=(vector_type(1),))

    def _row(self, code: Floats, node: Node, lines: dict[int, Expr], to: Expr) -> None:
        window, (_, _, width, channels), interior = window_of(node), node.inputs[0].shape, interior_of(node)
        places = [kx * window.dilation[1] - window.before[1] for kx in range(window.size[1])]
        edges = [x for x in range(node.output.shape[2]) if x not in interior]
        is_one_loop = _taps_in_code(node, len(lines)) <= _CACHED_TAPS

        def pixel(c: Expr, x: Term, columns: Iterable[int], weight: Callable[[int], Expr]) -> None:
            inputs = {
                ky * len(places) + kx: line[c + (x * window.stride[1] + places[kx]) * channels]
                for kx in columns
                for ky, line in lines.items()
            }
            code.set(to[c + x * channels], _result(code, node, inputs, weight))

        for outer, inner in [(edges, interior)] if is_one_loop else [(edges, range(0)), ([], interior)]:
            with code.each("c", channels if outer or inner else 1) as c:
                weight = self._weights(code, node, c, lines if inner else {})
                for x in outer:
                    pixel(c, x, [k for k, at in enumerate(places) if 0 <= x * window.stride[1] + at < width], weight)
                if inner:
                    with code.each("x", len(inner), rereads=True) as step:
                        pixel(c, step + inner.start, range(len(places)), weight)

    def _weights(self, code: Floats, node: Node, c: Expr, held_rows: Collection[int]) -> Callable[[int], Expr]:
        """By tap, with the bias at -1."""
        (height, width), weights = window_of(node).size, code.arguments[-1]
        if Feature.HELIUM in self.needs or not isinstance(node.op, ops.Depthwise):
            return lambda tap: weights[c + (tap + 1) * node.output.shape[3]]
        own = {tap: weights[c * (height * width + 1) + tap + 1] for tap in range(-1, height * width)}
        held = [tap for tap in own if tap // width in held_rows or (held_rows and tap < 0)]
        return (own | {tap: code.let("w", own[tap]) for tap in held[:_MOST_HELD]}).__getitem__


def _result(code: Floats, node: Node, inputs: dict[int, Expr], weight: Callable[[int], Expr]) -> Expr:
    assert isinstance(node.op, ops.Depthwise | ops.Pool)
    values = list(inputs.values())
    if node.op.name == "depthwise":
        values = [sum((value * weight(tap) for tap, value in inputs.items()), weight(-1))]
    elif node.op.name == "average_pool":
        values = [sum(values[1:], values[0]) * real(1 / len(values))]
    return code.largest(values, node.op.clamp, pools=node.op.name == "max_pool")


@dataclass(frozen=True)
class FpuSliding(_Sliding):
    family = "sliding_f32_fpu"
    needs = Feature.FPU

    @classmethod
    def _suits(cls, node: Node, target: Target) -> bool:
        return not target.has(Feature.HELIUM) and super()._suits(node, target)


@dataclass(frozen=True)
class HeliumSliding(_Sliding):
    family = "sliding_f32_helium"
    needs = Feature.HELIUM
