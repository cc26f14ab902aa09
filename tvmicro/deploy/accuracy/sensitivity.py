"""Which layers of a quantised model cost the most accuracy, worked out in the NumPy reference.

The two models need not share names or even a format: each integer tensor is paired with the float one that it is most
like. Each layer then starts again from the float model's values, so that no error is counted twice.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tvmicro import reference
from tvmicro.deploy.accuracy.results import Deviation, LayerError
from tvmicro.deploy.samples import Converter, quantized, real
from tvmicro.graph import Array, Graph, Node, Tensor, ops

_LEAST_SAMPLES, _MOST_SAMPLES, _WORK = 4, 32, 3e9  # the last in MACs
_ALIKE = 0.5  # a relative error; the results of different operators are paired only below it
_COMPARED = 2048  # elements of a tensor, to find its twin
_FLOAT_NOISE = 1e-5

Trace = dict[Tensor, Array]


def before_squashing(model: Graph, output: Tensor) -> Tensor:
    """What goes into a last softmax or sigmoid, which would hide an error until it changes the answer."""
    tensor = output
    while (node := model.producers.get(tensor)) and isinstance(node.op, ops.Convert | ops.Reshape):
        tensor = node.inputs[0]
    return node.inputs[0] if node and node.op.name in ("softmax", "sigmoid") else output


def affordable_samples(model: Graph) -> int:
    """Every layer's error goes through the rest of the model, for each."""
    work = sum(node.op.macs(node) + 50 * node.output.size + 50_000 for node in model.nodes) * len(model.nodes) / 2
    return int(np.clip(_WORK / max(work, 1), _LEAST_SAMPLES, _MOST_SAMPLES))


def _relative(found: Sequence[Array], expected: Sequence[Array], stride: int = 1) -> float:
    deviation = Deviation()
    for values, others in zip(found, expected, strict=True):
        deviation.add(values.ravel()[::stride].astype(float), others.ravel()[::stride].astype(float))
    return np.inf if np.isnan(deviation.relative) else deviation.relative


def _stored(values: Array, tensor: Tensor) -> Array:
    values = values.reshape(tensor.shape)
    return quantized(np.nan_to_num(values), tensor)[0] if tensor.quantization else values.astype(tensor.dtype)


def _apply(node: Node, trace: Mapping[Tensor, Array]) -> list[Array]:
    return reference.evaluate(node, node.arguments(trace))


def _is_real(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "f" or bool(tensor.quantization)


class _Comparison:
    def __init__(self, model: Graph, original: Graph, samples: Sequence[Sequence[Array]]) -> None:
        def traces(graph: Graph) -> list[Trace]:
            convert = Converter(graph.inputs)
            shaped = ([x.reshape(t.shape) for x, t in zip(sample, graph.inputs, strict=True)] for sample in samples)
            return [reference.Interpreter(graph).trace(*convert(sample)) for sample in shaped]

        self._model, self._original = model, original
        self._ours, self._theirs = traces(model), traces(original)
        self._judged = [before_squashing(original, tensor) for tensor in original.outputs if _is_real(tensor)]
        self._twins = dict(zip(model.inputs, original.inputs, strict=True))
        self._by_size: dict[int, list[Tensor]] = defaultdict(list)
        for tensor in filter(_is_real, (*original.inputs, *original.producers)):
            self._by_size[tensor.size].append(tensor)

    def _truth(self, tensor: Tensor) -> list[Array]:
        return [real(trace[tensor], tensor) for trace in self._theirs]

    def _find_twin(self, node: Node, found: Sequence[Array]) -> Tensor | None:
        stride, taken = node.output.size // _COMPARED | 1, set(self._twins.values())

        def distance(tensor: Tensor) -> tuple[float, bool]:
            source = self._original.producers.get(tensor)
            is_kin = bool(source and source.op.name == node.op.name and tensor not in taken)
            error = _relative(found, self._truth(tensor), stride)
            return error if error < _ALIKE or is_kin else np.inf, not is_kin

        distances = {tensor: distance(tensor) for tensor in self._by_size[node.output.size]}
        best = min(distances, key=distances.__getitem__, default=None)
        return best if best and distances[best][0] < np.inf else None

    def _ideal(self, node: Node, twin: Tensor) -> list[Array]:
        """What the float layer makes of the very inputs that the integer one had."""
        source = self._original.producers.get(twin)
        given = {self._twins.get(tensor): tensor for tensor in node.activations}
        if not source or source.output is not twin or twin in given:
            if len(node.activations) == 1 and twin in given:
                return [real(trace[given[twin]], given[twin]) for trace in self._ours]
            return self._truth(twin)
        results = []
        for ours, theirs in zip(self._ours, self._theirs, strict=True):
            inputs = {t: _stored(real(ours[given[t]], given[t]), t) for t in source.activations if t in given}
            results.append(real(_apply(source, theirs | inputs)[0], twin))
        return results

    def _effect(self, twin: Tensor, errors: Sequence[Array]) -> float:
        """On the float model's outputs, of these errors in one of its tensors."""
        found, expected = [], []
        for trace, error in zip(self._theirs, errors, strict=True):
            changed = {twin: _stored(real(trace[twin], twin) + error.reshape(twin.shape), twin)}
            for node in self._original.nodes:
                if not changed.keys().isdisjoint(node.inputs):
                    changed.update(zip(node.outputs, _apply(node, trace | changed), strict=True))
            for tensor in [t for t in self._judged if t in changed] or [twin]:
                found.append(real(changed[tensor], tensor))
                expected.append(real(trace[tensor], tensor))
        return _relative(found, expected)

    def _error(self, node: Node | None, tensor: Tensor, ideal: Sequence[Array]) -> Iterator[LayerError]:
        twin, found = self._twins[tensor], [real(trace[tensor], tensor) for trace in self._ours]
        if (own := _relative(found, ideal)) > _FLOAT_NOISE:
            effect = self._effect(twin, [x.ravel() - y.ravel() for x, y in zip(found, ideal, strict=True)])
            source = self._original.producers.get(twin)
            layers, sources = (sorted(set(x.layers)) if x else [] for x in (node, source))
            yield LayerError(layers, sources, twin, own, effect)

    def errors(self) -> Iterator[LayerError]:
        for tensor in filter(_is_real, self._model.inputs):
            yield from self._error(None, tensor, self._truth(self._twins[tensor]))
        for node in self._model.nodes:
            for trace in self._ours:
                trace.update(zip(node.outputs, _apply(node, trace), strict=True))
            found = [real(trace[node.output], node.output) for trace in self._ours]
            if _is_real(node.output) and (twin := self._find_twin(node, found)):
                ideal = self._ideal(node, twin)
                self._twins[node.output] = twin
                yield from self._error(node, node.output, ideal)
                for trace, values in zip(self._ours, self._truth(twin), strict=True):
                    trace[node.output] = _stored(values, node.output)


def rank_layers(model: Graph, original: Graph, samples: Sequence[Sequence[Array]]) -> list[LayerError]:
    """Those that add any error, the worst first. `samples` are real values, and each starts from the initial state."""
    return sorted(_Comparison(model, original, samples).errors(), key=lambda layer: -layer.effect)
