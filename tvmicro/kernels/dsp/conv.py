"""Convolutions and dense layers: patches are widened into scratch, a few at a time, and multiplied."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from tvmicro.graph import Layout, Node, ops
from tvmicro.kernels.base import Code, Cost
from tvmicro.kernels.dsp.arithmetic import Arithmetic, arithmetic
from tvmicro.kernels.dsp.common import DRIVER_STACK, DspKernel, Routine, driver, for_estimate
from tvmicro.kernels.dsp.matmul import Matmul
from tvmicro.kernels.dsp.widening import Widening, word_order
from tvmicro.kernels.nodes import window_of
from tvmicro.targets import Target

Source = Literal["strip", "patches", "wide", "direct"]

_TILES = ((2, 4), (2, 2), (1, 8), (1, 6), (1, 4), (1, 2))
_UNROLLS = (2, 4, 8, 16, 32)
_SPANS = (2, 8, 16, 64)
_FAST_UNROLL = 16  # keeps the inner loop within 1 KiB
_USUAL_SCRATCH = (1024, 3584)
_FRAME_CYCLES = 26  # of a routine, outside its loop over pixels
_CALL_CYCLES, _FILL_CYCLES = 16, 5  # in the C: around a call of assembly, and for an element of padding


class _Patches(NamedTuple):
    column: int  # elements
    stride: int  # bytes from one patch to the next
    scratch: int


class _Plan(NamedTuple):
    numbers: Arithmetic
    matmul: Matmul
    widening: Widening | None
    routines: dict[str, Routine]
    calls: dict[str, float]  # of each routine, for one image
    span: int
    scratch: int


@dataclass(frozen=True)
class DspConv(DspKernel):
    """`source` says where patches come from.

    strip:   columns of input rows, widened once for `span` pixels, whose patches overlap.
    patches: each pixel's own copy. This serves any window, and lets a pair of pixels straddle two rows.
    wide:    a pointwise layer's input, which its producer stored as int16.
    direct:  a pointwise layer's int8 input, widened in the inner loop.
    """

    family = "conv_dsp"

    source: Source
    pixels: int
    channels: int
    unroll: int  # pairs of taps in the inner loop
    span: int
    single: bool  # the code for a pixel left without a partner is unrolled too

    @classmethod
    def _sources(cls, node: Node) -> list[Source]:
        if not isinstance(node.op, ops.Conv) or node.op.groups != 1 or not arithmetic(node):
            return []
        window, depth = node.op.window, node.inputs[0].shape[3]
        is_pointwise = window.size == (1, 1) and not any(window.before + window.after)
        allowed: dict[Source, bool] = {
            "strip": window.size[1] == 1 or window.dilation[1] == 1,
            "patches": window.size[1] > 1,
            "wide": is_pointwise,
            "direct": is_pointwise and depth % 4 == 0,
        }
        return [source for source, is_allowed in allowed.items() if is_allowed]

    @classmethod
    def _space(cls, node: Node, dual_issue: bool) -> Iterator[Self]:
        choices = itertools.product(cls._sources(node), _TILES, _UNROLLS, _SPANS, (False, True))
        kernels = (cls(dual_issue, s, *tile, n, span, single)._canonical(node) for s, tile, n, span, single in choices)
        return iter(dict.fromkeys([*cls._favourites(node, dual_issue), *kernels]))

    @classmethod
    def _favourites(cls, node: Node, dual_issue: bool) -> Iterator[Self]:
        if not (sources := cls._sources(node)):
            return
        _, height, width, channels = node.output.shape
        pixels = min(height * width, 2)
        tile = pixels, 2 if channels <= 2 else 8 if pixels == 1 and channels % 8 == 0 else 4
        fast = cls(dual_issue, sources[0], *tile, _FAST_UNROLL, 2, single=True)
        spans = [replace(fast, span=span)._canonical(node) for span in _SPANS]
        kernels = [[fast, *(k for k in spans if k._patches(node).scratch <= most)][-1] for most in _USUAL_SCRATCH]
        compact = replace(fast, channels=min(4 // pixels, fast.channels), unroll=4, single=False)
        kernels += [fast, replace(kernels[0], unroll=4, single=False), compact]
        if "wide" in sources:
            kernels.append(replace(fast, source="wide"))
        if "direct" in sources:
            kernels.append(replace(fast, source="direct", unroll=_FAST_UNROLL // fast.pixels))
            kernels += [replace(compact, source="direct")] * (fast.pixels == 1)
        if "patches" in sources and width % 2:
            kernels.append(replace(fast, source="patches"))
        yield from (kernel._canonical(node) for kernel in kernels)

    def _canonical(self, node: Node) -> Self:
        """The one configuration that stands for all that give the same code."""
        width = node.output.shape[2]
        span = min(self.span, width + width % 2) if self.source == "strip" else 2 if self.source == "patches" else 0
        return replace(self, span=span, single=self.single and self.pixels == 2 and width % 2 == 1)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.source}_{self.pixels}x{self.channels}"

    def reads(self) -> Layout:
        return Layout(wide=self.source == "wide")

    def writes(self, layout: Layout) -> bool:
        return True

    def _carries(self, node: Node) -> bool:
        """Whether a row's odd pixel waits for the first of the next row."""
        apart = self.source == "patches" or (self.source == "strip" and window_of(node).size[1] == 1)
        return apart and self.pixels == 2 and node.output.shape[2] % 2 == 1 and node.output.shape[1] > 1

    def _patches(self, node: Node) -> _Patches:
        window, depth = window_of(node), node.inputs[0].shape[3]
        if self.source in ("wide", "direct"):
            return _Patches(depth, self.reads().strides(1, depth, 1)[0] * window.stride[1], 0)
        column = window.size[0] * depth
        columns_apart = window.stride[1] if self.source == "strip" and window.size[1] > 1 else window.size[1]
        column += column * columns_apart % 2  # so that every patch starts on a word
        patches = min(self.span, node.output.shape[2]) if self.pixels == 1 else self.span
        size = 2 * column * ((patches - 1) * columns_apart + window.size[1])
        return _Patches(column, 2 * column * columns_apart, size + size % 4)

    def _plan(self, node: Node, target: Target) -> _Plan:
        numbers, window, data = arithmetic(node), window_of(node), node.inputs[0]
        assert numbers
        _, height, width, channels = node.output.shape
        column, patch_stride, scratch = self._patches(node)
        depth, carries = column * window.size[1], self._carries(node)
        is_odd = self.pixels == 2 and width % 2 == 1
        matmul = Matmul(
            self.pixels,
            self.channels,
            channels,
            depth + depth % 2,
            self.unroll,
            stacked=numbers.can_stack,
            weight_zero=numbers.weight_zero,
            narrow=self.source == "direct",
            patch_stride=patch_stride,
            strides=node.output.strides[:2],
            scattered=carries,
            epilogue=numbers.epilogue,
            dual_issue=self.dual_issue,
        )
        span = self.span or width + width % 2
        chunks = -(-width // span)
        lone = (height % 2 if carries else height) * is_odd
        groups = (height * width - lone) // self.pixels
        calls = {"multiply": min(height * (chunks + carries / 2), groups), "single": lone}
        routines = {}
        if groups:
            once = matmul.routine("KERNEL_multiply", target)
            further = (groups / calls["multiply"] - 1) * (once.cycles - _FRAME_CYCLES)
            routines["multiply"] = once._replace(cycles=once.cycles + further)
        if is_odd:
            single = replace(matmul, pixels=1, scattered=False, unroll=self.unroll if self.single else 2)
            routines["single"] = single.routine("KERNEL_single", target)
        widening = None
        if scratch:
            gap = window.stride[1] if window.size[1] == 1 else window.dilation[1]
            padding = data.zero_point if window.before[0] or window.after[0] else None
            unroll = 12 if self.unroll >= _FAST_UNROLL else self.unroll
            widening = Widening(
                window.size[0], window.dilation[0], data.shape[3], gap, column, padding, unroll, self.dual_issue
            )
            calls["widen"] = height * (width if self.source == "patches" else min(chunks + carries / 2, width))
            columns = (height * width / calls["widen"] - 1) * patch_stride / (2 * column) + window.size[1]
            routines["widen"] = widening.routine(target, round(columns))
        return _Plan(numbers, matmul, widening, routines, calls, span, scratch)

    def cost(self, node: Node, target: Target) -> Cost:
        plan, window, (batch, height, _, _) = self._plan(for_estimate(node), target), window_of(node), node.output.shape
        cycles = sum(plan.calls[name] * (routine.cycles + _CALL_CYCLES) for name, routine in plan.routines.items())
        cycles += height * _FILL_CYCLES * (window.before[1] + window.after[1]) * self._patches(node).column
        flash = plan.matmul.stream_size + sum(routine.size + 50 for routine in plan.routines.values())
        stack = DRIVER_STACK + max(routine.stack for routine in plan.routines.values())
        band = 2 if self._carries(node) else 1
        return Cost(batch * cycles, flash, plan.scratch, stack, call_cycles=30, band=band)

    def generate(self, node: Node, target: Target) -> Code:
        plan, data = self._plan(node, target), node.inputs[0]
        filters, column = plan.numbers.filters, self._patches(node).column
        if plan.widening or self.source == "direct":
            filters = filters[..., plan.widening.order if plan.widening else word_order(column)]
        columns = filters.transpose(0, 2, 1, 3).reshape(len(filters), filters.shape[2], -1)
        rows = np.pad(columns, [(0, 0), (0, 0), (0, column - columns.shape[2])]).reshape(len(filters), -1)
        rows = np.pad(rows, [(0, 0), (0, plan.matmul.depth - rows.shape[1])])
        weights = plan.matmul.pack(plan.numbers, rows, 0 if self.source == "wide" else data.zero_point)
        values = {"kernel": self, "plan": plan, "window": window_of(node), "data": data, "result": node.output}
        return Code(driver("conv", list(plan.routines.values()), **values), (weights,))
