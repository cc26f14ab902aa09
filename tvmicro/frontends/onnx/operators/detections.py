"""The best scores, and the best boxes."""

import math
from collections.abc import Sequence

import numpy as np

from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import converts, integers, settings
from tvmicro.graph import Tensor, ops

_INT64 = np.dtype(np.int64)


@converts("TopK", remark="a constant k")
def top(
    g: OnnxAssembler,
    x: Tensor,
    count: Tensor | None = None,
    *,
    axis: int = -1,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,
) -> Sequence[Tensor]:
    """Unsorted results may stand in any order, so they are sorted too."""
    op = ops.TopK((integers(count, "k") or [k])[0], bool(largest))
    values, indices = g.emit_all(op, g.move_axis(x, axis, -1))
    return [g.move_axis(result, -1, axis) for result in (values, g.cast(indices, _INT64))]


@converts(
    "NonMaxSuppression",
    remark="constant limits; rows of -1 fill it to its largest size, and the model gains an output with the count",
)
def suppress(
    g: OnnxAssembler,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if center_point_box:
        centres, halves = g.slice(boxes, {2: range(2)}), g.mul(g.slice(boxes, {2: range(2, 4)}), 0.5)
        boxes = g.concat([g.sub(centres, halves), g.add(centres, halves)], 2)
    batch, classes, count = scores.shape
    per_class = min(max([0, *integers(most, "limit")]), count)
    g.reserve(total := batch * classes * per_class)
    limits = [
        settings(given, "thresholds")[0] if given else usual for given, usual in ((overlap, 0.0), (least, -math.inf))
    ]
    picked, rows, _, found = g.emit_all(
        ops.Suppress(total, per_class, limits[0], limits[1], by_row=True), boxes, scores
    )
    g.counts.append(g.emit(ops.Reshape(), [found], (1,), name=f"{g.layer.name}/count"))
    columns = [g.div(rows, classes), g.apply(ops.Binary("floor_mod"), rows, g.scalar(classes, rows)), picked]
    triples = g.concat([g.reshape(column, (total, 1)) for column in columns], 1)
    is_found = g.apply(ops.Compare("less"), g.constant(np.arange(total, dtype=np.int32)[:, None]), found)
    return g.cast(g.apply(ops.Select(), is_found, triples, g.scalar(-1, triples)), _INT64)
