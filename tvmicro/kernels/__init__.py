"""Generators of C and assembly. A family joins by standing in any module below this package."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from functools import cache

from tvmicro.graph import Node
from tvmicro.kernels.base import PADDING_ROW, SYMBOL, Code, Cost, Kernel, RowKernel
from tvmicro.targets import Target

__all__ = ["PADDING_ROW", "SYMBOL", "Code", "Cost", "Kernel", "RowKernel", "candidates", "families", "shortlist"]

_MOST_ROWS = 1 << 14  # the planner places every row, which for millions would take hours


@cache
def families() -> dict[str, type[Kernel]]:
    modules = [importlib.import_module(found.name) for found in pkgutil.walk_packages(__path__, f"{__name__}.")]
    members = (member for module in modules for _, member in inspect.getmembers(module, inspect.isclass))
    found = {member.family: member for member in members if issubclass(member, Kernel) and "family" in vars(member)}
    return dict(sorted(found.items()))


def _eligible(node: Node, target: Target) -> Iterator[type[Kernel]]:
    has_residual = getattr(node.op, "residual", None) is not None
    is_tall = any(len(t.shape) == 4 and t.shape[0] * t.shape[1] > _MOST_ROWS for t in (*node.activations, node.output))
    for family in families().values():
        if is_tall and issubclass(family, RowKernel):
            continue
        if target.has(family.needs) and (family.fuses_residual or not has_residual):
            yield family


def candidates(node: Node, target: Target) -> list[Kernel]:
    """The node's whole search space."""
    return [kernel for family in _eligible(node, target) for kernel in family.candidates(node, target)]


def shortlist(node: Node, target: Target) -> list[Kernel]:
    return [kernel for family in _eligible(node, target) for kernel in family.shortlist(node, target)]
