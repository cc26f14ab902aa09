"""The best scores, and the best boxes. Results have a fixed size, with zeros after as many as were found."""

from collections.abc import Sequence

import numpy as np

from tvmicro.frontends.assembler import Assembler
from tvmicro.frontends.tflite.attributes import setting
from tvmicro.frontends.tflite.call import OperatorCall, converts
from tvmicro.graph import Tensor, ops
from tvmicro.graph.shapes import require


def _real(graph: Assembler, tensor: Tensor) -> Tensor:
    return graph.emit(ops.Convert(), [tensor], dtype=np.float32) if tensor.quantization else tensor


def _just_below(threshold: float) -> float:
    """To be above this is to reach the threshold, also on a core that takes tiny floats for zero."""
    single = np.float32(threshold)
    return float(min(np.nextafter(single, -np.inf), single - np.finfo(np.float32).tiny))


@converts("TOPK_V2", "topk", "a constant k")
def _top(call: OperatorCall) -> Sequence[Tensor]:
    values, indices = call.graph.emit_all(ops.TopK(call.integers(1, 1)[0]), call.input(0))
    wanted = call.outputs[-1].dtype if call.outputs else indices.dtype
    return values, indices if wanted == indices.dtype else call.graph.emit(ops.Cast(), [indices], dtype=wanted)


@converts("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", remark="float32; constant limits; V5 may be soft")
def _suppress(call: OperatorCall) -> Sequence[Tensor]:
    graph, (count,), has_scores = call.graph, call.integers(2, 1), call.operator.name.endswith("V5")
    limits = [_real(graph, call.constant(position)) for position in range(3, 6 if has_scores else 5)]
    require(all(limit.size == 1 for limit in limits), "a threshold is not a single number")
    overlap, least, *sigma = (float(limit.value.item()) for limit in limits)
    op = ops.SuppressQueued(count, overlap, least, 0.5 / sigma[0] if any(sigma) else 0)
    picked, best, found = graph.emit_all(op, call.input(0), call.input(1))
    return (picked, best, found) if has_scores else (picked, found)


@converts("TFLite_Detection_PostProcess", remark="float32, int8 and uint8; fast or regular suppression")
def _detect(call: OperatorCall) -> list[Tensor]:
    graph, encodings, scores, anchors = call.graph, call.input(0), call.input(1), call.input(2)
    count, classes = setting(call, "max_detections", int), setting(call, "num_classes", int)
    fits = len(encodings.shape) == len(scores.shape) == 3 and encodings.shape[:2] == scores.shape[:2]
    fits = fits and anchors.shape == (scores.shape[1], 4) and encodings.shape[2] >= 4 and scores.shape[0] == 1
    require(
        fits, f"its boxes, scores and anchors have the shapes {encodings.shape}, {scores.shape} and {anchors.shape}"
    )
    require(0 < classes <= scores.shape[2] <= classes + 1, f"it has {scores.shape[2]} scores for {classes} classes")
    scores = graph.slice(
        graph.reshape(scores, scores.shape[1:]), {1: range(scores.shape[2] - classes, scores.shape[2])}
    )
    boxes = _decoded(call, graph.reshape(encodings, encodings.shape[1:]), _real(graph, anchors))
    each = setting(call, "max_classes_per_detection", int)
    require(count and each, "it asks for no detections")
    graph.charge(8 * count * each)

    def suppress(rows: Tensor, per_row: int) -> tuple[Tensor, ...]:
        least = _just_below(setting(call, "nms_score_threshold", float))
        op = ops.Suppress(count, per_row, setting(call, "nms_iou_threshold", float), least)
        return graph.emit_all(op, graph.reshape(boxes, (1, -1, 4)), graph.reshape(_real(graph, rows), (1, *rows.shape)))

    if setting(call, "use_regular_nms", bool, False):
        per_class = setting(call, "detections_per_class", int, 100)
        picked, labels, best, found = suppress(graph.transpose(scores, (1, 0)), per_class)
        shown, width = 1, 1
    else:
        picked, _, _, found = suppress(graph.reshape(graph.emit(ops.Reduce("max", (1,)), [scores]), (1, -1)), count)
        shown, width = min(each, classes), each
        best, labels = graph.emit_all(ops.TopK(shown), graph.emit(ops.Gather(0), [scores, picked]))
    places = graph.constant(np.arange(count, dtype=np.int32).reshape(-1, 1, 1))
    is_found = graph.emit(ops.Compare("less"), [places, found])

    def listed(values: Tensor, depth: int) -> Tensor:
        """As (1, count × each, depth)."""
        spread = graph.broadcast(graph.reshape(values, (count, -1, depth)), (count, shown, depth))
        rows = graph.emit(ops.Select(), [is_found, spread, graph.constant(0, np.float32)])
        if each > shown:
            rows = graph.emit(ops.Pad((0, 0, 0), (count * (each // width - 1), width - shown, 0)), [rows])
        return graph.reshape(rows, (1, -1, 4) if depth == 4 else (1, -1))

    labels, total = (graph.emit(ops.Cast(), [tensor], dtype=np.float32) for tensor in (labels, found))
    corners = listed(graph.emit(ops.Gather(0), [boxes, picked]), 4)
    return [corners, listed(labels, 1), listed(_real(graph, best), 1), graph.reshape(total, [1])]


def _decoded(call: OperatorCall, encodings: Tensor, anchors: Tensor) -> Tensor:
    """Corners, from each box's offset and the logarithm of its size, both in units of its anchor's size."""
    graph = call.graph

    def times(left: Tensor, right: Tensor) -> Tensor:
        return graph.emit(ops.Binary("mul"), [left, right])

    def encoded(columns: range, names: str) -> Tensor:
        scales = np.array([setting(call, f"{name}_scale", float) for name in names], np.float32)
        return times(_real(graph, graph.slice(encodings, {1: columns})), graph.constant(1 / scales))

    centres, sizes = (graph.slice(anchors, {1: columns}) for columns in (range(2), range(2, 4)))
    middle = graph.emit(ops.Binary("add"), [times(encoded(range(2), "yx"), sizes), centres])
    extent = times(graph.emit(ops.Unary("exp"), [encoded(range(2, 4), "hw")]), sizes)
    half = times(extent, graph.constant(0.5, np.float32))
    return graph.concat([graph.emit(op, [middle, half]) for op in (ops.Binary("sub"), ops.Binary("add"))], 1)
