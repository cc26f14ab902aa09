"""The kernels that could compute a node, and their costs."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from tvmicro import kernels
from tvmicro.codegen.sharing import work_of
from tvmicro.codegen.steps import Step
from tvmicro.graph import Layout, Node, Tensor, ops
from tvmicro.graph.rewrite import derived
from tvmicro.kernels import Code, Cost, Kernel
from tvmicro.machine.registers import OutOfRegistersError
from tvmicro.targets import Target


def stored_in(tensor: Tensor, layout: Layout) -> Tensor:
    return tensor if layout == tensor.layout else derived(tensor, layout=layout)


def with_layouts(
    node: Node, reads: Layout, writes: Layout, stored_as: Callable[[Tensor, Layout], Tensor] = stored_in
) -> Node:
    inputs = (*(stored_as(tensor, reads) for tensor in node.inputs[:1]), *node.inputs[1:])
    return replace(node, inputs=inputs, outputs=(stored_as(node.output, writes), *node.outputs[1:]))


class Estimator:
    """Which kernels to weigh for a node, and what each costs. This one trusts their static estimates."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._shortlists: dict[Hashable, Sequence[Kernel]] = {}
        self._costs: dict[Hashable, Cost | None] = {}
        self._codes: dict[Hashable, Code] = {}

    def kernels(self, node: Node) -> Sequence[Kernel]:
        """`node` has plain layouts."""
        if (work := work_of(node)) not in self._shortlists:
            self._shortlists[work] = kernels.shortlist(node, self.target)
        return self._shortlists[work]

    def contenders(self, node: Node) -> Sequence[Kernel]:
        """Those that may be the fastest. Pricing the others takes time, and waits until memory is short."""
        offered = self.kernels(node)
        if not isinstance(node.op, ops.Conv | ops.Depthwise | ops.Softmax):
            return offered
        likely = [kernel for kernel in offered if not kernel.is_compact]
        if isinstance(node.op, ops.Softmax):
            likely = [kernel for kernel in likely if kernel.family != "generic"]
        # C for floats may win by what it leaves out, such as the zeros of a filter bank.
        elif node.inputs[1].dtype.kind == "i" and any(kernel.needs for kernel in offered):
            likely = [kernel for kernel in likely if kernel.needs]
        plain = with_layouts(node, Layout(), Layout())
        return likely if any(k.reads().is_plain and self.cost(plain, k) for k in likely) else offered

    def cost(self, node: Node, kernel: Kernel) -> Cost | None:
        """`node` has the layouts that the kernel would get. None rules the kernel out."""
        if (key := (work_of(node), kernel)) not in self._costs:
            with np.errstate(all="ignore"):  # weights need not be finite
                try:
                    self._costs[key] = kernel.cost(node, self.target)
                except OutOfRegistersError:  # as where a register is reserved
                    self._costs[key] = None
        return self._costs[key]

    def code(self, step: Step) -> Code:
        assert step.kernel
        if (key := (work_of(step.node), step.kernel)) not in self._codes:
            with np.errstate(all="ignore"):
                self._codes[key] = step.kernel.generate(step.node, self.target)
        return self._codes[key]

    def least_cycles(self, node: Node) -> float:
        costs = (self.cost(with_layouts(node, kernel.reads(), Layout()), kernel) for kernel in self.contenders(node))
        return min((cost.cycles for cost in costs if cost), default=math.inf)
