"""Steps as C: their kernels, constants and tables of rows, each emitted once however many steps share it."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tvmicro import ctext
from tvmicro.codegen.aliasing import alignment_of
from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.flash import content
from tvmicro.codegen.memory import MemoryPlan
from tvmicro.codegen.options import Options
from tvmicro.codegen.placement import WHOLE, Placement
from tvmicro.codegen.steps import Step, StepCall
from tvmicro.digest import digest
from tvmicro.graph import Array, Tensor, ops
from tvmicro.graph.attributes import POINT
from tvmicro.kernels import PADDING_ROW, SYMBOL, Code
from tvmicro.machine.expr import Expr, Term, expr, symbol
from tvmicro.machine.ir import Assign, Block, Call, Function, Linkage, Loop, Opaque, Switch, walk
from tvmicro.machine.render.c import Printer, c_text
from tvmicro.machine.source import Source
from tvmicro.module import Parameter
from tvmicro.resources import render
from tvmicro.targets import Feature, Target

CALL_PARAMETERS = tuple(Parameter(name, np.dtype(np.int32), None) for name in StepCall._fields)

# Compilers take minutes and gigabytes over millions of numbers, and seconds over the same bytes as a string.
_LARGEST_INITIALIZER = 1 << 18
_CACHE_LINE = 64
_BARRIER = Opaque("BARRIER;", {})
_REQUIREMENTS = {  # a test for the preprocessor, and what to do where it fails
    Feature.THUMB: ("defined(__thumb__)", "Build it for that core with -mthumb"),
    Feature.THUMB2: ("defined(__thumb2__)", "Build it for that core with -mthumb"),
    Feature.RISCV: (
        "defined(__riscv_mul) && __riscv_xlen == 32 && !defined(__riscv_32e)",
        "Build it with -march=rv32imc or more, and an ilp32 ABI",
    ),
    Feature.DSP: (
        "defined(__ARM_FEATURE_DSP) && defined(__thumb2__)",
        "Build it for that core with its DSP instructions (no +nodsp; in Zephyr on Armv8-M, CONFIG_ARMV8_M_DSP=y)",
    ),
    Feature.HELIUM: (
        "defined(__ARM_FEATURE_MVE)",
        "Helium shares the FPU's registers, so even an int8 model needs -mfloat-abi=hard or softfp, and in Zephyr "
        "CONFIG_FPU=y. Build it so for that core, without +nomve",
    ),
}


@dataclass(frozen=True)
class Constant:
    symbol: str
    values: Array
    alignment: int

    @property
    def type(self) -> str:
        return ctext.c_type(self.values.dtype)

    @property
    def is_text(self) -> bool:
        return self.values.nbytes > _LARGEST_INITIALIZER

    @property
    def pointer(self) -> Expr:
        typed = f"const {self.type} *"
        return (
            symbol(self.symbol, "const char *").cast("const void *").cast(typed)
            if self.is_text
            else symbol(self.symbol, typed)
        )


@dataclass(frozen=True)
class _RowTable:
    """Each image's row offsets, with as many padding rows around them as any reader needs."""

    first_row: Expr
    pitch: int


@dataclass(frozen=True)
class _Kernel(Printer):
    """Prints a kernel under its name in the model."""

    name: str
    is_hot: bool

    def definition(self, function: Function) -> str:
        # GCC's loop optimiser may leave an address with a base of 0. Its later analysis takes that for a crash, finds
        # that the function writes nothing, and drops the calls. A barrier before any loop ends that analysis.
        if not function.isa and not function.fallback and any(isinstance(s, Loop) for s in walk(function.body)):
            function = replace(function, body=(_BARRIER, *function.body))
        return super().definition(function)

    def _symbol(self, function: Function) -> str:
        return function.name.replace(SYMBOL, self.name, 1) if function.name.startswith(SYMBOL) else function.name

    def _storage(self, function: Function) -> str:
        # Out of line, a kernel has a frame of its own, which is what the stack bound counts on.
        storage = super()._storage(replace(function, linkage=Linkage.APART) if function.name == SYMBOL else function)
        return f"HOT {storage}" if self.is_hot else storage


class Emitter:
    def __init__(
        self,
        steps: Sequence[Step],
        memory: MemoryPlan,
        target: Target,
        name: str,
        options: Options,
        placement: Placement = WHOLE,
    ) -> None:
        self._steps, self._memory, self._target, self._name, self._options = steps, memory, target, name, options
        self._estimator, self._placement = Estimator(target), placement
        self._in_sections = set[str]()  # the sources, and the constants' symbols, of the steps that were chosen
        self._constants: dict[Hashable, Constant] = {}
        self._helpers: dict[str, None] = {}
        self._kernels: dict[str, tuple[str, Function]] = {}  # the name and the function of each source
        self._kernel_names: Counter[str] = Counter()
        self._tables: dict[Hashable, tuple[Expr, Array]] = {}
        self._row_tables = dict(self._list_rows())
        self.steps = {index: self._step_function(index, step) for index, step in enumerate(steps) if step.kernel}
        """For each step with a kernel, a function of the arena, the first row and the number of rows."""

    def code_of(self, step: Step) -> Code:
        return step.stopping.code if step.stopping else self._estimator.code(step)

    def constant(self, values: Array) -> Constant:
        alignment = _CACHE_LINE if self._target.has(Feature.VECTOR) else alignment_of(values.dtype)
        fresh = Constant(f"{self._name}_constant{len(self._constants)}", values, alignment)
        return self._constants.setdefault(content(values), fresh)

    def table(self, kind: str, values: Array) -> Expr:
        """A constant of the driver's own, which stays beside the code."""
        fresh = symbol(f"{self._name}_{kind}{len(self._tables)}", f"const {ctext.c_type(values.dtype)} *")
        return self._tables.setdefault(content(values), (fresh, values))[0]

    def _list_rows(self) -> Iterator[tuple[Tensor, _RowTable]]:
        padding: dict[Tensor, tuple[int, int]] = {}
        for step in (step for step in self._steps if step.by_rows):
            for operand, tensor in enumerate(step.node.activations):
                window, (above, below) = step.window(operand), padding.get(tensor, (0, 0))
                padding[tensor] = max(above, window.before[0]), max(below, window.after[0])
            padding[step.node.output] = (0, 0)
        for tensor, around in padding.items():
            images = np.array(self._memory.rows[tensor], np.int32).reshape(tensor.shape[:2])
            offsets = np.pad(images, [(0, 0), around], constant_values=PADDING_ROW)
            yield tensor, _RowTable(self.table("rows", offsets) + around[0], offsets.shape[1])

    def _rows(self, step: Step, tensor: Tensor, first: Expr, window: ops.Window = POINT) -> Expr:
        table = self._row_tables[tensor]
        image, row = (first // step.height, first % step.height) if step.images > 1 else (expr(0), first)
        return table.first_row - window.before[0] + image * table.pitch + row * window.stride[0]

    def _operands(self, step: Step, arena: Expr, first: Expr, rows: Expr) -> list[Expr]:
        if not step.by_rows:
            return [(arena + self._memory.offset(t)).cast(f"{ctext.c_type(t.dtype)} *") for t in step.operands]
        inputs = [self._rows(step, t, first, step.window(operand)) for operand, t in enumerate(step.node.activations)]
        return [arena, *inputs, self._rows(step, step.node.output, first), rows]

    def _step_function(self, index: int, step: Step) -> Function:
        assert step.kernel
        code = self.code_of(step)
        self._helpers |= dict.fromkeys(code.helpers)
        if code.source not in self._kernels:
            self._kernel_names[step.kernel.name] += 1
            name = f"{self._name}_{step.kernel.name}_k{self._kernel_names[step.kernel.name]}"
            self._kernels[code.source] = name, code.function
        layers = ", ".join(f"layer {layer.index}, {layer.operator}" for layer in step.node.layers)
        purpose = ctext.comment(f"{layers or step.node.op.name}: {step.node.output.name}", 110)
        body = Source(f"{self._name}_step{index}", ["uint8_t *arena", "int32_t first", "int32_t rows"], purpose)
        constants = [self.constant(values).pointer for values in code.constants]
        if held := step.held:
            constants[held.constant] = (body.arguments[0] + self._memory.offset(held.copy)).cast("const void *")
        arguments = self._operands(step, *body.arguments) + constants
        if index in (self._placement.code or ()):
            self._in_sections |= {code.source, *code.helpers}
        if index in (self._placement.weights or ()):
            self._in_sections |= {self.constant(values).symbol for values in code.constants}
        if step.cost.setup_cycles:
            arguments.append(body.arguments[1])
        if step.cost.scratch:
            arguments.append(body.arguments[0] + self._memory.scratch[index])
        if code.function.isa and not step.by_rows:
            body.add(Opaque("FORGET(arena);", {}))
        body.call(Function(self._kernels[code.source][0], tuple(arguments), (), linkage=Linkage.ELSEWHERE), *arguments)
        body.add(_BARRIER)  # the next step may see these bytes as another type
        return body.finish()

    def call(self, index: int, arena: Expr, first: Term, rows: Term, before: Block = ()) -> Block:
        """Statements that compute some rows of a step. `before` precedes each call of its function."""
        call = (*before, Call(self.steps[index], (arena, expr(first), expr(rows))))
        if not (stopping := self._steps[index].stopping):
            return call
        place = (arena.cast("uint8_t *") + self._memory.scratch[index] + stopping.bookmark).cast("int32_t *")[0]
        return Assign(place, expr(-1)), Loop(call, place.differs(0), stopping.parts)

    @cached_property
    def run_step(self) -> Function:
        """Makes any one call, for checking and timing layer by layer."""
        code = Source(f"{self._name}_run_step", ["void *arena", *(f"int32_t {name}" for name in StepCall._fields)])
        arena, step, first, rows = code.arguments
        code.add(Switch(step, tuple((index, self.call(index, arena, first, rows)) for index in self.steps)))
        return code.finish(linkage=Linkage.PUBLIC)

    def _is_hot(self, source: str) -> bool:
        return bool(self._options.code_section) and (self._placement.code is None or source in self._in_sections)

    def _helper(self, source: str) -> str:
        """A helper is text, and may be a user's own C."""
        head = r"^(?=(NAKED |NOINLINE |UNUSED )?static [^=;(]*\()"
        return (re.sub(head, "HOT ", source, flags=re.MULTILINE) if self._is_hot(source) else source).strip()

    def _is_placed(self, constant: Constant) -> bool:
        return self._placement.weights is None or constant.symbol in self._in_sections

    def further_files(self) -> dict[str, str]:
        """Those that have no template."""
        return {}

    def binaries(self) -> dict[str, bytes]:
        return {}

    def render(self, template: str, functions: Sequence[Function] = (), **values: object) -> str:
        needs = [step.kernel.needs for step in self._steps if step.kernel]
        sources = "".join([*self._helpers, *self._kernels])
        macros = ["NOINLINE", "BARRIER", "FORGET", "UNUSED", "PADDING_ROW"]
        if self._options.code_section:
            macros.append("HOT")
        if "NAKED" in sources:
            macros.append("NAKED")
        return render(
            f"codegen/templates/{template}.j2",
            c=ctext,
            name=self._name,
            target=self._target,
            options=self._options,
            requirements=[need for feature, need in _REQUIREMENTS.items() if any(feature in n for n in needs)],
            macros=macros,
            has_floats="float" in sources,
            padding_row=PADDING_ROW,
            constants=self._constants.values(),
            is_placed=self._is_placed,
            helpers={f"TVMICRO_{digest(source)[:8].upper()}": self._helper(source) for source in self._helpers},
            kernels=(
                _Kernel(name, self._is_hot(s)).text(kernel).strip() for s, (name, kernel) in self._kernels.items()
            ),
            tables={name.detail: values for name, values in self._tables.values()},
            driver=c_text(*functions),
            **values,
        )
