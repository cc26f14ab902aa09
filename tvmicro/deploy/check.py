"""The board against the NumPy reference: every run's outputs, and the tensors inside some runs."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tvmicro import reference
from tvmicro.codegen.steps import StepCall
from tvmicro.codegen.streaming import Streamed, Windows
from tvmicro.deploy.arena import Arena, Progress
from tvmicro.deploy.tolerance import FLOAT_TOLERANCE, Allowances
from tvmicro.deploy.vectors import Vectors
from tvmicro.graph import Array, Graph, Layer, Node, Origin, Tensor
from tvmicro.graph.nesting import all_nodes, bodies_of

log = logging.getLogger(__name__)

_INNER_BYTES = 200_000  # read back to compare the inside of runs: twenty seconds at 115,200 baud


@dataclass(frozen=True)
class Difference:
    """`step` is None for an output of the model. `wrong` and `compared` count elements."""

    run: int
    step: int | None
    layers: tuple[Layer, ...]
    where: str
    against: str
    wrong: int
    compared: int
    largest: float

    def __str__(self) -> str:
        return (
            f"{self.where} differs from {self.against} in run {self.run}: "
            f"{self.wrong:,} of {self.compared:,} values, by up to {self.largest:g}"
        )


@dataclass(frozen=True)
class CheckReport:
    """`errors` has the largest error of each step that was reached, in the `inner_runs` that were looked into.

    It is None for a step that only begins a layer, and is checked through the steps that finish it.
    """

    runs: int
    inner_runs: int
    errors: Mapping[int, float | None]
    difference: Difference | None

    @property
    def passed(self) -> bool:
        return self.difference is None


def _compare(got: Array, want: Array, allowed: float) -> tuple[int, int, float]:
    """How many elements are wrong, of how many, and the largest error."""
    got, want = got.astype(float).ravel(), want.astype(float).ravel()
    with np.errstate(invalid="ignore"):
        errors = np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, np.abs(got - want))
    return int(np.count_nonzero(~(errors <= allowed))), errors.size, float(errors.max(initial=0))


def _warn_of_nan(model: Graph, trace: Mapping[Tensor, Array]) -> bool:
    """NaN matches NaN, which proves little, and a maximum or a clamp may either keep it or drop it."""
    for node, _ in all_nodes(model):
        if node.output.dtype.kind == "f" and np.isnan(trace[node.output]).any():
            log.warning(
                "On these inputs %s gives NaN, and what follows from that is undefined. Give vectors of real data.",
                _where(node),
            )
            return True
    return False


def _where(node: Node) -> str:
    return " with ".join(map(str, node.layers)) or repr(node.output.name)


class _Check:
    def __init__(self, arena: Arena, vectors: Vectors, progress: Progress) -> None:
        self._arena, self._vectors, self._progress = arena, vectors, progress
        self._model, self._plan = arena.program.model, arena.plan
        self._allowances = Allowances(self._model, vectors.samples)
        self._carried = {t for node, _ in all_nodes(self._model) for body in bodies_of(node) for t in body.inputs}
        self._errors: dict[int, float | None] = {}
        inner_bytes = sum(t.nbytes * step.runs for step in self._plan.steps if step.kernel for t in step.node.outputs)
        self._inner_runs = min(len(vectors.samples), max(_INNER_BYTES // max(inner_bytes, 1), 1))
        self._done, self._total = 0, len(vectors.samples) + self._inner_runs * arena.expected_calls

    def _advance(self) -> None:
        self._done += 1
        self._progress(self._done, max(self._total, self._done))

    def _judge(self, got: Array, want: Array, tensor: Tensor, least: float = 0) -> tuple[int, int, float]:
        result = _compare(got, want, max(self._allowances.usual(tensor), least))
        return _compare(got, want, max(self._allowances.utmost(tensor), least)) if result[0] else result

    def _against_vectors(self, got: Array, stored: Array, run: int, tensor: Tensor) -> tuple[int, int, float]:
        if tolerance := self._vectors.tolerance:
            return _compare(got, stored[run], tolerance.allowed(stored))
        if got.dtype.kind == "f":
            return self._judge(got, stored[run], tensor, FLOAT_TOLERANCE.allowed(stored))
        return _compare(got, stored[run], 0)

    def _traces(self) -> Iterator[tuple[int, Mapping[Tensor, Array]]]:
        """Starts the board and the reference afresh, and runs the reference."""
        self._arena.reset()
        interpreter = reference.Interpreter(self._model)
        return enumerate(interpreter.trace(*sample) for sample in self._vectors.samples)

    def _outputs(self) -> Iterator[Difference]:
        has_warned, windows = False, Windows(self._model) if isinstance(self._model, Streamed) else None
        for run, trace in self._traces():
            has_warned = has_warned or _warn_of_nan(self._model, trace)
            results = self._arena.run(self._vectors.samples[run])
            self._advance()
            originals = windows.run(trace) if windows else None
            for index, (tensor, got) in enumerate(zip(self._model.outputs, results, strict=True)):
                want = tensor.value if tensor.is_constant else trace[tensor]
                verdicts = {"the reference": self._judge(got, want, tensor)}
                if originals:
                    verdicts["the original model on its window"] = self._judge(got, originals[index], tensor)
                if (stored := self._vectors.outputs.get(index)) is not None:
                    verdicts["the vectors"] = self._against_vectors(got, stored, run, tensor)
                for against, result in verdicts.items():
                    if result[0]:
                        yield Difference(run, None, (), f"output {index} ({tensor.name!r})", against, *result)

    def _inside(self, run: int, trace: Mapping[Tensor, Array]) -> Iterator[Difference]:
        self._arena.write_inputs(self._vectors.samples[run])
        made = Counter[StepCall]()
        for call in self._arena.calls():
            self._arena.make(call)
            self._advance()
            step, visit = self._plan.steps[call.step], made[call]
            made[call] += 1
            for tensor in step.node.outputs:
                origin = tensor.origin or Origin(tensor)
                source, nth = (origin.trips[visit], 0) if origin.trips else (origin.tensor, visit)
                nth, time = divmod(nth, len(origin.steps or [0]))
                visits = source.value if source.is_constant else trace.get(source, np.zeros(0))
                # An inner loop's first values are copied once for all its trips, and traced in each.
                if nth >= visits.size // source.size or (source in self._carried and step.runs > 1):
                    self._errors.setdefault(call.step, None)
                    continue
                want = visits.reshape(-1, *source.shape)[nth]
                want = want[:, origin.steps[time]] if origin.steps else want
                want = want[..., origin.channels] if origin.channels else want
                want = want[:, : origin.corner[0], : origin.corner[1]] if origin.corner else want
                rows = range(call.first, call.first + call.rows) if step.by_rows else None
                want = want.reshape(step.images * step.height, -1)[rows] if rows else want
                result = self._judge(self._arena.read(tensor, rows), want, source)
                self._errors[call.step] = max(self._errors.get(call.step) or 0, result[2])
                if result[0]:
                    node = self._model.producers[source] if origin.trips else step.node
                    where = _where(node) + (f", in trip {visit} of its loop," if step.runs > 1 else "")
                    yield Difference(run, call.step, node.layers, where, "the reference", *result)

    def report(self) -> CheckReport:
        difference = next(self._outputs(), None)
        chosen = {*range(self._inner_runs), difference.run if difference else 0}
        for run, trace in self._traces():
            if run not in chosen:
                self._arena.run(self._vectors.samples[run])
            elif inner := next(self._inside(run, trace), None):
                difference = inner
                break
            if run == max(chosen):
                break
        self._arena.reset()
        return CheckReport(len(self._vectors.samples), len(chosen), self._errors, difference)


def check(arena: Arena, vectors: Vectors, progress: Progress) -> CheckReport:
    return _Check(arena, vectors, progress).report()
