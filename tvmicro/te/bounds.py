"""The proof that a stage reads nothing outside its tensors.

Intervals settle most indices. One that they leave open, and that depends on no data, is tried at every point.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tvmicro.te.arithmetic import BOOL, FLOAT32, Interval, within
from tvmicro.te.errors import BoundsError
from tvmicro.te.expr import Expr, exact_interval, walk
from tvmicro.te.interpreter import Interpreter, grid
from tvmicro.te.tensor import Stage

_MOST_POINTS = 1 << 24


def check_bounds(name: str, stage: Stage) -> None:
    doubtful: set[Expr] = set()
    for node in walk([stage.body]):
        if any(arg in doubtful for arg in node.args) or (node.op == "load" and any(_open_indices(node))):
            doubtful.add(node)

    def children(node: Expr) -> Sequence[Expr]:
        return [arg for arg in node.args[: {"select": 1, "reduce": 0}.get(node.op)] if arg in doubtful]

    pending: list[tuple[Expr, tuple[Expr, ...]]] = [(stage.body, ())]
    seen = set()
    while pending:
        root, guards = pending.pop()
        if root not in doubtful or (key := (id(root), *map(id, guards))) in seen:
            continue
        seen.add(key)
        for node in walk([root], children):
            if node.op == "select":
                pending.append((node.args[1], (*guards, *_facts(node.args[0], True))))
                pending.append((node.args[2], (*guards, *_facts(node.args[0], False))))
            elif node.op == "reduce":
                pending += [(node.args[0], (*guards, *_facts(node.args[1], True))), (node.args[1], guards)]
            elif node.op == "load":
                for index, length in _open_indices(node):
                    if problem := _problem(index, length, guards):
                        raise BoundsError(
                            f"{name} reads {node} outside the shape {node.detail.shape}: {problem}. "
                            "Guard the read with te.select, or limit the index with te.clip."
                        )


def _open_indices(load: Expr) -> Iterator[tuple[Expr, int]]:
    for index, length in zip(load.args, load.detail.shape, strict=True):
        if not within(index.range, (0, length - 1)):
            yield index, length


def _facts(condition: Expr, holds: bool) -> list[Expr]:
    if condition.op == "not":
        return _facts(condition.args[0], not holds)
    if condition.op == ("&" if holds else "|") and condition.dtype == BOOL:
        return [fact for arg in condition.args for fact in _facts(arg, holds)]
    if not holds and condition.op in ("<", "<=") and condition.args[0].dtype != FLOAT32:
        a, b = condition.args
        return [b <= a if condition.op == "<" else b < a]
    return [condition if holds else ~condition]


def _narrowed(index: Expr, guards: Sequence[Expr]) -> Interval:
    limits: dict[Expr, Interval] = {}

    def limit(node: Expr, low: int, high: int) -> None:
        old = limits.get(node, node.range)
        limits[node] = max(old[0], low), min(old[1], high)
        if node.op == "cast" and not node.wraps:
            limit(node.args[0], low, high)

    for guard in guards:
        if guard.op in ("<", "<=") and guard.args[0].dtype != FLOAT32:
            (a, b), gap = guard.args, guard.op == "<"
            limit(a, a.range[0], b.range[1] - gap)
            limit(b, a.range[0] + gap, b.range[1])
    ranges: dict[Expr, Interval] = {}
    for node in walk([index]):
        ranges[node] = limits.get(node, node.range)
        if node.args and node.dtype != FLOAT32 and node.op != "load":
            exact = exact_interval(node.op, node.dtype, node.args, node.detail, [ranges[arg] for arg in node.args])
            if exact and within(exact, node.range):
                limit(node, *exact)
                ranges[node] = limits[node]
    return ranges[index]


def _problem(index: Expr, length: int, guards: Sequence[Expr]) -> str | None:
    low, high = _narrowed(index, guards)
    if low > high or within((low, high), (0, length - 1)):
        return None
    usable = [guard for guard in guards if not guard.reads and (guard.axes & index.axes or not index.axes)]
    axes = sorted(index.axes.union(*(guard.axes for guard in usable)), key=lambda axis: axis.name)
    if index.reads or math.prod(axis.extent for axis in axes) > _MOST_POINTS:
        return f"{index} may be anything from {low} to {high}"
    interpreter, known = Interpreter(), grid(axes)
    values = np.broadcast_to(interpreter.value(index, known), [axis.extent for axis in axes])
    outside = (values < 0) | (values >= length)
    for guard in usable:
        outside = outside & interpreter.value(guard, known)
    if not outside.any():
        return None
    point = np.unravel_index(outside.argmax(), outside.shape)
    at = ", ".join(f"{axis} = {axis.start + offset}" for axis, offset in zip(axes, point, strict=True))
    return f"the index is {values[point]}" + (f" at {at}" if at else "")
