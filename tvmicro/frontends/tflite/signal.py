"""TFLM's Signal library: custom operators that turn int16 audio into features, and back."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tvmicro.frontends.tflite.attributes import setting
from tvmicro.frontends.tflite.call import OperatorCall, converts
from tvmicro.graph import Array, Tensor, limits, ops
from tvmicro.graph.shapes import require

_STATE = "kept from run to run"


def _stored(call: OperatorCall, position: int = 0, least_rank: int = 0) -> Tensor:
    tensor = call.graph.relabel(call.input(position), None)
    require(len(tensor.shape) >= least_rank and tensor.size, f"{tensor.name!r} has the shape {tensor.shape}")
    return tensor


def _constant(call: OperatorCall, values: Array | int, dtype: DTypeLike = np.int32) -> Tensor:
    return call.graph.constant(values, dtype)


def _state(call: OperatorCall, role: str, shape: Sequence[int], dtype: DTypeLike) -> Tensor:
    """It starts as zeros."""
    limits.check_tensor(name := f"{call.graph.layer.name}/{role}", shape, dtype)
    return call.scope.variables.read((id(call.operator), name), Tensor(name, tuple(shape), np.dtype(dtype)))


def _keep(call: OperatorCall, state: Tensor, following: Tensor) -> None:
    call.scope.variables.latest[id(call.operator), state.name] = following


def _apply(call: OperatorCall, op: ops.Op, *inputs: Tensor) -> tuple[Tensor, ...]:
    """All the outputs, of which the next states are kept."""
    outputs = call.graph.emit_all(op, *inputs)
    for state, following in zip(op.states(inputs), outputs[len(outputs) - op.state_count :], strict=True):
        _keep(call, state, following)
    return outputs


def _after_history(call: OperatorCall, samples: Tensor, length: int) -> Tensor:
    """The samples, after the last `length` of earlier runs."""
    if not length:
        return samples
    last, history = len(samples.shape) - 1, _state(call, "history", (*samples.shape[:-1], length), samples.dtype)
    joined = call.graph.concat([history, samples], last)
    _keep(call, history, call.graph.slice(joined, {last: range(samples.shape[-1], joined.shape[-1])}))
    return joined


@converts("SignalDelay", remark=_STATE)
def _delay(call: OperatorCall) -> Tensor:
    samples = _stored(call, least_rank=1)
    joined = _after_history(call, samples, setting(call, "delay_length", int))
    return call.graph.slice(joined, {len(samples.shape) - 1: range(samples.shape[-1])})


@converts("SignalFramer", remark=f"{_STATE}; a frame that is not yet whole is zeros")
def _framer(call: OperatorCall) -> list[Tensor]:
    graph, samples = call.graph, _stored(call, least_rank=1)
    size, step = setting(call, "frame_size", int), setting(call, "frame_step", int)
    require(0 < step <= size and samples.shape[-1] % step == 0, f"it cuts {samples.shape} into {size} every {step}")
    count, wait = samples.shape[-1] // step, 0 if setting(call, "prefill", bool) else math.ceil(size / step) - 1
    graph.charge(16 * count * size)
    joined = _after_history(call, samples, wait * step or size - step)
    if count == 1:
        frames = graph.slice(joined, {len(samples.shape) - 1: range(size)})
        frames = graph.reshape(frames, (*samples.shape[:-1], 1, size))
    else:
        places = _constant(call, step * np.arange(count)[:, None] + np.arange(size))
        frames = graph.emit(ops.Gather(len(samples.shape) - 1), [joined, places])
    if not wait:
        return [frames, _constant(call, True, bool)]
    seen = _state(call, "steps", (), np.int32)
    _keep(call, seen, graph.emit(ops.Binary("add", ops.Clamp(0, wait)), [seen, _constant(call, count)]))
    is_whole = graph.emit(ops.Compare("less_equal"), [_constant(call, wait - np.arange(count)[:, None]), seen])
    shown = graph.emit(ops.Select(), [is_whole, frames, _constant(call, 0, samples.dtype)])
    return [shown, graph.reshape(graph.slice(is_whole, {0: range(1)}), ())]


@converts("SignalStacker", remark=f"{_STATE}; between new stacks it gives the last")
def _stacker(call: OperatorCall) -> list[Tensor]:
    frame = call.graph.reshape(_stored(call), [setting(call, "num_channels", int)])
    op = ops.Stack(*(setting(call, f"stacker_{name}", int) for name in ("left_context", "right_context", "step")))
    states = [_state(call, role, (op.width, frame.size), frame.dtype) for role in ("latest", "last")]
    stack, is_new, *_ = _apply(call, op, frame, *states, _state(call, "count", (), np.int32))
    return [call.graph.reshape(stack, [-1]), is_new]


@converts("SignalOverlapAdd", remark=_STATE)
def _overlap_add(call: OperatorCall) -> Tensor:
    frames = _stored(call, least_rank=2)
    rows = call.graph.reshape(frames, (-1, *frames.shape[-2:]))
    pending = _state(call, "pending", rows.shape[::2], rows.dtype)
    samples, _ = _apply(call, ops.OverlapAdd(setting(call, "frame_step", int)), rows, pending)
    return call.graph.reshape(samples, (*frames.shape[:-2], -1))


@converts("SignalWindow")
def _window(call: OperatorCall) -> Tensor:
    samples, window = _stored(call), _stored(call, 1)
    rows = samples if samples.shape[-1:] == window.shape else call.graph.reshape(samples, (-1, window.size))
    return call.graph.reshape(call.graph.emit(ops.Taper(setting(call, "shift", int)), [rows, window]), samples.shape)


@converts("SignalFftAutoScale")
def _auto_scale(call: OperatorCall) -> Sequence[Tensor]:
    return _apply(call, ops.AutoScale(), _stored(call))


_LENGTHS = "float32, int16 and int32; an even length made of the factors 2, 3 and 5"


@converts("SignalRfft", remark=_LENGTHS)
def _rfft(call: OperatorCall) -> Tensor:
    samples, length = _stored(call, least_rank=1), setting(call, "fft_length", int)
    return call.graph.emit(ops.Rfft(length, samples.shape[-1]), [samples], (*samples.shape[:-1], length + 2))


@converts("SignalIrfft", remark=_LENGTHS)
def _irfft(call: OperatorCall) -> Tensor:
    bins = _stored(call, least_rank=1)
    pairs = call.graph.reshape(bins, (*bins.shape[:-1], -1, 2))
    return call.graph.emit(ops.Irfft(setting(call, "fft_length", int)), [pairs])


@converts("SignalEnergy", remark="zero outside its range")
def _energy(call: OperatorCall) -> Tensor:
    op, bins = ops.Energy(setting(call, "start_index", int), setting(call, "end_index", int)), _stored(call)
    count = call.output.size if call.scope.knows_shape(call.operator.outputs[0]) else bins.size // 2
    kept = call.graph.slice(call.graph.reshape(bins, [-1]), {0: range(2 * min(count, bins.size // 2))})
    energies = call.graph.emit(op, [call.graph.reshape(kept, (-1, 2))])
    return energies if energies.size == count else call.graph.emit(ops.Pad((0,), (count - energies.size,)), [energies])


@converts("SignalFilterBank", remark="constant weights")
def _filter_bank(call: OperatorCall) -> Tensor:
    """The file has a stretch of bins between each two peaks. It rises for one channel, and falls for the next."""
    bins, count = _stored(call), setting(call, "num_channels", int)
    weights, complements = (call.constant(position).value.ravel() for position in (1, 2))
    stretches = list(zip(*(call.integers(position) for position in (3, 4, 5)), strict=False))[: count + 1]
    require(len(stretches) == count + 1 > 1, f"it has {len(stretches)} stretches for {count} channels")
    require(weights.dtype == complements.dtype == np.int16, "its weights are not int16")
    call.graph.charge(4 * (count + 2) * bins.size)
    matrix = np.zeros((count + 2, bins.size), np.int32)
    for row, (start, offset, width) in enumerate(stretches):
        is_inside = min(start, offset, width) >= 0 and offset + width <= min(weights.size, complements.size)
        require(is_inside and start + width <= bins.size, f"stretch {row} lies outside its bins or weights")
        matrix[row, start : start + width] += weights[offset : offset + width]
        matrix[row + 1, start : start + width] += complements[offset : offset + width]
    return call.graph.emit(ops.FilterBank(), [bins, _constant(call, matrix[1:-1])])


@converts("SignalFilterBankSquareRoot")
def _square_root(call: OperatorCall) -> Tensor:
    return call.graph.emit(ops.WholeRoot(), [_stored(call), call.graph.reshape(_stored(call, 1), ())])


@converts("SignalFilterBankSpectralSubtraction", remark=_STATE)
def _subtract_noise(call: OperatorCall) -> Sequence[Tensor]:
    even, odd = (
        (setting(call, f"{p}smoothing", int), setting(call, f"{p}one_minus_smoothing", int)) for p in ("", "alternate_")
    )
    floor, bits, mean_bits = (
        setting(call, name, int) for name in ("min_signal_remaining", "spectral_subtraction_bits", "smoothing_bits")
    )
    channels = call.graph.reshape(_stored(call), [setting(call, "num_channels", int)])
    op = ops.SubtractNoise((even, odd), floor, bits, mean_bits, setting(call, "clamping", bool))
    return _apply(call, op, channels, _state(call, "noise", channels.shape, channels.dtype))


@converts("SignalPCAN")
def _pcan(call: OperatorCall) -> Tensor:
    return call.graph.emit(
        ops.Pcan(setting(call, "snr_shift", int)), [_stored(call, position) for position in range(3)]
    )


@converts("SignalFilterBankLog")
def _log(call: OperatorCall) -> Tensor:
    op = ops.ScaledLog(setting(call, "output_scale", int), setting(call, "input_correction_bits", int))
    return call.graph.emit(op, [_stored(call)])
