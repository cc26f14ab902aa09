"""Picks every node's kernel, and the layouts between them, for the whole graph at once."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

from tvmicro.codegen.aliasing import Aliasing
from tvmicro.codegen.control import Mark, expected_runs
from tvmicro.codegen.estimator import Estimator, stored_in, with_layouts
from tvmicro.codegen.sharing import bulk_of, work_of
from tvmicro.codegen.steps import Step
from tvmicro.errors import UnsupportedError
from tvmicro.graph import Graph, Layout, Node, Tensor
from tvmicro.kernels import Kernel

_PLAIN = Layout()
_PROHIBITIVE = 1e9
_PRICE_SPREAD = 0.05  # so that equal layers change their minds one at a time


@dataclass(frozen=True)
class Prices:
    """In cycles: a byte of flash, and a byte of RAM that one step needs beyond `free_ram`.

    A step takes more than `scratch` bytes of scratch only where it has no choice. With `plain`, every tensor keeps the
    model's layout, which is also the smallest. With `thrifty`, kernels that only save memory are weighed too.
    """

    flash: float = 0
    ram: float = 0
    free_ram: float = 0
    scratch: float = math.inf
    plain: bool = False
    thrifty: bool = False


@dataclass(frozen=True, eq=False)
class _Choice:
    step: Step
    reads: Layout
    writes: Layout
    beside: int  # RAM that other tensors hold meanwhile
    flash: float  # less what other steps would share

    @cached_property
    def whole_ram(self) -> int:
        """What the step needs to run in one call."""
        return self._fixed_ram + sum(tensor.nbytes for tensor in self.step.operands)

    @cached_property
    def least_ram(self) -> int:
        """Roughly, when it runs by rows. A tensor in another layout then passes to its neighbour a few at a time."""
        if not self.step.by_rows:
            return self.whole_ram
        held = max(tensor.size * tensor.dtype.itemsize for tensor in self.step.operands)
        held = max(held, min(tensor.nbytes for tensor in self.step.operands))  # a chain of such steps ends somewhere
        return min(self._fixed_ram + held + 2 * self._band_size, self.whole_ram)

    @property
    def _fixed_ram(self) -> int:
        return self.beside + self.step.cost.scratch + self.step.cost.stack

    @property
    def _band_size(self) -> int:
        return self.step.cost.band * max(tensor.strides[2] for tensor in self.step.operands if len(tensor.shape) == 4)

    def ram_cycles(self, prices: Prices) -> float:
        """The price of RAM beyond what is free, and the further calls that staying near that would take."""
        if not prices.ram or self.whole_ram <= prices.free_ram:
            return 0
        cycles = prices.ram * max(self.least_ram - prices.free_ram, 0)
        if self.step.by_rows:
            bands = 1 + max(prices.free_ram - self.least_ram, 0) / self._band_size / 2
            calls = self.step.height / self.step.cost.band / bands
            cycles += calls * self.step.cost.call_cycles * self.step.runs
        return cycles


def _held_beside(graph: Graph) -> dict[Node, int]:
    """The bytes of the tensors that live through each node without being its operands."""
    beside, live = {}, {*graph.inputs, *(state.current for state in graph.states)}
    size = sum(tensor.nbytes for tensor in live)
    for node in graph.nodes:
        read = live.intersection(node.activations)
        beside[node] = size - sum(tensor.nbytes for tensor in read)
        ended = {tensor for tensor in read - graph.results if graph.consumers[tensor][-1] is node}
        size += sum(tensor.nbytes for tensor in node.outputs) - sum(tensor.nbytes for tensor in ended)
        live -= ended
        live.update(node.outputs)
    return beside


class Selector:
    def __init__(self, graph: Graph, estimator: Estimator, offered: Callable[[Node], Sequence[Kernel]]) -> None:
        self._graph, self._estimator = graph, estimator
        views = Aliasing(graph).views
        nodes = [node for node in graph.nodes if node.output not in views and not isinstance(node.op, Mark)]
        self._runs = dict(zip(graph.nodes, expected_runs(graph.nodes), strict=True))
        self._twins, self._sharers = Counter(map(work_of, nodes)), Counter(map(bulk_of, nodes))
        self._spread = {work: 1 + _PRICE_SPREAD * index / len(self._twins) for index, work in enumerate(self._twins)}
        self._beside = _held_beside(graph)
        self._laid_out = cache(stored_in)
        by_work = {work: offered(node) for work, node in {work_of(node): node for node in nodes}.items()}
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
            for writes in filter(partial(kernel.may_write, node), dict.fromkeys([_PLAIN, *wanted])):
                laid_out = with_layouts(node, kernel.reads(), writes, self._laid_out)
                if cost := self._estimator.cost(laid_out, kernel):
                    step = Step(laid_out, kernel, cost, self._runs[node])
                    shared = min(bulk.nbytes, cost.flash) if bulk and kernel.keeps_weights_apart else 0
                    flash = (cost.flash - shared) / self._twins[work] + shared / self._sharers[bulk]
                    choices.append(
                        _Choice(step, kernel.reads(), writes, self._beside[node], flash * self._spread[work])
                    )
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
                total += prices.flash * choice.flash + choice.ram_cycles(prices)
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
