"""Shapes, and operators that rearrange, join, repeat or pad whole tensors."""

import numpy as np

from tvmicro.frontends import composites
from tvmicro.frontends.tflite import tensors
from tvmicro.frontends.tflite.call import OperatorCall, converts
from tvmicro.frontends.tflite.positions import replaced_rows
from tvmicro.graph import Tensor, constant, ops
from tvmicro.graph.shapes import axis_of, broadcast, require

_FOLDED = "computed when the model is loaded"


def _known(call: OperatorCall, values: object) -> Tensor:
    require(call.output.dtype in (np.int32, np.int64), f"its output is {call.output.dtype}, not int32 or int64")
    return constant(call.output.name, np.array(values).astype(call.output.dtype))


@converts("SHAPE", remark=_FOLDED)
def _shape(call: OperatorCall) -> Tensor:
    return _known(call, call.input(0).shape)


@converts("RANK", remark=_FOLDED)
def _rank(call: OperatorCall) -> Tensor:
    return _known(call, len(call.input(0).shape))


@converts("BROADCAST_ARGS", remark=_FOLDED)
def _broadcast_args(call: OperatorCall) -> Tensor:
    shape = broadcast(tuple(call.integers(0)), tuple(call.integers(1)))
    require(shape is not None, "its shapes do not broadcast")
    return _known(call, shape)


@converts("RANGE", remark=_FOLDED)
def _range(call: OperatorCall) -> Tensor:
    bounds = [call.constant(position) for position in range(3)]
    require(all(bound.size == 1 and np.isfinite(bound.value).all() for bound in bounds), "its bounds are not numbers")
    start, stop, step = (bound.value.item() for bound in bounds)
    require(step, "its step is zero")
    # LiteRT counts floats in float32.
    steps = np.ceil(np.float32(stop - start) / step) if isinstance(step, float) else -((start - stop) // step)
    count = int(min(steps, 2**62)) if steps > 0 else 0
    call.graph.charge(24 * count)
    return constant(call.output.name, (start + np.arange(count) * step).astype(call.output.dtype))


@converts("ZEROS_LIKE", remark=_FOLDED)
def _zeros_like(call: OperatorCall) -> Tensor:
    zero = constant(call.output.name, np.zeros((), call.output.dtype))
    return call.graph.broadcast(zero, call.input(0).shape)


@converts("FILL", "broadcast")
def _fill(call: OperatorCall) -> Tensor:
    return call.graph.broadcast(call.graph.reshape(call.input(1), ()), call.integers(0))


@converts("BROADCAST_TO", "broadcast")
def _broadcast_to(call: OperatorCall) -> Tensor:
    return call.graph.broadcast(call.input(0), call.integers(1))


@converts("TILE", "broadcast")
def _tile(call: OperatorCall) -> Tensor:
    data = call.input(0)
    return composites.tile(call.graph, data, call.integers(1, len(data.shape)))


@converts("RESHAPE", "reshape")
def _reshape(call: OperatorCall) -> Tensor:
    data, declared = call.input(0), call.output
    shape = declared.shape  # all that TFLM reads
    if not call.scope.knows_shape(call.operator.outputs[0]):
        if call.has(1) and len(call.input(1).shape) == 1:
            shape = tuple(call.integers(1))
        elif call.options["NewShape"] and call.options["NewShape"] != (0,):
            shape = call.options["NewShape"]
    return call.graph.reshape(data, shape)


@converts("EXPAND_DIMS", "reshape")
def _expand_dims(call: OperatorCall) -> Tensor:
    data = call.input(0)
    return _expanded(call, data, axis_of(call.integers(1, 1)[0], len(data.shape) + 1))


def _expanded(call: OperatorCall, tensor: Tensor, axis: int) -> Tensor:
    return call.graph.reshape(tensor, (*tensor.shape[:axis], 1, *tensor.shape[axis:]))


@converts("SQUEEZE", "reshape")
def _squeeze(call: OperatorCall) -> Tensor:
    data = call.input(0)
    named = {axis_of(axis, len(data.shape)) for axis in call.options["SqueezeDims"] or ()}
    kept = [length for axis, length in enumerate(data.shape) if (axis not in named if named else length != 1)]
    return call.graph.reshape(data, kept)


@converts("TRANSPOSE", "transpose")
def _transpose(call: OperatorCall) -> Tensor:
    data = call.input(0)
    return call.graph.transpose(data, [axis_of(axis, len(data.shape)) for axis in call.integers(1, len(data.shape))])


@converts("CONCATENATION", "concat", "inputs with another scale are requantised")
def _concatenation(call: OperatorCall) -> Tensor:
    if replaced := replaced_rows(call, call.options["Axis"]):
        return replaced
    is_wide = call.output.dtype == np.int16  # TFLM copies these whatever their scales, and refuses such int8
    parts = [
        call.as_output(part) if is_wide else tensors.convert(call.graph, part, call.output) for part in call.inputs
    ]
    return call.activated(call.graph.concat(parts, axis_of(call.options["Axis"], len(parts[0].shape))))


@converts("PACK", "concat")
def _pack(call: OperatorCall) -> Tensor:
    axis = axis_of(call.options["Axis"], len(call.input(0).shape) + 1)
    return call.graph.concat([_expanded(call, call.as_output(part), axis) for part in call.inputs], axis)


@converts("PAD PADV2 MIRROR_PAD", "pad")
def _pad(call: OperatorCall) -> Tensor:
    data = call.as_output(call.input(0))
    widths = call.integers(1, 2 * len(data.shape))
    before, after = tuple(widths[::2]), tuple(widths[1::2])
    if not any(widths):
        return data
    if call.operator.name == "MIRROR_PAD":
        require(call.options["Mode"] in (0, 1), "its mode is neither REFLECT nor SYMMETRIC")
        return call.emit(ops.Pad(before, after, mode="symmetric" if call.options["Mode"] else "reflect"), [data])
    value = call.graph.reshape(call.constant(2), ()).value.item() if call.has(2) else data.zero_point
    return call.emit(ops.Pad(before, after, value), [data])
