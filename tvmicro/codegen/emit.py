"""Steps as C: their kernels, constants and tables of rows, each emitted once however many steps share it."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro import ctext
from tvmicro.codegen.aliasing import alignment_of
from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.flash import content
from tvmicro.codegen.memory import MemoryPlan
from tvmicro.codegen.options import Options
from tvmicro.codegen.steps import Step, StepCall
from tvmicro.digest import digest
from tvmicro.graph import Array, Tensor
from tvmicro.kernels import PADDING_ROW, SYMBOL, Kernel
from tvmicro.module import Parameter
from tvmicro.resources import render
from tvmicro.targets import Feature, Target

CALL_PARAMETERS = tuple(Parameter(name, np.dtype(np.int32), None) for name in StepCall._fields)

# Compilers take minutes and gigabytes over millions of numbers, and seconds over the same bytes as a string.
_LARGEST_INITIALIZER = 1 << 18
_CACHE_LINE = 64
_REQUIREMENTS = {  # a test for the preprocessor, and what to do where it fails
    Feature.THUMB: ("defined(__thumb__)", "Build it for that core with -mthumb"),
    Feature.THUMB2: ("defined(__thumb2__)", "Build it for that core with -mthumb"),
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
    def pointer(self) -> str:
        return f"(const {self.type} *)(const void *){self.symbol}" if self.is_text else self.symbol


@dataclass(frozen=True)
class _RowTable:
    """Each image's row offsets, with as many padding rows around them as any reader needs."""

    symbol: str
    above: int
    pitch: int
    offsets: Array


@dataclass(frozen=True)
class _StepFunction:
    index: int
    description: str
    by_rows: bool
    kernel: str
    arguments: list[str]


def _sum(*terms: str | int) -> str:
    return " + ".join(str(term) for term in terms if term)


class Emitter:
    def __init__(self, steps: Sequence[Step], memory: MemoryPlan, target: Target, name: str, options: Options) -> None:
        self._steps, self._memory, self._target, self._name, self._options = steps, memory, target, name, options
        self.code_of = Estimator(target).code
        self._constants: dict[Hashable, Constant] = {}
        self._helpers: dict[str, None] = {}
        self._kernels: dict[str, str] = {}
        self._kernel_names: Counter[str] = Counter()
        self._tables = dict(self._row_tables())
        self._functions = [self._step_function(i, step, step.kernel) for i, step in enumerate(steps) if step.kernel]

    def constant(self, values: Array) -> Constant:
        alignment = _CACHE_LINE if self._target.has(Feature.VECTOR) else alignment_of(values.dtype)
        fresh = Constant(f"{self._name}_constant{len(self._constants)}", values, alignment)
        return self._constants.setdefault(content(values), fresh)

    def _row_tables(self) -> Iterator[tuple[Tensor, _RowTable]]:
        padding: dict[Tensor, tuple[int, int]] = {}
        for step in (step for step in self._steps if step.by_rows):
            for operand, tensor in enumerate(step.node.activations):
                window, (above, below) = step.window(operand), padding.get(tensor, (0, 0))
                padding[tensor] = max(above, window.before[0]), max(below, window.after[0])
            padding[step.node.output] = (0, 0)
        symbols: dict[bytes, str] = {}
        for tensor, around in padding.items():
            images = np.array(self._memory.rows[tensor], np.int32).reshape(tensor.shape[:2])
            offsets = np.pad(images, [(0, 0), around], constant_values=PADDING_ROW)
            symbol = symbols.setdefault(offsets.tobytes(), f"{self._name}_rows{len(symbols)}")
            yield tensor, _RowTable(symbol, around[0], offsets.shape[1], offsets)

    def _row_argument(self, step: Step, tensor: Tensor, stride: int = 1, before: int = 0) -> str:
        table, scale = self._tables[tensor], f" * {stride}" if stride > 1 else ""
        if step.images == 1:
            return _sum(table.symbol, table.above - before, f"first{scale}")
        if step.height == 1:
            return _sum(table.symbol, table.above - before, f"first * {table.pitch}" if table.pitch > 1 else "first")
        image, row = f"first / {step.height} * {table.pitch}", f"first % {step.height}{scale}"
        return _sum(table.symbol, table.above - before, image, row)

    def _operands(self, step: Step) -> list[str]:
        node, memory = step.node, self._memory
        if not step.by_rows:
            return [f"({ctext.c_type(t.dtype)} *)(arena + {memory.offset(t)})" for t in step.operands]
        windows = [(tensor, step.window(operand)) for operand, tensor in enumerate(node.activations)]
        inputs = [self._row_argument(step, tensor, window.stride[0], window.before[0]) for tensor, window in windows]
        return ["arena", *inputs, self._row_argument(step, node.output), "rows"]

    def _step_function(self, index: int, step: Step, kernel: Kernel) -> _StepFunction:
        code = self.code_of(step)
        self._helpers |= dict.fromkeys(code.helpers)
        if code.source not in self._kernels:
            self._kernel_names[kernel.name] += 1
            self._kernels[code.source] = f"{self._name}_{kernel.name}_k{self._kernel_names[kernel.name]}"
        arguments = self._operands(step) + [self.constant(values).pointer for values in code.constants]
        if step.cost.scratch:
            arguments.append(f"arena + {self._memory.scratch[index]}")
        description = ", ".join(f"layer {layer.index}, {layer.operator}" for layer in step.node.layers)
        description = f"{description or step.node.op.name}: {step.node.output.name}"
        return _StepFunction(index, description, step.by_rows, self._kernels[code.source], arguments)

    def _kernel_source(self, source: str, symbol: str) -> str:
        # Out of line, a kernel has a frame of its own, which is what the stack bound counts on.
        source = re.sub(rf"^static void {SYMBOL}\(", f"NOINLINE static void {SYMBOL}(", source, flags=re.MULTILINE)
        return self._placed(re.sub(rf"\b{SYMBOL}(?=\b|_)", symbol, source))

    def _placed(self, source: str) -> str:
        if self._options.code_section:
            source = re.sub(r"^(?=(NAKED |NOINLINE |UNUSED )?static [^=;(]*\()", "HOT ", source, flags=re.MULTILINE)
        return source.strip()

    def render(self, template: str, **values: object) -> str:
        needs = [step.kernel.needs for step in self._steps if step.kernel]
        sources = "".join([*self._helpers, *self._kernels])
        macros = ["NOINLINE", "BARRIER", "UNUSED", "PADDING_ROW"]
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
            helpers={f"TVMICRO_{digest(source)[:8].upper()}": self._placed(source) for source in self._helpers},
            kernels=(self._kernel_source(source, symbol) for source, symbol in self._kernels.items()),
            tables={table.symbol: table.offsets for table in self._tables.values()},
            steps=self._functions,
            **values,
        )
