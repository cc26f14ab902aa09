"""Where a program's time goes, by operator, and why its slow layers have no faster kernel."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tvmicro import kernels
from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.program import Program
from tvmicro.codegen.steps import Step
from tvmicro.codegen.summary import StepSummary
from tvmicro.graph import Layout, Node, ops
from tvmicro.graph.rewrite import derived
from tvmicro.kernels import Kernel
from tvmicro.targets import Feature, Target, find_target

_SLOW_SHARE = 0.05  # of the time, from which a layer is worth a word
_CLEARLY = 1.2  # times as fast
_WAITING_SHARE = 0.3
_FALLBACKS = ("conv_c", "depthwise_c")
_OTHER_CORES = ("cortex-m4", "cortex-m55")


class Total(NamedTuple):
    operator: str
    steps: int
    macs: int
    time: float


def totals(layers: Sequence[StepSummary], times: Sequence[float]) -> list[Total]:
    """The slowest first. Layers that were fused count together, under all their operators."""
    groups = defaultdict[str, list[tuple[StepSummary, float]]](list)
    for layer, time in zip(layers, times, strict=True):
        groups[layer.operator].append((layer, time))
    found = (
        Total(operator, len(group), sum(layer.macs for layer, _ in group), sum(time for _, time in group))
        for operator, group in groups.items()
    )
    return sorted(found, key=lambda total: -total.time)


def reasons(program: Program, layers: Sequence[StepSummary], times: Sequence[float]) -> dict[StepSummary, str]:
    """For each slow layer, the slowest first."""
    estimator, ranked = Estimator(program.target), sorted(zip(layers, times, strict=True), key=lambda pair: -pair[1])
    slow = (layer for layer, time in ranked if time > _SLOW_SHARE * sum(times))
    return {layer: _reason(program.plan.steps[layer.step], estimator) for layer in slow}


def by_reason(found: Mapping[StepSummary, str]) -> dict[str, str]:
    """Each reason, with the labels of the layers that have it."""
    layers = sorted(found, key=lambda layer: layer.step)
    return {reason: ", ".join(x.label for x in layers if found[x] == reason) for reason in found.values()}


def _is_special(kernel: Kernel, target: Target) -> bool:
    """A convolution in plain C is the best that there is only on a core for which nothing else was written."""
    return kernel.family != "generic" and not (kernel.family in _FALLBACKS and target.has(Feature.THUMB))


def _has_special(node: Node, target: Target) -> bool:
    return any(_is_special(kernel, target) for kernel in kernels.shortlist(node, target))


def _reason(step: Step, estimator: Estimator) -> str:
    assert step.kernel
    target, node = estimator.target, step.node
    inputs, outputs = (
        tuple(t if t.layout.is_plain else derived(t, layout=Layout()) for t in tensors)
        for tensors in (node.inputs, node.outputs)
    )
    node = Node(node.op, inputs, outputs)
    if (gain := step.cost.cycles / (estimator.least_cycles(node) or 1)) >= _CLEARLY:
        return f"A kernel an estimated {gain:.1f} times as fast takes more memory. Allow more with --ram or --flash."
    if isinstance(node.op, ops.Custom):
        return "It is your own operator."
    if isinstance(node.op, ops.Varying):
        return "It serves every step of an unrolled network, so it looks its scales up as it runs."
    if node.inputs[0].dtype == np.float32 and target.has(Feature.THUMB) and not target.has(Feature.FPU):
        return f"{target.cpu} has no FPU, so it computes floats in software. Quantise the model."
    if isinstance(node.op, ops.Conv | ops.Depthwise) and node.inputs[1].zero_point:
        return "The fastest kernels need weights without a zero point. Quantise them symmetrically."
    if not _is_special(step.kernel, target):
        return _lacking(node, target)
    if step.cost.causes and (share := step.cost.causes.flash_data / step.cost.causes.total) >= _WAITING_SHARE:
        advice = " Quantised weights are a quarter as large." if node.output.dtype == np.float32 else ""
        advice += " With more --ram, its loop may keep them in RAM." if step.runs > 1 and not step.held else ""
        return f"Its kernel waits for weights from flash an estimated {share:.0%} of the time.{advice}"
    return "It has the fastest kernel that there is for this core. Only a smaller layer would take less time."


def _lacking(node: Node, target: Target) -> str:
    op, dtype = node.op, node.inputs[0].dtype
    if _has_special(node, target):
        return "At this size, plain C is estimated to be as fast as the kernels that are written for it."
    if isinstance(op, ops.Conv) and op.groups > 1:
        return f"The fast kernels for {target.cpu} take no groups. Use a depthwise or an ordinary convolution."
    others = [cpu for cpu in _OTHER_CORES if cpu != target.cpu and _has_special(node, find_target(cpu))]
    elsewhere = f" There is one for {' and '.join(others)}." if others else ""
    return f"It is plain C, since {target.cpu} has no kernel for {op.name} on {dtype} in this form.{elsewhere}"
