"""How far a right result may be from the reference's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np
import pydantic

from tvmicro import reference
from tvmicro.deploy.samples import Sample
from tvmicro.graph import Array, Graph, Node, Tensor, ops
from tvmicro.graph.nesting import bodies_of

_ROUNDING = 4e-6  # of each term: about what a float32 sum of 10,000 loses
_STAIRCASES = {"ceil", "floor", "round", "sign", "floor_div", "floor_mod"}


def peak(values: Array) -> float:
    magnitudes = np.abs(values.astype(float))
    return float(magnitudes[np.isfinite(magnitudes)].max(initial=0))


class Tolerance(pydantic.BaseModel, extra="forbid", frozen=True):
    """An element may be off by `atol` + `rtol_of_peak` × its tensor's largest magnitude."""

    atol: float = 0
    rtol_of_peak: float = 0

    def allowed(self, expected: Array) -> float:
        return self.atol + self.rtol_of_peak * peak(expected)


FLOAT_TOLERANCE = Tolerance(rtol_of_peak=1e-4)


class Shake:
    """Moves floats as rounding might have: each by itself, and all of one array together."""

    def __init__(self, seed: int, direction: int) -> None:
        self._rng, self._reach = np.random.default_rng(seed), direction * _ROUNDING

    def __call__(self, values: Array) -> Array:
        if values.dtype.kind != "f":
            return values
        moves = self._rng.choice([-1, 1]) + self._rng.uniform(-1, 1, values.shape)
        with np.errstate(all="ignore"):
            return np.asarray(values + self._reach * moves * np.abs(values), values.dtype)


def shakes() -> list[Shake]:
    """In opposite pairs, so that a value near a tie is moved across it."""
    return [Shake(seed, direction) for seed in range(2) for direction in (1, -1)]


def distance(values: Array, others: Array) -> float:
    with np.errstate(invalid="ignore"):
        return peak(values.astype(float) - others)


def _rounded(tensors: Iterable[Tensor]) -> dict[Tensor, Tolerance]:
    """For those that were made from floats, which sums in another order would change."""
    return {
        t: Tolerance(atol=1) if t.quantization else FLOAT_TOLERANCE
        for t in tensors
        if t.quantization or t.dtype.kind == "f"
    }


def _inexact(model: Graph, given: Iterable[Tensor] = ()) -> dict[Tensor, Tolerance]:
    """Integers are exact, unless they were rounded from floats. `given` are the inputs and states that are not."""
    tolerances = _rounded(given)
    for node in model.nodes:
        is_inexact = any(tensor in tolerances for tensor in node.inputs)
        for body in bodies_of(node):
            carries = is_inexact or _rounds_its_results(body)
            tolerances |= (inner := _inexact(body, body.inputs if carries else ()))
            is_inexact |= bool(inner)
        if is_inexact:
            tolerances |= _rounded(node.outputs)
        elif not isinstance(node.op, ops.Convert | ops.Reshape | ops.Transpose):
            tolerances |= _rounded(tensor for tensor in node.outputs if tensor.dtype.kind == "f")
    return tolerances


@lru_cache(maxsize=256)  # or each level of nesting would double the work
def _rounds_its_results(body: Graph) -> bool:
    return not _inexact(body).keys().isdisjoint(body.outputs)


class Allowances:
    """The errors that a model's tensors may have on some samples. Each is the largest over all runs."""

    def __init__(self, model: Graph, samples: Sequence[Sample]) -> None:
        self._model, self._samples, first_run = model, samples, _inexact(model)
        self._inexact = _inexact(model, (state.current for state in model.states if state.following in first_run))

    def _traces(self) -> Iterator[Mapping[Tensor, Array]]:
        interpreter = reference.Interpreter(self._model)
        return (interpreter.trace(*sample) for sample in self._samples)

    @cached_property
    def _by_peak(self) -> dict[Tensor, float]:
        allowed = dict.fromkeys(self._inexact, 0.0)
        for trace in self._traces():
            allowed = {t: max(allowed[t], tolerance.allowed(trace[t])) for t, tolerance in self._inexact.items()}
        return allowed

    def _is_smooth(self, node: Node) -> bool:
        """A staircase would make a whole step of the shaking, and so excuse any error of a step."""
        return node.op.name not in _STAIRCASES and any(tensor in self._inexact for tensor in node.outputs)

    @cached_property
    def _by_inputs(self) -> dict[Tensor, float]:
        allowed = dict.fromkeys(self._inexact, 0.0)
        for trace in self._traces():
            for shake in shakes():
                shaken = dict(trace)
                for node in filter(self._is_smooth, self._model.nodes):
                    inputs = [tensor.value if tensor.is_constant else shake(shaken[tensor]) for tensor in node.inputs]
                    shaken.update(zip(node.outputs, reference.evaluate(node, inputs), strict=True))
                allowed = {t: max(most, distance(shaken[t], trace[t])) for t, most in allowed.items()}
        return allowed

    def usual(self, tensor: Tensor) -> float:
        """By the tensor's own peak."""
        return self._by_peak[tensor] if tensor in self._inexact else 0

    def utmost(self, tensor: Tensor) -> float:
        """Also by what it is made from: of a sum that cancels, only the rounding of its terms is left.

        The first call runs the reference five times over.
        """
        return max(self._by_peak[tensor], self._by_inputs[tensor]) if tensor in self._inexact else 0
