"""Matrices of which each row is zero outside one short run, as in a mel bank. Only the runs are stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.ctext import c_type
from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import SYMBOL, Built, Kernel
from tvmicro.machine.expr import Expr, constant, maximum, minimum, variable
from tvmicro.machine.operands import Region
from tvmicro.machine.source import Source
from tvmicro.targets import Target


def _matrix(node: Node) -> Array:
    weights = node.inputs[1].value
    return weights.reshape(len(weights), -1)


def _runs(matrix: Array, unroll: int) -> tuple[Array, Array]:
    """Each row's first column and length, which is a multiple of `unroll` from 1 up."""
    used, depth = matrix != 0, matrix.shape[1]
    first = used.argmax(1)
    lengths = -(-np.where(used.any(1), depth - used[:, ::-1].argmax(1) - first, 1) // unroll) * unroll
    return np.minimum(first, depth - lengths), lengths


@dataclass(frozen=True)
class Banded(Kernel):
    family = "banded"
    work_varies = True

    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        op = node.op
        is_dense = isinstance(op, ops.Conv) and (op.window, op.groups) == (ops.Window(), 1)
        if is_dense and node.output.dtype == np.float32 and not node.inputs[0].is_constant:
            if 2 * _runs(_matrix(node), 1)[1].sum() > node.inputs[1].size:
                return
        elif not isinstance(op, ops.FilterBank):
            return
        yield from (cls(unroll) for unroll in (4, 2, 1) if _runs(_matrix(node), unroll)[0].min() >= 0)

    @property
    def name(self) -> str:
        return f"banded_{self.unroll}"

    def build(self, node: Node, target: Target) -> Built:
        matrix, data, result = _matrix(node), node.inputs[0], node.output
        (channels, depth), (starts, lengths) = matrix.shape, _runs(matrix, self.unroll)
        packed = np.concatenate([row[start : start + n] for row, start, n in zip(matrix, starts, lengths, strict=True)])
        if packed.dtype.kind == "i" and 0 <= packed.min() <= packed.max() < 2**16:
            packed = packed.astype(np.uint16)
        tables = {
            "weights": packed,
            "runs": np.stack([starts, lengths], 1).astype(np.int16 if depth < 2**15 else np.int32),
        }
        if len(node.inputs) > 2 and node.inputs[2].value.any():
            tables["bias"] = node.inputs[2].value
        if data.is_constant:
            tables["in"] = data.value
        sum_type = c_type(result.dtype)
        parameters: list[str | Expr] = [f"const {c_type(t.dtype)} *in" for t in node.activations]
        parameters += [
            f"{sum_type} *out",
            *(variable(n, f"const {c_type(t.dtype)} *", Region.WEIGHTS) for n, t in tables.items()),
        ]
        code = Source(SYMBOL, parameters)
        given = {str(argument.detail): argument for argument in code.arguments}

        with code.each("row", data.size // depth, rereads=True) as row:
            weights = code.let("w", given["weights"])
            with code.each("channel", channels) as channel:
                values = code.let("x", given["in"] + row * depth + given["runs"][channel * 2])
                end = code.let("end", values + given["runs"][channel * 2 + 1])
                total = code.let("total", given["bias"][channel] if "bias" in given else constant(0, sum_type))
                with code.loop(
                    values.differs(end), lengths.mean() / self.unroll, (values, self.unroll), (weights, self.unroll)
                ):
                    for n in range(self.unroll):
                        code.set(total, total + values[n].cast(sum_type) * weights[n].cast(sum_type))
                code.set(
                    given["out"][row * channels + channel], _clamped(total, getattr(node.op, "clamp", ops.Clamp()))
                )
        return Built(code.finish(), tuple(table.ravel() for table in tables.values()))


def _clamped(value: Expr, clamp: ops.Clamp) -> Expr:
    for bound, pick in ((clamp.low, maximum), (clamp.high, minimum)):
        value = pick(value, constant(bound, "float")) if np.isfinite(bound) else value
    return value
