"""A model that was trained on windows, as one that takes a hop at a time. See docs/streaming.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np

from tvmicro import reference
from tvmicro.codegen.streaming.demand import Demand, is_passage
from tvmicro.codegen.streaming.front import hop_of, joined
from tvmicro.codegen.streaming.hops import in_hops, silence
from tvmicro.codegen.streaming.timelines import Timelines
from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph, Layer, Tensor
from tvmicro.graph.verify import verify

_NEAR_HOPS = 16  # how far to look for a better hop


@dataclass(frozen=True, eq=False, kw_only=True)
class Streamed(Graph):
    """Each run gives what `original` gives for the window that ends with `newest`: the input, or its features."""

    original: Graph
    axis: int
    newest: Tensor

    @property
    def hop(self) -> int:
        return self.newest.shape[self.axis]

    @property
    def window(self) -> int:
        return self.original.inputs[0].shape[self.axis]

    @property
    def has_front(self) -> bool:
        return self.newest is not self.inputs[0]

    @cached_property
    def _timelines(self) -> Timelines:
        return Timelines(self.original, self.axis)

    def _demand(self, hop: int) -> Demand:
        return Demand(self.original, self._timelines, hop)

    @cached_property
    def shares(self) -> dict[Layer, float]:
        """Of each layer's work on a window, the part that a hop takes."""
        demand, nodes = self._demand(self.hop), self.original.nodes
        return {node.layers[0]: demand.share(node) for node in nodes if node.layers and not is_passage(node)}

    @cached_property
    def cheaper_hop(self) -> int | None:
        """The nearest that takes less work both for each run and for each step of the input."""
        work = self._demand(self.hop).work
        near = range(max(self.hop - _NEAR_HOPS, 1), min(self.hop + _NEAR_HOPS, 2 * self.hop, self.window) + 1)
        ordered = sorted(near, key=lambda hop: (abs(hop - self.hop), hop))
        return next((hop for hop in ordered if self._demand(hop).work < 0.98 * work * min(hop / self.hop, 1)), None)


class Windows:
    """Runs the original model on each whole window, in NumPy."""

    def __init__(self, model: Streamed) -> None:
        self._model, self._interpreter = model, reference.Interpreter(model.original)
        self._window = silence(model.original.inputs[0])

    def run(self, trace: Mapping[Tensor, Array]) -> list[Array]:
        """Given the tensors of the stream's next run."""
        model, newest = self._model, trace[self._model.newest]
        self._window = np.concatenate([self._window, newest], model.axis).take(range(-model.window, 0), model.axis)
        return self._interpreter.run(self._window, *(trace[tensor] for tensor in model.inputs[1:]))


def stream(model: Graph, hop: int | None = None, axis: int | None = None, front: Graph | None = None) -> Graph:
    """With nothing asked for, the model itself."""
    if hop is None and front is None:
        if axis is not None:
            raise UsageError("--stream-axis is for a stream. Give --stream or --front as well.")
        return model
    if isinstance(model, Streamed) or not model.inputs:
        raise UsageError("the model has no window to stream. Give the model as it was trained.")
    window, axis = model.inputs[0], 1 if axis is None else axis
    if not isinstance(axis, Integral) or not -len(window.shape) <= axis < len(window.shape):
        raise UsageError(
            f"input 0 is {window.shape}, which has no axis {axis!r}. Name its time axis with --stream-axis."
        )
    axis = int(axis) % len(window.shape)
    if front:
        if (fitting := hop_of(front, window, axis)) != (hop or fitting):
            raise UsageError(f"the front end gives a hop of {fitting}, not {hop}. Leave out --stream.")
        hop = fitting
    if not isinstance(hop, Integral) or not 1 <= hop <= window.shape[axis]:
        raise UsageError(
            f"{hop!r} is no hop for input 0, {window.shape}, whose axis {axis} has {window.shape[axis]:,} steps. "
            "Give from 1 to that many, or name another time axis with --stream-axis."
        )
    timelines = Timelines(model, axis)
    hops = in_hops(model, timelines, Demand(model, timelines, int(hop)))
    whole = joined(front, hops) if front else hops
    verify(whole)
    parts = whole.name, whole.inputs, whole.outputs, whole.nodes, whole.states
    return Streamed(*parts, original=model, axis=axis, newest=hops.inputs[0])
