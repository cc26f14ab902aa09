"""Generators of C and assembly. A family joins by standing in any module of a package below this one.

Each of those packages has `may_suit(node, target)`. Its modules are imported only for nodes that pass.
"""

import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from functools import cache
from types import ModuleType

from tvmicro.graph import Node
from tvmicro.kernels.base import PADDING_ROW, SYMBOL, Code, Cost, Kernel, RowKernel
from tvmicro.targets import Feature, Target

__all__ = ["PADDING_ROW", "SYMBOL", "Code", "Cost", "Kernel", "RowKernel", "candidates", "families", "shortlist"]

_MOST_ROWS = 1 << 14  # the planner places every row, which for millions would take hours


@cache
def _packages() -> list[ModuleType]:
    return [importlib.import_module(m.name) for m in pkgutil.iter_modules(__path__, f"{__name__}.") if m.ispkg]


@cache
def _families_in(*packages: ModuleType) -> dict[str, type[Kernel]]:
    names = (m.name for package in packages for m in pkgutil.iter_modules(package.__path__, f"{package.__name__}."))
    members = (member for name in names for _, member in inspect.getmembers(importlib.import_module(name)))
    kernels = (member for member in members if inspect.isclass(member) and issubclass(member, Kernel))
    return dict(sorted({kernel.family: kernel for kernel in kernels if "family" in vars(kernel)}.items()))


def families() -> dict[str, type[Kernel]]:
    return _families_in(*_packages())


def eligible(node: Node, target: Target) -> Iterator[type[Kernel]]:
    """The families that are asked for candidates."""
    is_tall = any(len(t.shape) == 4 and t.shape[0] * t.shape[1] > _MOST_ROWS for t in (*node.activations, node.output))
    needs_whole = is_tall or target.has(Feature.GPU)
    for family in _families_in(*(package for package in _packages() if package.may_suit(node, target))).values():
        if target.has(family.needs) and family.knows(node.op) and not (needs_whole and issubclass(family, RowKernel)):
            yield family


def candidates(node: Node, target: Target) -> list[Kernel]:
    """The node's whole search space."""
    return [kernel for family in eligible(node, target) for kernel in family.candidates(node, target)]


def shortlist(node: Node, target: Target) -> list[Kernel]:
    """The families for the DSP extension are left out beside a kernel for Helium."""
    offered: list[Kernel] = []
    asked = sorted(eligible(node, target), key=lambda family: Feature.HELIUM not in family.needs)
    for family in asked:
        if Feature.DSP in family.needs and offered and Feature.HELIUM in offered[0].needs:
            continue
        rivals = family.outdone_by(node)
        if not any(issubclass(other, rivals) and any(other.candidates(node, target)) for other in asked):
            offered += family.shortlist(node, target)
    return offered
