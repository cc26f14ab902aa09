"""Chooses each layer's precision: the least at which the accuracy holds and the model fits."""

import bisect
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from tvmicro import frontends
from tvmicro.codegen import BudgetError, Program
from tvmicro.deploy import ModelSession
from tvmicro.deploy.accuracy import Evaluation, Judging, Tally, affordable_samples, rank_layers, real_samples
from tvmicro.deploy.accuracy.evaluation import real_inputs
from tvmicro.deploy.accuracy.results import LayerError
from tvmicro.deploy.data import Dataset, Example
from tvmicro.deploy.samples import Sample
from tvmicro.deploy.session import on_host
from tvmicro.errors import Error, UnsupportedError, UsageError
from tvmicro.frontends.formats import identify
from tvmicro.graph import Graph, Layer, Tensor, ops
from tvmicro.job import Job
from tvmicro.quantization.base import Calibration, Precision, Quantizer, Recipe, asking

Watch = Callable[[str, int, int], None]  # what is being done, and how far it is
_QUANTIZERS = {"tflite": "TfliteQuantizer", "onnx": "OnnxQuantizer"}
_SINGLE_STEPS = 4  # after so many, several layers are raised at a time


@dataclass(frozen=True)
class Goals:
    """Each field is the command-line option of the same name."""

    activations: Precision = "int8"
    max_drop: float | None = None
    calibration_samples: int = 500

    def __post_init__(self) -> None:
        if self.activations not in ("int8", "int16"):
            raise UsageError(f"activations is {self.activations!r}. Choose int8 or int16.")
        if self.max_drop is not None and not 0 <= self.max_drop < 1:
            raise UsageError(f"a drop of {self.max_drop:.0%} is no limit. Write one in a hundred as 0.01 or 1%.")
        if self.calibration_samples < 1:
            raise UsageError("calibration needs samples. Give --calibration-samples 1 or more.")


class Outlier(NamedTuple):
    """A layer of the quantised model that is not in the usual precision."""

    layer: Layer
    precision: Precision
    reason: str


@dataclass(frozen=True)
class Quantized:
    """`evaluation` is of the new model against the float one, on `host`."""

    content: bytes
    before: Program
    after: Program
    evaluation: Evaluation
    outliers: Sequence[Outlier]
    calibrated_on: int


class _Trial(NamedTuple):
    recipe: Recipe
    content: bytes
    model: Graph


class _Step(NamedTuple):
    names: Sequence[str]
    precision: Precision


def drop_of(evaluation: Evaluation) -> float | None:
    """Without labels, the share of the samples whose class changes."""
    if evaluation.accuracy is not None and evaluation.against_accuracy is not None:
        return round(evaluation.against_accuracy - evaluation.accuracy, 12)
    return None if evaluation.agreement is None else round(1 - evaluation.agreement, 12)


def _readers(model: Graph, tensor: Tensor) -> Iterator[str]:
    """The layers that would round it again: as far as the next that computes."""
    for node in model.consumers[tensor]:
        yield from (layer.name for layer in node.layers)
        if isinstance(node.op, ops.Movement | ops.Pool):
            yield from _readers(model, node.output)


def _as_real(data: Dataset, model: Graph) -> Dataset:
    """For a quantised model, to which the integers in the data would be stored values."""

    def read(indices: Sequence[int]) -> Iterator[Example]:
        for example in data.read(indices):
            outputs = {index: values.astype(float) for index, values in example.outputs.items()}
            yield Example(example.name, real_inputs(example, data.model), outputs)

    return replace(data, model=model, read=read)


class _Search:
    def __init__(
        self, path: Path, job: Job, data: Dataset, judging: Judging, goals: Goals, watch: Watch, folder: Path
    ) -> None:
        self._path, self._job, self._data, self._folder = path, job, data, folder
        self._judging, self._goals, self._watch = judging, goals, watch
        self._shapes = {tensor.name: tensor.shape for tensor in job.model.inputs}
        self._indices = data.spread(goals.calibration_samples)
        self._unsupported: list[str] = []
        kind = identify(path.read_bytes(), path.suffix)
        quantizer: type[Quantizer] = getattr(import_module(f"{__package__}.{kind}"), _QUANTIZERS[kind])
        with asking(quantizer.library, path):
            self._quantizer = quantizer(path, job.model, Calibration(self._samples, judging.resets(data)), folder)
        self._float = self._load(self._quantizer.prepared)
        self._probes = real_samples(data, affordable_samples(self._float))

    def _samples(self) -> Iterator[Sample]:
        for done, example in enumerate(self._data.read(self._indices)):
            self._watch("Calibrating", done, len(self._indices))
            yield self._data.sample(example)

    def _load(self, content: bytes) -> Graph:
        (path := self._folder / self._path.name).write_bytes(content)
        return frontends.load(path, self._shapes)

    def _try(self, recipe: Recipe) -> _Trial:
        """A layer that tvmicro cannot run in integers is left in float."""
        while True:
            recipe = recipe.raised(self._unsupported, "float32")
            with asking(self._quantizer.library, self._path):
                content = self._quantizer.write(recipe)
            try:
                return _Trial(recipe, content, self._load(content))
            except UnsupportedError as error:
                names = {layer.name for node in self._float.nodes for layer in node.layers} - {*self._unsupported}
                if not (culprits := [name for name in names if f", {name!r})" in str(error)]):
                    raise
                self._unsupported += sorted(culprits)

    def _evaluate(self, trial: _Trial, original: ModelSession) -> Evaluation:
        doing = (
            f"Evaluating, with {len(trial.recipe.exceptions)} exceptions" if trial.recipe.exceptions else "Evaluating"
        )
        with on_host(trial.model) as session:
            tally = Tally(_as_real(self._data, trial.model), self._judging, self._float)
            return session.tally(tally, original, lambda done, total: self._watch(doing, done, total))

    def _rank(self, trial: _Trial) -> list[LayerError]:
        self._watch("Ranking the layers", 0, 1)
        return rank_layers(trial.model, self._float, self._probes)

    def _holds(self, evaluation: Evaluation) -> bool:
        return self._goals.max_drop is None or (drop_of(evaluation) or 0) <= self._goals.max_drop

    def _recipe(self, steps: Sequence[_Step]) -> Recipe:
        recipe = Recipe(self._goals.activations)
        for step in steps:
            recipe = recipe.raised(*step)
        return recipe

    def _next_steps(self, trial: _Trial) -> Iterator[_Step]:
        """For each layer, worst first: int16 for its output, then float for its weights, then for both."""
        for error in self._rank(trial):
            names = [layer.name for layer in error.sources] or [error.tensor.name]
            wide = [*names, *_readers(self._float, error.tensor)]
            steps = [_Step(wide, "int16"), _Step(names, "float32"), _Step(wide, "float32")]
            yield from [step for step in steps if trial.recipe.raised(*step) != trial.recipe][:1]

    def _for_accuracy(self, original: ModelSession) -> tuple[_Trial, Evaluation]:
        steps: list[_Step] = []
        trial = self._try(self._recipe(steps))
        while not self._holds(evaluation := self._evaluate(trial, original)):
            if not (more := list(self._next_steps(trial))[: 1 + len(steps) // _SINGLE_STEPS]):
                raise Error(
                    f"even with every layer that adds an error in more bits, the accuracy drops by "
                    f"{drop_of(evaluation):.2%}. Allow a larger --max-drop, or keep the float model."
                )
            steps += more
            trial = self._try(self._recipe(steps))
        for step in steps[:-1][: 2 * _SINGLE_STEPS]:  # a later step may have made it needless
            leaner = self._try(self._recipe(fewer := [other for other in steps if other is not step]))
            if leaner.recipe == trial.recipe:
                steps = fewer
            elif self._holds(found := self._evaluate(leaner, original)):
                steps, trial, evaluation = fewer, leaner, found
        return trial, evaluation

    def _compile(self, model: Graph, flash: int | None = None, ram: int | None = None) -> Program:
        options = replace(self._job.options, flash=flash, ram=ram)
        return self._job.without_board(model=model, options=options).compile("model")

    def _fits(self, trial: _Trial, budget: int) -> bool:
        self._watch("Fitting the flash", 0, 1)
        try:
            return self._compile(trial.model, budget).flash <= budget
        except BudgetError:
            return False

    def _for_flash(self, trial: _Trial, budget: int) -> _Trial:
        """int4 weights go first to the layers where they cost the least for each byte."""
        weights = {
            layer.name: node.inputs[1].size
            for node in self._float.nodes
            if isinstance(node.op, ops.Conv | ops.Dense)
            for layer in node.layers
            if layer.name not in trial.recipe.exceptions
        }

        def with_int4(names: Sequence[str]) -> _Trial:
            return self._try(
                replace(trial.recipe, exceptions={**trial.recipe.exceptions, **dict.fromkeys(names, "int4")})
            )

        if not self._fits(smallest := with_int4(list(weights)), budget):
            raise BudgetError(
                f"even with int4 weights, the model does not fit {budget:,} bytes of flash. "
                "Allow more flash, ask for fewer layers in more bits, or train a smaller model."
            )
        harm = {layer.name: error.effect**2 for error in reversed(self._rank(smallest)) for layer in error.sources}
        order = sorted(weights, key=lambda name: harm.get(name, 0) / weights[name])
        count = bisect.bisect(range(len(order)), False, 1, key=lambda n: self._fits(with_int4(order[:n]), budget))
        return with_int4(order[:count])

    def _outliers(self, trial: _Trial) -> Iterator[Outlier]:
        reasons = {"int4": "to fit the flash", "int16": "to hold the accuracy", "float32": "to hold the accuracy"}
        for node in trial.model.nodes:
            if node.layers and not isinstance(node.op, ops.Movement | ops.Convert):
                named = (x for x in node.layers if x.operator not in ("QuantizeLinear", "DequantizeLinear"))
                layer = next(named, node.layers[0])
                precision = trial.recipe[layer.name]
                if layer.name in self._unsupported:
                    yield Outlier(layer, "float32", "tvmicro has no integer kernel for it")
                elif precision != "float32" and any(tensor.dtype.kind == "f" for tensor in node.inputs):
                    yield Outlier(layer, "float32", self._quantizer.why_float(trial.recipe, layer.name))
                elif precision != trial.recipe.usual:
                    yield Outlier(layer, precision, reasons[precision])

    def run(self) -> Quantized:
        job, budgets = self._job, self._job.budgets
        with on_host(job.model) as original:
            trial, evaluation = self._for_accuracy(original)
            if budgets.flash is not None and not self._fits(trial, budgets.flash):
                trial = self._for_flash(trial, budgets.flash)
                if not self._holds(evaluation := self._evaluate(trial, original)):
                    raise Error(
                        f"with the int4 weights that fit {budgets.flash:,} bytes of flash, the accuracy drops by "
                        f"{drop_of(evaluation):.2%}. Allow more flash, or a larger --max-drop."
                    )
        self._watch("Compiling", 0, 1)
        before, after = self._compile(job.model), self._compile(trial.model, budgets.flash, budgets.ram)
        outliers = list(dict.fromkeys(self._outliers(trial)))
        return Quantized(trial.content, before, after, evaluation, outliers, len(self._indices))


def quantize(path: Path, job: Job, data: Dataset, judging: Judging, goals: Goals, watch: Watch) -> Quantized:
    """`job` has the model that is in `path`, and says what the result is to run on."""
    tally = Tally(data, judging, job.model)
    if goals.max_drop is not None and not tally.has_answers:
        raise UsageError("the model gives no class, so it has no accuracy to drop. Leave out --max-drop.")
    with tempfile.TemporaryDirectory(prefix="tvmicro-") as folder:
        return _Search(path, job, data, judging, goals, watch, Path(folder)).run()
