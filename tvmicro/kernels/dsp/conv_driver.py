"""The loops of a convolution around its assembly: over blocks of channels, rows, and spans of pixels."""

from dataclasses import replace

import numpy as np

from tvmicro.kernels.base import Built
from tvmicro.kernels.dsp.add import FusedAdd
from tvmicro.kernels.dsp.arithmetic import arithmetic
from tvmicro.kernels.dsp.matmul import Matmul
from tvmicro.kernels.dsp.patches import Patches
from tvmicro.kernels.nodes import own_shape, pool_of
from tvmicro.kernels.source import row_parameters
from tvmicro.kernels.staging import stager
from tvmicro.machine.assembly import WORD
from tvmicro.machine.expr import Expr, expr, minimum
from tvmicro.machine.source import Source
from tvmicro.targets import Target


class ConvDriver:
    def __init__(
        self,
        patches: Patches,
        target: Target,
        tile: int,
        unroll: int,
        lone_unroll: int,
        block: int,
        staged: bool,
        nibbles: bool,
    ) -> None:
        self.patches, self.target, self.staged, node = patches, target, staged, patches.node
        _, self.height, self.width, self.channels = own_shape(node)
        self.pool, self.addition = pool_of(node)[1], FusedAdd.of(node)
        numbers, self.block = arithmetic(node), block or self.channels
        assert numbers
        self.numbers = numbers
        matmul = Matmul(
            pixels=patches.pixels,
            width=tile,
            channels=self.block,
            depth=patches.depth,
            unroll=unroll,
            stacked=numbers.can_stack and not nibbles,
            nibbles=nibbles,
            weight_zero=numbers.layer.weight_zero,
            narrow=patches.is_narrow,
            patch_stride=patches.stride,
            strides=node.output.strides[:2],
            scattered=patches.waits,
            epilogue=numbers.epilogue,
            uniform=numbers.is_uniform,
            pooled=self.pool > 1,
            addition=self.addition,
        )
        firsts = np.minimum(np.arange(0, self.channels, self.block), self.channels - self.block)
        zero_point = 0 if patches.source == "wide" else node.inputs[0].zero_point
        self.stream = matmul.stream(numbers, lambda: patches.arranged(numbers.layer.filters), zero_point, firsts)
        self.block_size = self.stream.nbytes // len(firsts)

        # How often each part runs, for each row.
        self.spans = -(-self.width // patches.span) if patches.is_widened else 1
        self.is_odd = patches.pixels == 2 and self.width % 2 == 1
        groups = self.width // patches.pixels
        self.calls = min(self.spans, groups)
        if groups or matmul.scattered:
            self.multiply = matmul.routine("KERNEL_multiply", target, self._groups_in_a_call(groups))
        if self.is_odd:
            lone = replace(matmul, pixels=1, scattered=False, unroll=lone_unroll)
            self.single = lone.routine("KERNEL_single", target, 1)
        if patches.is_widened:
            gathers = self.width if patches.source == "patches" else min(self.spans + patches.carries / 2, self.width)
            beside = (patches.window.before[1] + patches.window.after[1]) / gathers
            columns = patches.columns(self.width / gathers) - beside
            widening = patches.widening(min(unroll, 8))
            self.gather = widening.gatherer(target, patches.window, node.inputs[0], columns, beside)

    def _groups_in_a_call(self, groups: int) -> float:
        if self.patches.waits:
            return self.width / 2 / (self.calls + 0.5)
        return groups / self.calls

    def build(self) -> Built:
        patches, staged_size = self.patches, self.block_size if self.staged else 0
        stage = stager(self.target, self.block_size) if self.staged else None
        setup = stage if self.block >= self.channels else None
        scratch = ["void *scratch"] if patches.scratch or self.staged else []
        scratch = ["int32_t first", *scratch] if setup else scratch
        constants = ["const int32_t *weights", *self.numbers.epilogue.parameters]
        places = row_parameters(patches.node)
        self.code = code = Source("KERNEL", [*places, *constants, *scratch])
        self.arena, table, *addend, out, rows = code.arguments[: len(places)]
        weights, *tables = code.arguments[len(places) :][: len(constants)]
        if patches.scratch:
            self.widened = code.let("patches", code.arguments[-1].cast("int16_t *") + staged_size // 2)
        with code.each("block", -(-self.channels // self.block)) as block:
            first = block * self.block
            first = minimum(first, self.channels - self.block) if self.channels % self.block else first
            outputs = code.named("outputs", self.arena + first * patches.node.output.strides[1])
            self.weights = weights + block * (self.block_size // WORD)
            if stage:
                with code.when(code.arguments[-2].equals(0) if setup else None, 1):
                    code.call(stage, self.weights, code.arguments[-1])
                self.weights = code.arguments[-1]
            if patches.waits:
                self.waiting = code.let("waiting", 0, "uint8_t *")  # the output of the first patch in scratch
            with code.each("y", rows, trips=self.height, rereads=True, by_rows=True) as y:
                self.table = code.named("taps", table + y * patches.window.stride[0])
                self.row = code.let("row", outputs + out[y])
                # What the routines that multiply take after their count.
                self.sized = [expr(self.block_size), *tables, *(code.let("beside", at[y] - out[y]) for at in addend)]
                self._row()
            if patches.waits:
                # As a loop by rows it adds nothing to the price of a call, since only the last has an odd row.
                with code.loop(self.waiting.differs(0), self.height % 2, by_rows=True):
                    code.call(self.single, self.widened, self.weights, self.waiting, 1, *self.sized)
                    code.set(self.waiting, 0)
        size, band = staged_size + patches.scratch, 2 if patches.waits else 1
        return Built(code.finish(), (self.stream, *self.numbers.tables), size, band, setup=setup)

    def _row(self) -> None:
        code, patches, start = self.code, self.patches, expr(0)
        if not patches.is_widened:
            self._products(self.arena + self.table[0], expr(0), expr(self.width))
            return
        if patches.carries:
            start = code.let("start", 0)
            with code.when(self.waiting.differs(0)):
                self._gather(self.widened + patches.stride // 2, 0, 1)
                apart = (self.row - self.waiting).cast("int32_t")
                code.call(self.multiply, self.widened, self.weights, self.waiting, 1, *self.sized, apart)
                code.set(self.waiting, 0)
                code.set(start, 1)
        with code.each("x", self.width, patches.span, start=start, trips=self.spans, rereads=True) as x:
            is_whole = self.width % patches.span == 0
            count = expr(patches.span) if is_whole else code.named("count", minimum(patches.span, self.width - x))
            if patches.source == "strip":
                self._gather(self.widened, x, count)
            else:
                with code.each("i", count, trips=self.width / self.spans) as i:
                    self._gather(self.widened + i * (patches.stride // 2), x + i, 1)
            self._products(self.widened, x, count)

    def _gather(self, to: Expr, x: Expr | int, count: Expr | int) -> None:
        window = self.patches.window
        columns = (expr(count) - 1) * self.patches.columns_apart + window.size[1]
        self.code.call(self.gather, self.arena, self.table, to, expr(x) * window.stride[1] - window.before[1], columns)

    def _products(self, source: Expr, x: Expr, count: Expr) -> None:
        """Of `count` pixels from `x` on."""
        code, patches, pixel = self.code, self.patches, self.patches.node.output.strides[0]
        varies = count.number is None
        if self.calls:
            with code.when(count >= 2 if varies and self.is_odd else None, self.calls / self.spans):
                apart = [pixel] if patches.waits else []
                code.call(
                    self.multiply,
                    source,
                    self.weights,
                    self.row + (x * pixel if self.pool == 1 else (x >> 1) * pixel),
                    count // patches.pixels,
                    *self.sized,
                    *apart,
                )
        if not self.is_odd:
            return
        last = self.row + (self.width - 1) * pixel
        if patches.pairs_ends:
            self._pair_with_last_row(source + (self.width - 1) * patches.stride, last)
            return
        with code.when((count % 2).differs(0) if varies else None, (0.5 if patches.carries else 1) / self.spans):
            if patches.carries:
                code.set(self.waiting, last)
                with code.when(count > 1, float(self.width % patches.span > 1)):
                    self._gather(source, self.width - 1, 1)
            else:
                step = patches.stride // 2 if patches.is_widened else patches.stride
                code.call(self.single, source + (count - 1) * step, self.weights, last, 1, *self.sized)

    def _pair_with_last_row(self, patch: Expr, output: Expr) -> None:
        code, patches = self.code, self.patches
        copy = stager(self.target, 2 * patches.depth, "KERNEL_copy")
        is_second = self.waiting.differs(0)
        code.call(copy, patch.cast("const void *"), (self.widened + is_second * (patches.stride // 2)).cast("void *"))
        with code.when(is_second, self.height // 2 / self.height):
            apart = (output - self.waiting).cast("int32_t")
            code.call(self.multiply, self.widened, self.weights, self.waiting, 1, *self.sized, apart)
            code.set(self.waiting, 0)
        with code.otherwise():
            code.set(self.waiting, output)
