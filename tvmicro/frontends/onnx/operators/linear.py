"""Matrix products."""

import math

from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import converts
from tvmicro.graph import Tensor, ops
from tvmicro.graph.shapes import require


@converts("MatMul")
def matmul(g: OnnxAssembler, a: Tensor, b: Tensor) -> Tensor:
    if len(b.shape) == 1:
        product = matmul(g, a, g.reshape(b, (b.size, 1)))
        return g.reshape(product, product.shape[:-1])
    if len(a.shape) == 1:
        product = matmul(g, g.reshape(a, (1, a.size)), b)
        return g.reshape(product, product.shape[:-2] + product.shape[-1:])
    if b.is_constant and len(b.shape) == 2 and b.dtype.kind == "f":
        return g.dense(a, g.transpose(b, (1, 0)))
    if a.is_constant and len(a.shape) == 2 and a.dtype.kind == "f":
        return g.move_axis(g.dense(g.move_axis(b, -2, -1), a), -1, -2)
    return g.apply(ops.MatMul(), a, b)


@converts("Gemm")
def gemm(
    g: OnnxAssembler,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if transA and len(a.shape) > 1:
        a = g.move_axis(a, -2, -1)
    product = matmul(g, a, g.transpose(b, (1, 0)) if transB else b)
    if alpha != 1:
        product = g.mul(product, alpha)
    if c and beta:
        return g.add(product, c if beta == 1 else g.mul(c, beta))
    return product


@converts("Einsum", remark="one or two operands, no index twice in one of them")
def einsum(g: OnnxAssembler, *operands: Tensor, equation: str) -> Tensor:
    terms, result = _subscripts(equation, operands)
    if len(operands) > 2 or any(len(set(term)) < len(term) for term in terms):
        raise Refusal(f"the equation {equation!r} is not implemented", "Write it with matmul.")
    if len(operands) == 1:
        return _arranged(g, operands[0], terms[0], [[index] for index in result])
    (a, b), (left, right) = operands, terms
    lengths = dict(zip(left, a.shape, strict=True))
    for index, length in zip(right, b.shape, strict=True):
        if lengths.setdefault(index, length) != length:
            raise Refusal("broadcasting is not implemented", "Expand the operand first.")
    batch = [index for index in left if index in right and index in result]
    depth = [index for index in left if index in right and index not in result]
    rows = [index for index in left if index not in right and index in result]
    columns = [index for index in right if index not in left and index in result]
    outer = [batch] if batch else []
    product = matmul(g, _arranged(g, a, left, [*outer, rows, depth]), _arranged(g, b, right, [*outer, depth, columns]))
    indices = batch + rows + columns
    product = g.reshape(product, [lengths[index] for index in indices])
    return g.transpose(product, [indices.index(index) for index in result])


def _subscripts(equation: str, operands: tuple[Tensor, ...]) -> tuple[list[str], str]:
    """With digits in place of each ellipsis, and the result spelt out."""
    sides, arrow, result = equation.replace(" ", "").partition("->")
    terms, spanned = [], ""
    for term, operand in zip(sides.split(","), operands, strict=True):
        digits = "".join(map(str, reversed(range(len(operand.shape) - len(term) + 3)))) if "..." in term else ""
        terms.append(term.replace("...", digits))
        require(len(terms[-1]) == len(operand.shape), f"{term!r} does not fit the shape {operand.shape}")
        spanned = max(spanned, digits, key=len)
    if not arrow:
        result = "..." + "".join(sorted(index for index in sides if index.isalpha() and sides.count(index) == 1))
    return terms, result.replace("...", spanned)


def _arranged(g: OnnxAssembler, x: Tensor, term: str, groups: list[list[str]]) -> Tensor:
    """An axis for each group of indices, summed over the indices that are in none."""
    kept = [term.index(index) for group in groups for index in group]
    summed = [axis for axis in range(len(term)) if axis not in kept]
    shape = [math.prod(x.shape[term.index(index)] for index in group) for group in groups]
    return g.reshape(g.transpose(g.reduce("sum", x, summed), kept + summed), shape)
