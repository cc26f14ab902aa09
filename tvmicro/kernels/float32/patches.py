"""The functions that take Winograd's patches and weights to their points, and the products back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from tvmicro.graph import ops
from tvmicro.kernels.base import PADDING_ROW
from tvmicro.kernels.float32.common import FLOAT, Floats, floats_at, real
from tvmicro.kernels.float32.transforms import Transform
from tvmicro.machine.expr import Expr, all_of, select
from tvmicro.machine.ir import Function
from tvmicro.machine.library import memcpy, memset


def _named(code: Floats, name: str, values: Sequence[Expr]) -> list[Expr]:
    return [code.named(name, value) for value in values]


@dataclass(frozen=True)
class Patches:
    data: tuple[int, ...]  # height, width and channels
    down: Transform
    across: Transform
    size: tuple[int, int]  # of a patch's outputs
    compact: bool  # the weights' divisors go into the inputs, which are fewer
    lanes: int

    @lru_cache(maxsize=256)  # noqa: B019
    def enter(self) -> Function:
        purpose = "Transforms the patch that starts at column x of these rows. Only `rows` of them exist."
        given = (
            "const uint8_t *arena",
            "const int32_t *in",
            "int32_t rows",
            "int32_t x",
            "float *padded",
            "float *points",
        )
        code, wide, depth = Floats("KERNEL_enter", given, purpose, self.lanes), self.across.points, self.data[2]
        lines, points = self._lines(code), code.arguments[-1]
        with code.each("c", depth, self.lanes) as c:
            rows = []
            for line in lines:
                inputs = _named(code, "d", [code.at(line, c + j * depth) for j in range(wide)])
                rows.append(_named(code, "t", self.across.inputs(code, inputs)))
            for j, column in enumerate(zip(*rows, strict=True)):
                for i, point in enumerate(self.down.inputs(code, column)):
                    divisor = self.down.divisors[i] * self.across.divisors[j] if self.compact else 1
                    code.set(
                        code.at(points, c + (i * wide + j) * depth),
                        point if divisor == 1 else point * real(1 / divisor),
                    )
        return code.finish()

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
        with code.each("c", depth):
            with code.each("n", panel, self.lanes) as n:
                taps = _named(code, "g", [code.at(weights, n + tap * panel) for tap in range(9)])
                for i, row in enumerate(zip(*(self.down.filters(taps[j::3]) for j in range(3)), strict=True)):
                    for j, point in enumerate(self.across.filters(_named(code, "t", row))):
                        code.set(code.at(points, n + (i * self.across.points + j) * depth * panel), point)
            code.set(weights, weights + 9 * panel)
            code.set(points, points + panel)
        return code.finish()

    @lru_cache(maxsize=256)  # noqa: B019
    def leave(self, op: ops.Conv, result: tuple[int, ...], panel: int) -> Function:
        purpose = "Turns a patch's products into one panel of the outputs from column x on."
        tables = ["const int32_t *other", "const int32_t *out"][not op.residual :]
        given = "uint8_t *base", *tables, "int32_t rows", "int32_t x", "const float *bias", "const float *points"
        code, (_, width, channels) = Floats("KERNEL_leave", given, purpose, self.lanes), result
        (base, *offsets, rows, x, bias, points), tall, wide = code.arguments, self.down.points, self.across.points
        # A row that does not exist lands on the first, which is written last.
        lines = [
            [
                code.let("line", floats_at(base + table[select(rows > i, i, 0) if i else 0]) + x * channels)
                for table in offsets
            ]
            for i in range(self.size[0])
        ]
        with code.each("c", panel, self.lanes) as c:
            columns = []
            for j in range(wide):
                products = [code.at(points, c + (i * wide + j) * panel) for i in range(tall)]
                if j == 1:  # one point enters every output with weight 1, so it carries the bias
                    products[tall > 1] += code.at(bias, c)
                columns.append(_named(code, "t", self.down.outputs(code, _named(code, "m", products))))
            value = code.let("value", code.spread(0))
            for (*added, line), row in reversed(list(zip(lines, zip(*columns, strict=True), strict=True))):
                for j, output in enumerate(self.across.outputs(code, row)):
                    with code.when(x < width - j if j >= (width % self.size[1] or self.size[1]) else None, 0.9):
                        code.set(value, output)
                        code.clamp(value, op.clamp)
                        if op.residual:
                            code.set(value, value + code.at(added[0], c + j * channels))
                            code.clamp(value, op.residual.clamp)
                        code.set(code.at(line, c + j * channels), value)
        return code.finish()
