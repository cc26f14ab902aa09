"""Picks every node's kernel, and the layouts between them, for the whole graph at once."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cache

from tvmicro.codegen.aliasing import Aliasing
from tvmicro.codegen.control import Mark, expected_runs
from tvmicro.codegen.estimator import Estimator, stored_in, with_layouts
from tvmicro.codegen.sharing import bulk_of, work_of
from tvmicro.codegen.steps import Step
from tvmicro.errors import UnsupportedError
from tvmicro.graph import Graph, Layout, Node, Tensor

_PLAIN = Layout()
_PROHIBITIVE = 1e9
_PRICE_SPREAD = 0.05  # so that equal layers change their minds one at a time


@dataclass(frozen=True)
class Prices:
    """In cycles: a byte of flash, and a byte of RAM that one step needs beyond `free_ram`.

    A step takes more than `scratch` bytes of scratch only where it has no choice. With `plain`, every tensor keeps the
    model's layout, which is also the smallest.
    """

    flash: float = 0
    ram: float = 0
    free_ram: float = 0
    scratch: float = math.inf
    plain: bool = False


def _least_ram(step: Step) -> int:
    """Roughly what the step needs when its output takes the place of its input as early as it can."""
    sizes = [tensor.nbytes for tensor in step.operands]
    tensors = max(sizes) + 2 * step.cost.band * step.node.output.strides[2] if step.by_rows else sum(sizes)
    return min(tensors, sum(sizes)) + step.cost.scratch + step.cost.stack


@dataclass(frozen=True, eq=False)
class _Choice:
    step: Step
    reads: Layout
    writes: Layout
    ram: int
    flash: float  # less what other steps would share


class Selector:
    def __init__(self, graph: Graph, estimator: Estimator) -> None:
        self._graph, self._estimator = graph, estimator
        views = Aliasing(graph).views
        nodes = [node for node in graph.nodes if node.output not in views and not isinstance(node.op, Mark)]
        self._runs = dict(zip(graph.nodes, expected_runs(graph.nodes), strict=True))
        self._twins, self._sharers = Counter(map(work_of, nodes)), Counter(map(bulk_of, nodes))
        self._spread = {work: 1 + _PRICE_SPREAD * index / len(self._twins) for index, work in enumerate(self._twins)}
        self._laid_out = cache(stored_in)
        by_work = {work: estimator.kernels(node) for work, node in {work_of(node): node for node in nodes}.items()}
        self._kernels = {node: by_work[work_of(node)] for node in nodes}
        # Only a tensor that passes from one kernel to one other may leave the model's layout.
        self._feeder = {
            reader: node
            for node in nodes
            if (reader := graph.sole_consumer(node.output)) in self._kernels
            and reader
            and [at for at, tensor in enumerate(reader.inputs) if tensor is node.output] == [0]
        }
        self._choices = {node: self._list_choices(node) for node in nodes}
        if stuck := [node for node in nodes if not any(c.reads == c.writes == _PLAIN for c in self._choices[node])]:
            raise UnsupportedError(
                f"{', '.join(map(str, node.layers)) or node.op.name}: no kernel computes {node.op.name} on "
                f"{', '.join(tensor.dtype.name for tensor in node.inputs)}. Convert the model to int8 or float32."
                for node in stuck
            )

    def _list_choices(self, node: Node) -> list[_Choice]:
        reader = self._graph.sole_consumer(node.output)
        wanted = [k.reads() for k in self._kernels[reader]] if reader and self._feeder.get(reader) is node else []
        choices, work, bulk = [], work_of(node), bulk_of(node)
        for kernel in self._kernels[node]:
            if kernel.reads() != _PLAIN and node not in self._feeder:
                continue
            for writes in filter(kernel.writes, dict.fromkeys([_PLAIN, *wanted])):
                laid_out = with_layouts(node, kernel.reads(), writes, self._laid_out)
                if cost := self._estimator.cost(laid_out, kernel):
                    step = Step(laid_out, kernel, cost, self._runs[node])
                    shared = min(bulk.nbytes, cost.flash) if bulk and kernel.keeps_weights_apart else 0
                    flash = (cost.flash - shared) / self._twins[work] + shared / self._sharers[bulk]
                    choices.append(_Choice(step, kernel.reads(), writes, _least_ram(step), flash * self._spread[work]))
        return choices

    def select(self, prices: Prices) -> list[Step]:
        """The steps with the least sum of time and priced memory."""
        best: dict[Node, dict[Layout, tuple[float, _Choice]]] = {}
        for node, choices in self._choices.items():
            before = best[self._feeder[node]] if node in self._feeder else None
            best[node] = {}
            for choice in choices:
                if (before is not None and choice.reads not in before) or (prices.plain and choice.writes != _PLAIN):
                    continue
                total = choice.step.cycles + (before[choice.reads][0] if before else 0)
                total += prices.flash * choice.flash + prices.ram * max(choice.ram - prices.free_ram, 0)
                total += _PROHIBITIVE * max(choice.step.cost.scratch - prices.scratch, 0)
                if choice.writes not in best[node] or total < best[node][choice.writes][0]:
                    best[node][choice.writes] = total, choice

        layouts: dict[Tensor, Layout] = {}
        steps = []
        for node in reversed(self._graph.nodes):
            if node not in best:
                steps.append(Step(node))
                continue
            _, choice = best[node][layouts.get(node.output, _PLAIN)]
            if node in self._feeder:
                layouts[node.inputs[0]] = choice.reads
            steps.append(choice.step)
        return steps[::-1]
