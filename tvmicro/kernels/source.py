"""The parameters that row kernels start with, and the driver of a sum by rows."""

from tvmicro.kernels.base import SYMBOL, Built
from tvmicro.machine.ir import Function
from tvmicro.machine.source import Source

ROW_PARAMETERS = ("uint8_t *arena", "const int32_t *in", "const int32_t *out", "int32_t rows")
ADD_PARAMETERS = ("uint8_t *arena", "const int32_t *first", "const int32_t *second", *ROW_PARAMETERS[2:])


def add_rows(routine: Function, height: int) -> Built:
    code = Source(SYMBOL, ADD_PARAMETERS)
    arena, *tables, rows = code.arguments
    with code.each("y", rows, trips=height, by_rows=True) as y:
        code.call(routine, *(arena.cast("int8_t *") + table[y] for table in tables))
    return Built(code.finish())
