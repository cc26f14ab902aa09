"""A function of one byte. With each step's scale taken out, it is the same staircase in all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.kernels.base import Built
from tvmicro.kernels.generic.now import apply_elementwise
from tvmicro.kernels.varying import helium
from tvmicro.kernels.varying.common import Frame, VaryingKernel, steps_of
from tvmicro.machine.expr import Expr, Term
from tvmicro.targets import Feature, Target

_BYTES = np.arange(-128, 128)
_FEW_CELLS, _MOST_CELLS = 512, 2048


class _Staircase(NamedTuple):
    """A value's place is value × slope + offset. Added to the entry of its cell, it gives the result's bits."""

    lines: Array  # each step's slope and offset
    end: int | None  # the last place, where some lie outside
    shift: int  # from a place to its cell, and from that sum to the result
    cells: Array


def _fitted(slopes: Array, places: Array, results: Array, start: int, end: int) -> _Staircase | None:
    """The one with the fewest cells that gives every result of every step. A cell holds at most one stair."""
    inside, lines = np.clip(places - start, 0, end), np.column_stack([slopes, places[:, 128] - start]).astype(np.int32)
    for shift in range(min(end.bit_length(), 20), (end // _MOST_CELLS).bit_length() - 1, -1):
        cells = np.full((end >> shift) + 1, -(2**31))
        np.maximum.at(cells, inside >> shift, (results << shift) - inside)
        if np.array_equal((cells[inside >> shift] + inside) >> shift, results):
            return _Staircase(lines, None if end == np.ptp(places) else end, shift, cells.astype(np.int32))
    return None


def _staircase(steps: Sequence[Node], results: Array) -> _Staircase | None:
    """Over all places or, if that takes many more cells, only between the flat ends."""
    scales = np.array([step.activations[0].scale for step in steps])
    slopes = np.rint(scales / scales.max() * 2**21).astype(np.int64)
    places = (_BYTES - np.array([[step.activations[0].zero_point] for step in steps])) * slopes[:, None]
    whole = _fitted(slopes, places, results, int(places.min()), int(np.ptp(places)))
    start, stop = int(places[results == results.min()].max()), int(places[results == results.max()].min())
    between = _fitted(slopes, places, results, start, stop - start) if start < stop else None
    return whole if whole and len(whole.cells) <= _FEW_CELLS + (len(between.cells) if between else 0) else between


@lru_cache(256)
def _form(steps: tuple[Node, ...]) -> _Staircase | Array:
    """Or else each step's own table."""
    results = np.array([apply_elementwise(step, [_BYTES.astype(np.int8)]) for step in steps])
    stairs = _staircase(steps, results.astype(np.int64))
    return stairs if stairs and stairs.cells.nbytes < results.nbytes else results


@dataclass(frozen=True)
class VaryingFunction(VaryingKernel):
    family = "function_varying"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        for step in steps_of(node)[:1]:
            if step.op.is_elementwise and len(step.inputs) == 1:
                yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        steps = steps_of(node)
        form = _form(steps)
        return _climb(steps, form, target) if isinstance(form, _Staircase) else _look_up(steps, form, target)


@dataclass(frozen=True)
class HeliumVaryingFunction(VaryingFunction):
    family = "function_varying_helium"
    needs = Feature.HELIUM

    def build(self, node: Node, target: Target) -> Built:
        form, size = _form(steps := steps_of(node)), node.output.size
        if isinstance(form, _Staircase):
            frame = Frame(steps, target, {"lines": form.lines, "cells": form.cells})
            routine = helium.staircase_routine(target, size, form.shift, form.end)
            numbers = [frame.tables["cells"], frame.start("lines")]
        else:
            frame = Frame(steps, target, {"tables": np.roll(form, 128, axis=1)})
            routine, numbers = helium.table_routine(target, size), [frame.start("tables")]
        frame.code.call(routine, frame.tables["first"], frame.tables["output"], *numbers)
        return frame.finish()


def _look_up(steps: Sequence[Node], tables: Array, target: Target) -> Built:
    frame = Frame(steps, target, {"tables": tables})
    code, output = frame.code, frame.tables["output"]
    table = code.let("table", frame.tables["tables"] + frame.step * 256 + 128)
    frame.elements([frame.tables["first"]], lambda index, value: code.set(output[index], table[value]))
    return frame.finish()


def _climb(steps: Sequence[Node], stairs: _Staircase, target: Target) -> Built:
    frame = Frame(steps, target, {"lines": stairs.lines, "cells": stairs.cells})
    code, (slope, offset) = frame.code, frame.row("lines", "slope offset")

    def element(index: Term, place: Expr) -> None:
        code.set(place, place * slope + offset)
        if stairs.end is not None:
            code.clamp(place, 0, stairs.end)
        total = frame.tables["cells"][place >> stairs.shift] + place
        code.set(frame.tables["output"][index], (total >> stairs.shift).cast("int8_t"))

    frame.elements([frame.tables["first"]], element)
    return frame.finish()
