"""How much flash some steps take, whatever their schedule: roughly from their costs, or counted from their code."""

import logging
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from tvmicro.codegen.sharing import bulk_of, work_of
from tvmicro.codegen.steps import Step, row_count
from tvmicro.graph import Array
from tvmicro.kernels import Code

log = logging.getLogger(__name__)

_DRIVER = 16
_ROUGH_CALL = 56
_CALL, _ROW_CALL, _ARGUMENT = 3, 40, 3  # a call by rows has a loop, and tables to index
_ROW = 6  # its offset, and its share of the tables of calls


class Flash(NamedTuple):
    constants: int  # exact
    kernels: int  # estimated
    driver: int  # estimated

    @property
    def total(self) -> int:
        return sum(self)


def _rows(steps: Sequence[Step]) -> int:
    return sum(row_count(step.node.output) for step in steps if step.by_rows)


def rough_flash(steps: Sequence[Step]) -> int:
    """Enough to rank selections by. It generates nothing, so it misses what unequal layers happen to share."""
    total, seen = _DRIVER + _ROW * _rows(steps), set[Hashable]()
    for step in steps:
        if step.kernel:
            work, bulk = (work_of(step.node), step.kernel), bulk_of(step.node)
            shared = bulk.nbytes if bulk and step.kernel.keeps_weights_apart and (bulk, step.kernel) in seen else 0
            shared = step.held.copy.nbytes if step.held else shared  # with the step that copies them
            total += _ROUGH_CALL + (0 if work in seen else max(step.cost.flash - shared, 0))
            seen.update((work, (bulk, step.kernel)))
    return total


def content(values: Array) -> Hashable:
    """Constants with equal content are stored once."""
    return values.dtype.str, values.tobytes()


def count_flash(steps: Sequence[Step], code_of: Callable[[Step], Code], others: Sequence[Array] = ()) -> Flash:
    """With every distinct constant and source once, as they are emitted. `others` are constants of no kernel."""
    constants, kernels = {content(values): values.nbytes for values in others}, {}
    driver = _DRIVER + _ROW * _rows(steps)
    for step in (step for step in steps if step.kernel):
        code = code_of(step)
        constants |= {content(values): values.nbytes for values in code.constants}
        kernels[code.source] = max(step.cost.flash - sum(values.nbytes for values in code.constants), 0)
        arguments = len(step.operands) + len(code.constants) + bool(step.cost.scratch)
        driver += (_ROW_CALL if step.images * step.height > 1 else _CALL) + _ARGUMENT * arguments
    return Flash(sum(constants.values()), sum(kernels.values()), driver)


def shortfall(flash: Flash, budget: float) -> str | None:
    """Only the constants can prove that a model does not fit. An estimate gets a warning, and the linker decides."""
    if flash.constants > budget:
        return (
            f"the model needs at least {flash.constants:,} bytes of flash for its weights and tables, and about "
            f"{flash.total:,} with its code, and there are {budget:,}"
        )
    if flash.total > budget:
        log.warning(
            "The model takes an estimated %s bytes of flash, and there are %s. Only the linker can tell if it fits.",
            *(f"{size:,}" for size in (flash.total, budget)),
        )
    return None
