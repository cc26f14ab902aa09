"""The functions that take Winograd's patches and weights to their points, and the products back."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from tvmicro.graph import ops
from tvmicro.graph.attributes import NO_POOL
from tvmicro.kernels.base import PADDING_ROW
from tvmicro.kernels.float32.common import FLOAT, Floats, floats_at, real
from tvmicro.kernels.float32.outlines import names_in, with_blocks
from tvmicro.kernels.float32.routines import assembled
from tvmicro.kernels.float32.transforms import Transform
from tvmicro.machine.expr import Expr, all_of, select
from tvmicro.machine.ir import Block, Declare, Function, Statement
from tvmicro.machine.library import memcpy, memset
from tvmicro.targets import Target


def _named(code: Floats, name: str, values: Sequence[Expr]) -> list[Expr]:
    return [code.named(name, value) for value in values]


def _divided(value: Expr, divisor: int) -> Expr:
    return value if divisor == 1 else value * real(1 / divisor)


def _pruned(block: Block) -> Block:
    """Without the terms of outputs that a ragged patch does not have."""
    kept, used = list[Statement](), set[Expr]()
    for statement in reversed(block):
        if not isinstance(statement, Declare) or statement.variable in used:
            kept.append(with_blocks(statement, _pruned))
            used.update(names_in(kept[-1]))
    return tuple(reversed(kept))


@dataclass(frozen=True)
class Patches:
    data: tuple[int, ...]  # height, width and channels
    down: Transform
    across: Transform
    size: tuple[int, int]  # of a patch's outputs
    compact: bool  # the weights' divisors go into the inputs, which are fewer
    lanes: int
    helium: Target | None  # whose eight vectors hold no patch, so that each axis takes a pass through `spare`

    def _finished(self, code: Floats) -> Function:
        function = code.finish()
        return assembled(replace(function, body=_pruned(function.body)), self.helium, 32) if self.helium else function

    def _divisors(self, axis: Transform) -> Sequence[int]:
        return axis.divisors if self.compact else [1] * axis.points

    @lru_cache(maxsize=256)  # noqa: B019
    def enter(self) -> Function:
        purpose = "Transforms the patch that starts at column x of these rows. Only `rows` of them exist."
        given = "const uint8_t *arena", "const int32_t *in", "int32_t rows", "int32_t x", "float *spare"
        code = Floats("KERNEL_enter", [*given, "float *points"], purpose, self.lanes)
        (self._enter_by_axes if self.helium else self._enter_at_once)(code, self._lines(code))
        return self._finished(code)

    def _enter_at_once(self, code: Floats, lines: list[Expr]) -> None:
        points, wide, depth = code.arguments[-1], self.across.points, self.data[2]
        with code.each("c", depth, self.lanes) as c:
            rows = []
            for line in lines:
                inputs = _named(code, "d", [code.at(line, c + j * depth) for j in range(wide)])
                rows.append(_named(code, "t", self.across.inputs(code, inputs)))
            for j, column in enumerate(zip(*rows, strict=True)):
                for i, point in enumerate(self.down.inputs(code, column)):
                    divisor = self._divisors(self.down)[i] * self._divisors(self.across)[j]
                    code.set(code.at(points, c + (i * wide + j) * depth), _divided(point, divisor))

    def _enter_by_axes(self, code: Floats, lines: list[Expr]) -> None:
        (spare, points), wide, depth = code.arguments[-2:], self.across.points, self.data[2]
        halfway = code.let("halfway", spare + len(lines) * wide * depth)
        with code.each("c", wide * depth) as c:
            column = self.down.inputs(code, _named(code, "d", [line[c] for line in lines]))
            for i, (point, divisor) in enumerate(zip(column, self._divisors(self.down), strict=True)):
                code.set(halfway[c + i * wide * depth], _divided(point, divisor))
        with code.each("i", len(lines)) as line, code.each("n", depth) as c:
            places = [line * (wide * depth) + c + j * depth for j in range(wide)]
            row = self.across.inputs(code, _named(code, "t", [halfway[place] for place in places]))
            for place, point, divisor in zip(places, row, self._divisors(self.across), strict=True):
                code.set(points[place], _divided(point, divisor))

    def _lines(self, code: Floats) -> list[Expr]:
        """Where each row of the patch starts: in the input, or in a padded copy."""
        (arena, table, rows, x, padded, _), (height, width, depth) = code.arguments, self.data
        tall, wide, pixel = self.down.points, self.across.points, FLOAT * depth
        lines, inner = (
            code.array("lines", "const float *", tall),
            max(1 - 2 * self.size[1] / width, 0) * (1 - 1 / height),
        )
        with code.each("i", tall) as i:
            row = code.let("row", select(i < rows, table[i], PADDING_ROW))
            with code.when(all_of(row.differs(PADDING_ROW), x >= 0, x <= width - wide), inner):
                code.set(lines[i], floats_at(arena + row) + x * depth)
            with code.otherwise():
                code.set(lines[i], line := code.let("line", padded + i * (wide * depth)))
                with code.each("j", wide) as j:
                    with code.when(all_of(row.differs(PADDING_ROW), (x + j).cast("uint32_t") < width), 0.7):
                        code.call(memcpy(pixel), line + j * depth, arena + row + (x + j) * pixel, pixel)
                    with code.otherwise():
                        code.call(memset(pixel), line + j * depth, 0, pixel)
        return [code.let("line", lines[i]) for i in range(tall)]

    @lru_cache(maxsize=256)  # noqa: B019
    def expand(self, panel: int) -> Function:
        code = Floats("KERNEL_expand", ["const float *weights", "float *points"], "Transforms a panel.", self.lanes)
        (weights, points), depth = code.arguments, self.data[2]
        with code.each("c", depth) as c, code.each("n", panel, self.lanes) as n:
            taps = _named(code, "g", [code.at(weights, c * (9 * panel) + n + tap * panel) for tap in range(9)])
            for i, row in enumerate(zip(*(self.down.filters(taps[j::3]) for j in range(3)), strict=True)):
                for j, point in enumerate(self.across.filters(_named(code, "t", row))):
                    code.set(code.at(points, c * panel + n + (i * self.across.points + j) * depth * panel), point)
        return self._finished(code)

    @lru_cache(maxsize=256)  # noqa: B019
    def leave(self, op: ops.Conv, result: tuple[int, ...], panel: int) -> Function:
        """Its rows and columns are those of the `result`, which may be pooled."""
        purpose = "Turns a patch's products into one panel of the outputs from column x on."
        tables = ["const int32_t *other", "const int32_t *out"][not op.residual :]
        given = "uint8_t *base", *tables, "int32_t rows", "int32_t x", "const float *bias", "const float *points"
        code, (_, width, channels) = Floats("KERNEL_leave", [*given, "float *spare"], purpose, self.lanes), result
        (base, *offsets, rows, x, bias, points, spare), wide = code.arguments, self.across.points
        height, whole = self.size[0] // op.pool[0], self.size[1] // op.pool[1]
        # A row that does not exist lands on the first, which is written last.
        starts = [[table[select(rows > i, i, 0) if i else 0] for table in offsets] for i in range(height)]
        lines = [[code.let("line", floats_at(base + row) + x * channels) for row in own] for own in starts]

        # The second point of an axis enters every output with weight 1, so it carries the bias.
        def down(c: Expr, start: Expr | None = None) -> Sequence[Expr]:
            products = [code.at(points, c + i * wide * panel) for i in range(self.down.points)]
            if start is not None:
                products[len(products) > 1] += start
            return self.down.outputs(code, _named(code, "m", products))

        def from_spare(c: Expr, start: Expr | None) -> list[Expr]:
            column = [spare[c + i * wide * panel] for i in range(self.size[0])]
            return column if start is None else [value + start for value in column]

        def across(column: Callable[[Expr, Expr | None], Sequence[Expr]], count: int, guarded: int) -> None:
            """So many outputs of each row, of which those from `guarded` on may not exist."""
            with code.each("c", panel, self.lanes) as c:
                starts = (code.at(bias, c) if j == 1 else None for j in range(wide))
                columns = [_named(code, "t", column(c + j * panel, start)) for j, start in enumerate(starts)]
                sums = list(zip(*columns, strict=True))
                for i, (*added, line) in reversed(list(enumerate(lines))):
                    outputs = [self.across.outputs(code, row) for row in sums[i * op.pool[0] :][: op.pool[0]]]
                    for j in range(count):
                        with code.when(x < width - j if j >= guarded else None, 0.9):
                            block = itertools.chain(*(row[j * op.pool[1] :][: op.pool[1]] for row in outputs))
                            value = code.largest(list(block), op.clamp, pools=op.pool != NO_POOL)
                            if op.residual:
                                code.set(value, value + code.at(added[0], c + j * channels))
                                code.clamp(value, op.residual.clamp)
                            code.set(code.at(line, c + j * channels), value)

        last = width % whole or whole
        if not self.helium:
            across(down, whole, last)
            return code.finish()
        with code.each("n", wide * panel) as n:
            for i, value in enumerate(down(n)):
                code.set(spare[n + i * wide * panel], value)
        with code.when(x < width - last if last < whole else None, 1 - 1 / math.ceil(width / whole)):
            across(from_spare, whole, whole)
        if last < whole:
            with code.otherwise():
                across(from_spare, last, last)
        return self._finished(code)
