"""Picks every node's kernel, and the layouts between them, for the whole graph at once."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tvmicro import kernels
from tvmicro.codegen.aliasing import Aliasing
from tvmicro.codegen.steps import Step
from tvmicro.errors import UnsupportedError
from tvmicro.graph import Graph, Layout, Node, Tensor
from tvmicro.graph.rewrite import derived
from tvmicro.kernels import Cost, Kernel
from tvmicro.targets import Target

_PLAIN = Layout()
_PROHIBITIVE = 1e9
_PRICE_SPREAD = 0.05  # so that equal layers change their minds one at a time


class Estimator:
    """Which kernels to weigh for a node, and what each costs. This one trusts their static estimates."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._shortlists: dict[Hashable, Sequence[Kernel]] = {}
        self._costs: dict[Hashable, Cost] = {}

    def kernels(self, node: Node) -> Sequence[Kernel]:
        """`node` has plain layouts."""
        if (work := _work(node)) not in self._shortlists:
            self._shortlists[work] = kernels.shortlist(node, self.target)
        return self._shortlists[work]

    def cost(self, node: Node, kernel: Kernel) -> Cost | None:
        """`node` has the layouts that the kernel would get. None rules the kernel out."""
        if (key := (_work(node), kernel)) not in self._costs:
            self._costs[key] = kernel.cost(node, self.target)
        return self._costs[key]

    def least_cycles(self, node: Node) -> float:
        costs = (self.cost(with_layouts(node, kernel.reads(), _PLAIN), kernel) for kernel in self.kernels(node))
        return min((cost.cycles for cost in costs if cost), default=math.inf)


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


def _stored_as(tensor: Tensor, layout: Layout) -> Tensor:
    return tensor if layout == tensor.layout else derived(tensor, layout=layout)


def with_layouts(
    node: Node, reads: Layout, writes: Layout, stored_as: Callable[[Tensor, Layout], Tensor] = _stored_as
) -> Node:
    inputs = (*(stored_as(tensor, reads) for tensor in node.inputs[:1]), *node.inputs[1:])
    return replace(node, inputs=inputs, outputs=(stored_as(node.output, writes), *node.outputs[1:]))


def _least_ram(step: Step) -> int:
    """Roughly what the step needs when its output takes the place of its input as early as it can."""
    sizes = [tensor.nbytes for tensor in step.operands]
    tensors = max(sizes) + 2 * step.cost.band * step.node.output.strides[2] if step.by_rows else sum(sizes)
    return min(tensors, sum(sizes)) + step.cost.scratch + step.cost.stack


def _work(node: Node) -> Hashable:
    """Nodes that agree in this have the same choices, and share their code and constants."""
    operands = (
        t if t.is_constant else (t.shape, t.dtype, t.quantization, t.layout) for t in (*node.inputs, *node.outputs)
    )
    return (node.op, *operands)


def _bulk(node: Node) -> Tensor | None:
    return max((tensor for tensor in node.inputs if tensor.is_constant), key=lambda tensor: tensor.nbytes, default=None)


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
        nodes = [node for node in graph.nodes if node.output not in views]
        self._twins, self._sharers = Counter(map(_work, nodes)), Counter(map(_bulk, nodes))
        self._spread = {work: 1 + _PRICE_SPREAD * index / len(self._twins) for index, work in enumerate(self._twins)}
        self._laid_out = cache(_stored_as)
        by_work = {work: estimator.kernels(node) for work, node in {_work(node): node for node in nodes}.items()}
        self._kernels = {node: by_work[_work(node)] for node in nodes}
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
        choices, work, bulk = [], _work(node), _bulk(node)
        for kernel in self._kernels[node]:
            if kernel.reads() != _PLAIN and node not in self._feeder:
                continue
            for writes in filter(kernel.writes, dict.fromkeys([_PLAIN, *wanted])):
                laid_out = with_layouts(node, kernel.reads(), writes, self._laid_out)
                if cost := self._estimator.cost(laid_out, kernel):
                    step = Step(laid_out, kernel, cost)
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
                total = choice.step.cost.cycles + (before[choice.reads][0] if before else 0)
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


def kernel_flash(steps: Sequence[Step]) -> int:
    """Estimated, with what several steps share counted once."""
    total, seen = 0, set[Hashable]()
    for step in steps:
        if step.kernel:
            work, bulk = (_work(step.node), step.kernel), _bulk(step.node)
            shared = bulk.nbytes if bulk and step.kernel.keeps_weights_apart and (bulk, step.kernel) in seen else 0
            total += 0 if work in seen else max(step.cost.flash - shared, 0)
            seen.update((work, (bulk, step.kernel)))
    return total
