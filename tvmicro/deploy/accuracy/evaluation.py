"""Runs a set of samples on a board, and keeps the tallies."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro.codegen.streaming import Streamed
from tvmicro.deploy.accuracy.results import Deviation, Evaluation, Mistake
from tvmicro.deploy.accuracy.sensitivity import before_squashing
from tvmicro.deploy.arena import Arena, Progress
from tvmicro.deploy.data import Dataset, Example
from tvmicro.deploy.samples import Converter, real
from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph, Tensor

log = logging.getLogger(__name__)

_MISTAKES = 12


@dataclass(frozen=True)
class Judging:
    """Each field is the command-line option of the same name."""

    scores: int = 0
    threshold: float | None = None
    state: str | None = None

    def __post_init__(self) -> None:
        if self.state not in (None, "reset", "carry"):
            raise UsageError(f"state is {self.state!r}. Choose reset or carry.")

    def resets(self, data: Dataset) -> bool:
        return self.state == "reset" if self.state else bool(data.labels) or not data.is_sequence


class Classifier:
    """An output as a class: the largest of its scores, one score against a threshold, or a plain number."""

    def __init__(self, model: Graph, judging: Judging) -> None:
        if judging.scores not in range(len(model.outputs)):
            raise UsageError(f"the model has no output {judging.scores}. Give --scores 0 to {len(model.outputs) - 1}.")
        self.tensor = tensor = model.outputs[judging.scores]
        self._is_number = tensor.size == 1 and tensor.dtype.kind != "f" and not tensor.quantization
        self._threshold = judging.threshold
        if tensor.size == 1 and self._threshold is None and before_squashing(model, tensor) is not tensor:
            self._threshold = 0.5
        self.count = None if self._is_number else max(tensor.size, 2)
        self.can_decide = (
            tensor.size in tensor.shape if tensor.size > 1 else self._is_number or self._threshold is not None
        )

    def require(self) -> None:
        if self.can_decide:
            return
        if self.tensor.size == 1:
            raise UsageError(
                "the model has one score, and no sigmoid. Give the --threshold above which it means class 1."
            )
        raise UsageError(
            f"the output {self.tensor.name!r} has the shape {self.tensor.shape}, so it is no score for each class. "
            "Name another with --scores, or give the expected output0 in place of labels."
        )

    def decide(self, values: Array) -> int:
        if self._is_number:
            return int(values.item())
        return int(values.argmax() if values.size > 1 else values.item() > self._threshold)

    def lead(self, values: Array, true: int) -> float:
        """Of the class that was found over the true one."""
        if values.size > 1:
            return float(values.max() - values.ravel()[true])
        return 1.0 if self._is_number else abs(float(values.item() - self._threshold))


def real_inputs(example: Example, model: Graph) -> list[Array]:
    """Integers in the data are `model`'s stored values."""
    given = zip(example.inputs, model.inputs, strict=True)
    return [values if values.dtype.kind == "f" else real(values, tensor) for values, tensor in given]


def real_samples(data: Dataset, most: int) -> list[list[Array]]:
    return [real_inputs(example, data.model) for example in data.read(data.spread(most))]


def _require_alike(model: Graph, other: Graph) -> None:
    def shapes(graph: Graph) -> list[list[tuple[int, ...]]]:
        return [[tuple(n for n in t.shape if n != 1) for t in tensors] for tensors in (graph.inputs, graph.outputs)]

    if shapes(model) != shapes(other):
        mine, theirs = (" to ".join(map(str, shapes(graph))) for graph in (model, other))
        raise UsageError(f"{model.name} goes from {mine}, and {other.name} from {theirs}. Give two forms of one model.")


def _amounts(data: Dataset, classifier: Classifier) -> list[float] | None:
    """Labels that are the values which a model with one output should give."""
    if not data.labels or data.labels.folders or classifier.can_decide or classifier.tensor.size > 1:
        return None
    try:
        amounts = [float(label.replace(",", ".")) for label in data.labels.given]
    except ValueError:
        return None
    return None if set(amounts) <= {0, 1} else amounts


class _Runner:
    def __init__(self, arena: Arena, is_reset: bool) -> None:
        self._arena, self.model = arena, arena.program.model
        self._is_reset, self._has_warned = is_reset and bool(self.model.states), False
        arena.reset()

    def run(self, sample: Sequence[Array], name: str) -> list[Array]:
        """The real outputs."""
        if self._is_reset:
            self._arena.reset()
        shaped = [values.reshape(tensor.shape) for values, tensor in zip(sample, self.model.inputs, strict=True)]
        outputs = list(map(real, self._arena.run(shaped), self.model.outputs))
        if not self._has_warned and any(np.isnan(values).any() for values in outputs):
            log.warning("%s gives NaN for %s, so the figures mean little. Check the data.", self.model.name, name)
            self._has_warned = True
        return outputs


class Tally:
    """Set up before anything is built, so that labels which do not suit the model show at once."""

    def __init__(self, data: Dataset, judging: Judging, other: Graph | None) -> None:
        if isinstance(data.model, Streamed):
            raise UsageError(
                "a stream gives what its model gives for each window. Evaluate it without --stream or --front."
            )
        self.data, self.judging = data, judging
        self._classifier = Classifier(data.model, judging)
        self._amounts = _amounts(data, self._classifier)
        self._classes: list[str] = []
        self._labels: list[int] | None = None
        if data.labels and not self._amounts:
            self._classifier.require()
            self._classes, self._labels = data.labels.numbered(self._classifier.count)
        if other:
            _require_alike(data.model, other)
        elif not (data.labels or next(data.read([0])).outputs):
            raise UsageError(
                f"{data.path} has no labels and no outputs to compare with. Give a folder for each class, a column or "
                "an array named labels, an array output0, or the float model as --against."
            )
        self._found: list[int] = []
        self._others: list[int] = []
        self._errors, self._differences = defaultdict[int, Deviation](Deviation), defaultdict[int, Deviation](Deviation)
        self._mistakes: list[Mistake] = []

    @property
    def has_classes(self) -> bool:
        return self._labels is not None

    @property
    def has_answers(self) -> bool:
        """Whether the model's output is a class."""
        return self._classifier.can_decide

    def _keep(self, example: Example, expected: str | None, found: str | None, severity: float) -> None:
        mistake = Mistake(example.name, expected, found, severity, real_inputs(example, self.data.model)[0])
        worst_first = sorted(
            [*self._mistakes, mistake], key=lambda m: -math.inf if np.isnan(m.severity) else -m.severity
        )
        self._mistakes = worst_first[:_MISTAKES]

    def _expected(self, index: int, example: Example) -> dict[int, Array]:
        def as_real(values: Array, tensor: Tensor) -> Array:
            return values.astype(float) if values.dtype.kind == "f" else real(values, tensor)

        given = {n: as_real(values, self.data.model.outputs[n]) for n, values in example.outputs.items()}
        return {self.judging.scores: np.array(self._amounts[index])} | given if self._amounts else given

    def add(self, index: int, example: Example, outputs: Sequence[Array], others: Sequence[Array]) -> None:
        errors = [self._errors[n].add(outputs[n], values) for n, values in self._expected(index, example).items()]
        differences = [self._differences[n].add(outputs[n], values) for n, values in enumerate(others)]
        scores = outputs[self.judging.scores]
        if self._classifier.can_decide:
            self._found.append(self._classifier.decide(scores))
            self._others.extend(self._classifier.decide(values) for values in others[self.judging.scores :][:1])
        if self._labels is None:
            if severity := max(errors or differences):
                self._keep(example, None, None, severity)
        elif (true := self._labels[index]) != (found := self._found[-1]):
            if found < 0 or found > 10 * len(self._classes) + 1000:
                raise UsageError(f"the model gives {found} for {example.name}, which is no class. Check --scores.")
            self._classes.extend(map(str, range(len(self._classes), found + 1)))
            self._keep(example, self._classes[true], self._classes[found], self._classifier.lead(scores, true))

    def result(self, board: str) -> Evaluation:
        confusion = None
        if self._labels is not None:
            confusion = np.zeros((len(self._classes),) * 2, int)
            np.add.at(confusion, (self._labels, self._found), 1)

        def share_like(answers: Sequence[int] | None) -> float | None:
            return float(np.mean(np.equal(answers, self._others))) if answers and self._others else None

        figures = share_like(self._found), share_like(self._labels), dict(self._differences)
        return Evaluation(board, len(self.data), self._classes, confusion, self._mistakes, dict(self._errors), *figures)


def evaluate(tally: Tally, arena: Arena, other: Arena | None, progress: Progress) -> Evaluation:
    data, is_reset = tally.data, tally.judging.resets(tally.data)
    runner, rival = _Runner(arena, is_reset), other and _Runner(other, is_reset)
    for_rival = Converter(rival.model.inputs if rival else ())
    for index, example in enumerate(data):
        progress(index, len(data))
        outputs = runner.run(data.sample(example), example.name)
        others = rival.run(for_rival(real_inputs(example, data.model)), example.name) if rival else []
        tally.add(index, example, outputs, others)
    arena.reset()
    return tally.result(arena.session.board_name)
