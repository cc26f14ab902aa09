"""For one hop, from the outputs backwards: which rows are computed, and which come from a ring."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tvmicro.codegen.streaming.timelines import Timelines
from tvmicro.graph import Array, Graph, Node, Tensor, ops

_MOST_PHASES = 8  # each takes a line's RAM again
_LEAST_SAVING = 0.2  # of a tensor's rows: less does not pay for the copies, and for kernels on smaller pieces


class History(NamedTuple):
    """The rows in `kept` are what those in `added` were, some runs ago."""

    kept: range
    added: range
    phases: int


def runs_of(mask: Array) -> list[range]:
    return [
        range(*edges) for edges in np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
    ]


def is_passage(node: Node) -> bool:
    """It hands rows on for next to nothing, so a ring before it serves its readers too."""
    return isinstance(node.op, ops.Reshape | ops.Slice | ops.Pad)


class Demand:
    def __init__(self, model: Graph, timelines: Timelines, hop: int) -> None:
        self._model, self._timelines, self._hop = model, timelines, hop
        self.computed: dict[Tensor, list[range]] = {}
        self.histories: dict[Tensor, History] = {}
        self._wanted: dict[Tensor, list[range]] = defaultdict(list)
        whole = [*model.results, *(t for node in model.nodes if node not in timelines.reaches for t in node.inputs)]
        for tensor in timelines.keys() & whole:
            self._wanted[tensor].append(timelines.all_rows(tensor))
        for node in reversed(timelines.reaches):
            wanted = self._wanted[node.output]
            for rows in dict.fromkeys(wanted) if is_passage(node) else self._settle(node.output):
                for tensor in node.activations:
                    self._wanted[tensor] += timelines.reading(node, rows)[1]
        self._settle_input(model.inputs[0])

    def _needed(self, tensor: Tensor) -> Array:
        mask = np.zeros(len(self._timelines.all_rows(tensor)), bool)
        for rows in self._wanted[tensor]:
            mask[rows.start : rows.stop] = True
        return mask

    def _settle(self, tensor: Tensor) -> list[range]:
        """After `phases` hops, the window has moved by a whole number of the tensor's rows."""
        (_, pitch, inner), needed = self._timelines[tensor], self._needed(tensor)
        shift, phases = (number // math.gcd(self._hop, pitch) for number in (self._hop, pitch))
        moving = inner.start + np.flatnonzero(needed[inner.start : inner.stop])
        if len(moving) and phases <= _MOST_PHASES:
            history, fresh = _history(int(moving[0]), int(moving[-1]) + 1, shift, phases), needed.copy()
            if history.kept:
                fresh[history.kept.start : history.kept.stop] = False
                fresh[history.added.start : history.added.stop] = True
            if fresh.sum() <= (1 - _LEAST_SAVING) * needed.sum():
                self.histories[tensor], needed = history, fresh
        self.computed[tensor] = runs_of(needed)
        return self.computed[tensor]

    def _settle_input(self, tensor: Tensor) -> None:
        length = len(self._timelines.all_rows(tensor))
        self.computed[tensor] = [range(length - self._hop, length)]
        oldest = min((rows.start for rows in self._wanted[tensor]), default=length)
        if (history := _history(oldest, length, self._hop, 1)).kept:
            self.histories[tensor] = history

    def share(self, node: Node) -> float:
        """Of the node's work on a window, the part that a hop takes."""
        if node not in self._timelines.reaches:
            return 1
        return sum(map(len, self.computed.get(node.output, ()))) / len(self._timelines.all_rows(node.output))

    @property
    def work(self) -> float:
        """In multiply-accumulates, and elements where there are none."""
        nodes = (node for node in self._model.nodes if not is_passage(node))
        return sum(self.share(node) * (node.op.macs(node) or node.output.size) for node in nodes)


def _history(oldest: int, end: int, shift: int, phases: int) -> History:
    kept = range(oldest, end - shift)
    return History(kept, range(end - min(shift, len(kept)), end), phases)
