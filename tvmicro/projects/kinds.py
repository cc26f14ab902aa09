"""The applications that a project can hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tvmicro import ctext
from tvmicro.boards.board import Board
from tvmicro.boards.platform import Application, runtime_files
from tvmicro.codegen import Program
from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph, Tensor
from tvmicro.resources import render

APPLICATION_STACK = 768  # main.c, the runner's protocol, printing, and an interrupt's frame


@dataclass(frozen=True)
class Benchmark:
    """`element` is the C type that the runner sends."""

    id: str
    inputs: int
    outputs: int
    element: str

    @property
    def reconstructs(self) -> bool:
        return self.element == "float"

    def accepts(self, model: Graph) -> bool:
        if [tensor.size for tensor in (*model.inputs, *model.outputs)] != [self.inputs, self.outputs]:
            return False
        types = ("int8", "float32")
        return model.inputs[0].dtype.name in types[: 1 + self.reconstructs] and model.outputs[0].dtype.name in types

    @property
    def ram(self) -> int:
        """At most, for the sample and the input that is made from it."""
        return 2 * self.inputs * (4 if self.reconstructs else 1)


BENCHMARKS = (
    Benchmark("kws01", 490, 12, "int8_t"),
    Benchmark("ic01", 3072, 10, "uint8_t"),
    Benchmark("vww01", 27648, 2, "uint8_t"),
    Benchmark("ad01", 640, 640, "float"),
)


def _described(tensors: Sequence[Tensor]) -> str:
    return " and ".join(f"{tensor.size} {tensor.dtype}" for tensor in tensors)


def find_benchmark(model: Graph) -> Benchmark:
    for benchmark in BENCHMARKS:
        if benchmark.accepts(model):
            return benchmark
    known = ", ".join(f"{b.id} ({b.inputs} to {b.outputs})" for b in BENCHMARKS)
    raise UsageError(
        f"the model maps {_described(model.inputs)} values to {_described(model.outputs)}, which is no MLPerf Tiny "
        f"benchmark. Those take int8 values: {known}. For other models, use --kind standalone or host-driven."
    )


def check_name(name: str) -> None:
    if name.lower() in ("main", "sample", "mlperf_runner", "tvmicro") or name.lower().startswith("tvmicro_"):
        raise UsageError(f"a project has files of its own named like {name!r}. Choose another --name.")


def _application(program: Program, own: Mapping[str, str], *runtime: str) -> Application:
    model = {name: text for name, text in program.files.items() if name.endswith((".c", ".h"))}
    files = {f"src/{name}": text for name, text in {**own, **model}.items()}
    files |= runtime_files("projects/tvmicro_*.[ch]", *runtime)
    binaries = {f"src/{name}": content for name, content in program.binaries.items()}
    return Application(files, program.plan.stack + APPLICATION_STACK, binaries=binaries)


def _render(template: str, program: Program, **values: object) -> str:
    names = {"name": program.name, "prefix": program.name.upper()}
    return render(f"projects/{template}.j2", c=ctext, model=program.model, **names, **values)


def standalone(program: Program, board: Board, sample: Sequence[Array]) -> Application:
    own = {
        "main.c": _render("standalone.c", program, board=board),
        "sample.h": _render("sample.h", program, sample=sample),
    }
    return _application(program, own)


def mlperf_tiny(program: Program, benchmark: Benchmark) -> Application:
    own = {"main.c": _render("mlperf-tiny.c", program, benchmark=benchmark)}
    return _application(program, own, "projects/mlperf_runner.[ch]")
