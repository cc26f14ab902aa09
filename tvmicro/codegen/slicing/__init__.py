"""A run in pieces of bounded time. See docs/slices.md."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvmicro.codegen.aliasing import Aliasing
from tvmicro.codegen.control import Construct, Mark, Part, outline
from tvmicro.codegen.plan import Plan
from tvmicro.codegen.search import BudgetError
from tvmicro.codegen.slicing.costs import Sliced
from tvmicro.graph import Graph, Node, State, Tensor

_DRIVER_SLOTS = 4  # its place, and the call that it is about to make


def _tightest(form: Graph, estimator: Sliced) -> tuple[float, Node | None]:
    views = Aliasing(form).views
    computed = (node for node in form.nodes if node.output not in views and not isinstance(node.op, Mark))
    needs = ((estimator.least_slice(node), node) for node in computed)
    return max(needs, key=lambda need: need[0], default=(0, None))


def _depth(parts: Sequence[Part]) -> int:
    return max((1 + _depth(body) for part in parts if isinstance(part, Construct) for body in part.bodies), default=0)


def sliceable(forms: Sequence[Graph], estimator: Sliced) -> list[Graph]:
    """The forms that can keep to the slices, each with the driver's bookmark as its last state."""
    needs = [_tightest(form, estimator) for form in forms]
    least, node = min(needs, key=lambda need: need[0])
    if node and least > estimator.cycles:
        culprit = node.layers[-1] if node.layers else repr(node.output.name)
        raise BudgetError(
            f"the least slice that the model can keep to is {least:,.0f} cycles, not {estimator.cycles:,}. "
            f"That is set by {culprit}. Allow longer slices, or make that layer smaller."
        )
    depth = max(_depth(outline(form.nodes)) for form in forms)
    bookmark = Tensor("bookmark", (_DRIVER_SLOTS + depth,), np.dtype(np.int64))
    state = State(bookmark, bookmark, np.zeros(bookmark.shape, bookmark.dtype))
    fitting = (form for form, (cycles, _) in zip(forms, needs, strict=True) if cycles <= estimator.cycles)
    return [replace(form, states=(*form.states, state)) for form in fitting]


def bookmark_of(plan: Plan) -> Tensor:
    return plan.graph.states[-1].current
