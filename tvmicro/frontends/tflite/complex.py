"""Fourier transforms and complex tensors. A complex64 tensor is float32 with a last axis of two, as in memory."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvmicro.frontends import spectra
from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.spectra import Complex
from tvmicro.frontends.tflite.call import Converter, OperatorCall, converts
from tvmicro.frontends.tflite.scope import OpenSlice
from tvmicro.graph import Tensor, constant, ops
from tvmicro.graph.shapes import require

# They do the same to the real parts as to the imaginary ones.
_BY_PARTS = """ADD ADD_N BROADCAST_TO CONCATENATION EXPAND_DIMS GATHER GATHER_ND MEAN MIRROR_PAD NEG PACK PAD RESHAPE
REVERSE_V2 SELECT SELECT_V2 SHAPE SLICE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE SUB SUM TILE TRANSPOSE UNPACK""".split()  # noqa: SIM905


def _is_complex(call: OperatorCall, index: int) -> bool:
    return index != -1 and call.scope.subgraph.tensors[index].is_complex


def _parts(call: OperatorCall, position: int = 0) -> Complex:
    tensor = call.input(position)
    require(_is_complex(call, call.operator.inputs[position]), f"{tensor.name!r} is not complex")
    return spectra.split(call.graph, tensor)


@converts("RFFT2D", remark="float32; lengths with a prime factor over 13 run as dense layers")
def _rfft(call: OperatorCall) -> Tensor:
    graph, signal, (height, width) = call.graph, call.input(0), call.integers(1, 2)
    require(len(signal.shape) >= 2 and signal.dtype == np.float32, f"it transforms {signal.dtype} {signal.shape}")
    *batch, rows, columns = range(len(signal.shape))
    bins = spectra.half_spectrum(graph, graph.slice(signal, {rows: range(min(height, signal.shape[rows]))}), width)

    def turned(value: Complex) -> Complex:
        return Complex(*(graph.transpose(part, (*batch, columns, rows)) for part in value))

    return spectra.join(graph, bins if height == 1 else turned(spectra.spectrum(graph, turned(bins), height)))


@converts("REAL IMAG", remark="complex64")
def _part(call: OperatorCall) -> Tensor:
    return _parts(call)[call.operator.name == "IMAG"]


@converts("COMPLEX_ABS", remark="complex64")
def _magnitude(call: OperatorCall) -> Tensor:
    squares = [call.graph.emit(ops.Binary("mul"), [part, part]) for part in _parts(call)]
    return call.graph.emit(ops.Unary("sqrt"), [call.graph.emit(ops.Binary("add"), squares)])


def _product(call: OperatorCall) -> Tensor:
    graph, left, right = call.graph, _parts(call), _parts(call, 1)
    ac, ad, bc, bd = (graph.emit(ops.Binary("mul"), [x, y]) for x in left for y in right)
    return spectra.join(
        graph, Complex(graph.emit(ops.Binary("sub"), [ac, bd]), graph.emit(ops.Binary("add"), [ad, bc]))
    )


def _cast(call: OperatorCall) -> Tensor:
    graph, data = call.graph, call.input(0)
    was_complex, is_complex = (_is_complex(call, side[0]) for side in (call.operator.inputs, call.operator.outputs))
    if was_complex:
        return data if is_complex else graph.emit(ops.Cast(), [_parts(call).real], dtype=call.output.dtype)
    zeros = graph.broadcast(constant(data.name, np.zeros((), np.float32)), data.shape)
    return spectra.join(graph, Complex(graph.emit(ops.Cast(), [data], dtype=np.float32), zeros))


def for_complex(call: OperatorCall, convert: Converter) -> Converter:
    """The converter for an operator whose tensors may be complex, given the one for real tensors."""
    operator = call.operator
    marked = [index for index in operator.inputs + operator.outputs if _is_complex(call, index)]
    if not marked or convert in (_rfft, _part, _magnitude):
        return convert
    if operator.name not in (*_BY_PARTS, "MUL", "CAST") or call.activation != ops.Clamp():
        raise Refusal("it does not run on complex tensors", "Take their real and imaginary parts first.")

    def by_parts(call: OperatorCall) -> Sequence[Tensor]:
        scope = copy.copy(call.scope)
        entries = list(scope.subgraph.tensors)
        for index in set(marked):
            entries[index] = replace(entries[index], shape=entries[index].shape[:-1], is_complex=False)
        scope.subgraph = replace(scope.subgraph, tensors=tuple(entries))
        given = {index: _parts(call, position) for position, index in enumerate(operator.inputs) if index in marked}
        halves = []
        for half in (0, 1):
            scope.values = call.scope.values | {index: parts[half] for index, parts in given.items()}
            converted = convert(replace(call, scope=scope))
            if isinstance(converted, OpenSlice):
                raise Refusal("it cuts a complex tensor at run time", "Take its real and imaginary parts first.")
            halves.append([converted] if isinstance(converted, Tensor) else converted)
        pairs = zip(operator.outputs, map(Complex, *halves), strict=False)
        return [spectra.join(call.graph, value) if index in marked else value.real for index, value in pairs]

    return {"MUL": _product, "CAST": _cast}.get(operator.name, by_parts)
