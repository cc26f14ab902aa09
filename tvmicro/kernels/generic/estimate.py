"""Static estimates of tensor expressions, from the operations that their loops run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tvmicro import te
from tvmicro.targets import Feature, Target
from tvmicro.te.arithmetic import FLOAT32, INT64, MATH
from tvmicro.te.expr import walk
from tvmicro.te.loops import block_move
from tvmicro.te.schedule import Config, arrange
from tvmicro.te.tensor import Stage, ancestry

_LOOP_CYCLES = 4
_CALL_CYCLES = 30
_BYTES_PER_OPERATION = 4
_SOFT_FLOAT_CYCLES = 50
_INTEGER_CYCLES = {"load": 2, "min": 2, "max": 2, "select": 2, "//": 5, "%": 6, "cast": 0.3, "reduce": 0}
_FLOAT_CYCLES = {
    "load": 2,
    "min": 4,
    "max": 4,
    "select": 3,
    "/": 14,
    "sqrt": 18,
    "fabs": 1,
    "reinterpret": 1,
    "copysign": 3,
    "reduce": 0,
}


class Estimate(NamedTuple):
    cycles: float
    code: float


def estimate(outputs: Sequence[te.Tensor], config: Config, target: Target) -> Estimate:
    tensors = ancestry(outputs)
    repeats = {inner: t.scan.step.extent for t in tensors if t.scan for inner in ancestry(t.scan.following)}
    cycles, code = _CALL_CYCLES + 0.0, 16.0
    for tensor in tensors:
        if tensor.routine:
            cycles, code = cycles + tensor.routine.cycles * repeats.get(tensor, 1), code + tensor.routine.size
        for stage in tensor.stages:
            own = _stage(tensor, stage, config, target)
            cycles, code = cycles + own.cycles * repeats.get(tensor, 1), code + own.code
    return Estimate(cycles, code)


def _operation(node: te.Expr, target: Target) -> float:
    is_small_core = target.has(Feature.THUMB) and not target.has(Feature.THUMB2)
    if FLOAT32 not in (node.dtype, node.args[0].dtype if node.args else None):
        if node.dtype == INT64 and node.op != "cast":
            return 45 if is_small_core and node.op == "*" else 2
        return _INTEGER_CYCLES.get(node.op, 1)
    with_unit = _FLOAT_CYCLES.get(node.op, 120 if node.op in MATH else 1 if node.dtype == FLOAT32 else 6)
    if target.has(Feature.FPU) or not target.has(Feature.THUMB) or node.op in ("load", "select"):
        return with_unit
    return min(with_unit, 30) * _SOFT_FLOAT_CYCLES / (1 if with_unit == 1 else 3)


def _stage(tensor: te.Tensor, stage: Stage, config: Config, target: Target) -> Estimate:
    if not stage.schedule and (block := block_move(tensor, stage)):
        runs = math.prod(axis.extent for axis in stage.axes[: block[0]])
        return Estimate(runs * (_CALL_CYCLES + block[1]), 16 + 16 * block[0])
    nest = arrange(stage.axes, stage.body, stage.schedule, config)
    body = nest.rewrite(stage.body)
    nodes = walk([body], lambda node: [arg for arg in node.args if node.op != "load" or arg.reads])
    reducing = [axis for node in nodes[::-1] if node.op == "reduce" for axis in node.detail.axes]
    spatial = [loop for loop in nest.loops if loop not in nest.reducing]
    rolled = [loop for loop in dict.fromkeys([*spatial, *reducing]) if loop not in nest.unrolled]

    def spend(cycles: float, axes: frozenset[te.Axis], size: int = _BYTES_PER_OPERATION) -> Estimate:
        """Work on `axes` stands in the innermost of their loops, once for each unrolled step."""
        copies = math.prod(axis.extent for axis in axes & nest.unrolled)
        depth = max((n + 1 for n, loop in enumerate(rolled) if loop in axes), default=0)
        around = [loop for loop in rolled[:depth] if loop in axes or loop in {*spatial, *nest.reducing}]
        return Estimate(cycles * copies * math.prod(loop.extent for loop in around), size * copies)

    parts = [spend(2, frozenset(spatial)), *(spend(_LOOP_CYCLES, frozenset([loop]), 20) for loop in rolled)]
    for node in nodes:
        if node.op == "reduce":
            fold = (1 if node.detail.op in "+*" else 3) * _operation(node.args[0] + node.args[0], target)
            parts.append(spend(fold, node.axes | frozenset(node.detail.axes)))
        elif node.args:
            parts.append(spend(_operation(node, target), node.axes))
    return Estimate(*map(sum, zip(*parts, strict=True)))
