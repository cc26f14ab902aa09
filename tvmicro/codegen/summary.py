"""A program in the terms of its model's layers."""

from collections import Counter
from dataclasses import dataclass

from tvmicro.codegen.program import Program
from tvmicro.graph import Layer
from tvmicro.graph.nesting import all_nodes, bodies_of
from tvmicro.machine.price import Cycles

_MOST_LISTED = 5  # layers of one step; a loop that was rolled up has those of all its trips


@dataclass(frozen=True)
class StepSummary:
    """A step that runs a kernel. Its MACs are the model's own, before any channel was removed.

    In a loop, its MACs and cycles are those of all trips.
    """

    step: int
    layers: tuple[int, ...]
    operator: str
    name: str
    shape: tuple[int, ...]
    kernel: str
    macs: int
    flash: int
    estimated_cycles: int

    @property
    def label(self) -> str:
        if len(self.layers) > _MOST_LISTED:
            return f"{self.layers[0]}+{len(self.layers) - 1} more"
        return "+".join(map(str, self.layers)) or "-"


def summarize(program: Program) -> list[StepSummary]:
    work: dict[Layer, int] = {}
    for node, runs in all_nodes(program.model):
        for layer in () if bodies_of(node) else node.layers[:1]:
            work[layer] = work.get(layer, 0) + node.op.macs(node) * runs
    done = Counter[Layer]()  # a stream makes several steps of a layer, which share its MACs
    for step in program.plan.steps:
        done.update(dict.fromkeys(step.node.layers, step.node.op.macs(step.node)))
    summaries = []
    for index, step in enumerate(program.plan.steps):
        if step.kernel:
            node, layers = step.node, sorted(set(step.node.layers))
            operators = [layer.operator for layer in layers]
            own = node.op.macs(node)
            summaries.append(
                StepSummary(
                    step=index,
                    layers=tuple(layer.index for layer in layers),
                    operator="+".join(operators if len(layers) <= _MOST_LISTED else dict.fromkeys(operators))
                    or node.op.name,
                    name=layers[-1].name if layers else node.output.name,
                    shape=node.output.origin.tensor.shape if node.output.origin else node.output.shape,
                    kernel=step.kernel.name,
                    macs=own and (sum(work.get(at, 0) * own // done[at] for at in layers) or own),
                    flash=step.cost.flash,
                    estimated_cycles=round(step.cycles),
                )
            )
    return summaries


def cycles_by_cause(program: Program) -> dict[str, int]:
    """Where records gave a step's time, its causes keep their estimated shares."""
    causes = Cycles()
    for step in program.plan.steps:
        shares = step.cost.causes or Cycles(1)
        causes = causes.plus(shares, step.cycles / (shares.total or 1))
    counts = causes._asdict() | {"calls": program.plan.schedule.extra_cycles}
    return {cause: round(cycles) for cause, cycles in counts.items()}


CAUSES = {
    "execute": "executing",
    "interlock": "waiting for operands",
    "branches": "branches",
    "fetch": "waiting for code",
    "flash_data": "waiting for weights",
    "calls": "calls that save RAM",
}
