"""The parameters that row kernels start with, and the driver of a sum by rows."""

from tvmicro.graph import Node
from tvmicro.kernels.base import SYMBOL, Built
from tvmicro.machine.ir import Function
from tvmicro.machine.source import Source

ROW_PARAMETERS = ("uint8_t *arena", "const int32_t *in", "const int32_t *out", "int32_t rows")
ADD_PARAMETERS = ("uint8_t *arena", "const int32_t *first", "const int32_t *second", *ROW_PARAMETERS[2:])


def row_parameters(node: Node) -> tuple[str, ...]:
    """Of a convolution, which may have a tensor to add."""
    arena, data, *rest = ROW_PARAMETERS
    return arena, data, *(["const int32_t *addend"] if len(node.activations) > 1 else []), *rest


def add_rows(routine: Function, height: int) -> Built:
    code = Source(SYMBOL, ADD_PARAMETERS)
    arena, *tables, rows = code.arguments
    with code.each("y", rows, trips=height, by_rows=True) as y:
        code.call(routine, *(arena.cast("int8_t *") + table[y] for table in tables))
    return Built(code.finish())
