"""Every trip of a loop reads the same weights, so on a chip whose flash waits they may be copied to RAM before it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from tvmicro.codegen.caching import bytes_read
from tvmicro.codegen.control import Construct, Repeat
from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.liveness import Liveness
from tvmicro.codegen.plan import Plan
from tvmicro.codegen.schedule import Scheduler
from tvmicro.codegen.steps import Held, Step
from tvmicro.graph import Node, constant, ops
from tvmicro.graph.rewrite import derived

_LEAST_GAIN = 0.01  # of the time
_LEAST_READ = 0.9  # of a constant, in each trip; a table that is only looked into would gain little


class _Offer(NamedTuple):
    loop: range  # from its first mark to its last
    position: int
    step: Step  # as it is with its weights in RAM
    copy: Step
    gain: float


def _offer(plan: Plan, loop: range, position: int, estimator: Estimator) -> _Offer | None:
    """For a step's largest constant."""
    step, chip = plan.steps[position], estimator.target.chip
    constants = estimator.code(step).constants
    index = max(range(len(constants)), key=lambda at: constants[at].nbytes, default=None)
    assert step.kernel
    read = bytes_read(replace(step, cost=estimator.cost(step.node, step.kernel) or step.cost), "flash_data", chip)
    if index is None or read < _LEAST_READ * constants[index].nbytes:
        return None
    weights = constant(f"{step.node.output.name}/weights", constants[index].ravel())
    node = Node(ops.Broadcast(), (weights,), (derived(weights, data=None),), step.node.layers)
    in_assembly = (kernel for kernel in estimator.kernels(node) if kernel.needs)
    copies = (Step(node, kernel, cost) for kernel in in_assembly if (cost := estimator.cost(node, kernel)))
    if not (copy := next(copies, None)):
        return None
    held = replace(step.spared("flash_data", min(weights.nbytes / read, 1)), held=Held(index, node.output))
    return _Offer(loop, position, held, copy, step.cycles - held.cycles - copy.cycles)


def _offers(plan: Plan, estimator: Estimator) -> Iterator[_Offer]:
    least = _LEAST_GAIN * plan.cycles
    for part in plan.outline:
        if isinstance(part, Construct) and isinstance(plan.steps[part.mark].node.op, Repeat):
            end = part.bodies[0][-1]
            assert isinstance(end, int)
            for position in (loop := range(part.mark, end + 1)):
                waits = plan.steps[position].wait("flash_data") * plan.steps[position].runs
                if waits > least and (offer := _offer(plan, loop, position, estimator)) and offer.gain > least:
                    yield offer


def _taken(plan: Plan, offers: Sequence[_Offer]) -> list[Step]:
    """The mark that ends a loop reads the copies, so that they last."""
    places = [[step] for step in plan.steps]
    for loop, position, step, copy, _ in offers:
        (end,) = places[loop[-1]]
        places[position], places[loop.start] = [step], [copy, *places[loop.start]]
        places[loop[-1]] = [replace(end, node=replace(end.node, inputs=(*end.node.inputs, copy.node.output)))]
    return [step for steps in places for step in steps]


def holding_weights(plan: Plan, estimator: Estimator) -> Iterator[Plan]:
    """Faster plans with the same kernels, which hold ever more weights: first those that gain most for a byte."""
    offers = sorted(_offers(plan, estimator), key=lambda offer: -offer.gain / offer.copy.node.output.nbytes)
    for count in range(1, len(offers) + 1):
        steps = _taken(plan, offers[:count])
        liveness = Liveness(replace(plan.graph, nodes=tuple(step.node for step in steps)), steps)
        plans = (Plan(liveness, schedule) for schedule in Scheduler(liveness, {}).frontier())
        yield from takewhile(lambda other: other.cycles < plan.cycles, plans)
