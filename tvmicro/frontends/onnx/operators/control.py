"""`If` and `Loop`, where constants decide their course: one branch is taken, and a loop is unrolled."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import converts, known
from tvmicro.graph import Tensor

# Converts a subgraph on these inputs, and returns its outputs.
Subgraph = Callable[..., Sequence[Tensor]]


@converts("If", remark="constant condition")
def if_(g: OnnxAssembler, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Tensor]:
    return then_branch() if known(condition, "condition").item() else else_branch()


@converts("Loop", remark="constant number of iterations; unrolled")
def loop(
    g: OnnxAssembler, count: Tensor | None, condition: Tensor | None = None, *carried: Tensor, body: Subgraph
) -> Sequence[Tensor]:
    most = known(count, "trip count").item() if count else math.inf
    going = condition or g.constant(np.array(True))
    scanned: list[Sequence[Tensor]] = []
    while len(scanned) < most and (not condition or known(going, "condition").item()):
        going, *results = body(g.constant(np.array(len(scanned), np.int64)), going, *carried)
        scanned.append(results[len(carried) :])
        carried = tuple(results[: len(carried)])
    stacks = [[g.reshape(step, (1, *step.shape)) for step in steps] for steps in zip(*scanned, strict=True)]
    return [*carried, *(g.concat(stack, 0) for stack in stacks)]
