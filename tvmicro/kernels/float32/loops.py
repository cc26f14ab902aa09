"""Any operator's own loops over floats, in assembly: C compilers leave them scalar, and one trip after the other."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar, Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built
from tvmicro.kernels.float32.routines import assembled
from tvmicro.kernels.generic.computation import Computation
from tvmicro.kernels.generic.family import Generic, computation_of
from tvmicro.machine.ir import with_callees
from tvmicro.targets import Feature, Target

_UNROLLS = (16, 32, 64, 128)
_HOT = 1024  # elements, from which a long loop makes up for fetching it


@dataclass(frozen=True)
class _Loops(Generic):
    _least: ClassVar[int]  # elements, from which it may beat C

    unroll: int  # operations in a trip of an inner loop, roughly

    @classmethod
    def _suits(cls, node: Node, target: Target, unroll: int) -> bool:
        """Convolutions have families of their own, and all but tiny recurrent layers are split to reach those."""
        if isinstance(node.op, ops.Gru | ops.Lstm) and node.inputs[2].size > _HOT:
            return False
        is_own = hasattr(node.op, "kernel") and not isinstance(node.op, ops.Conv | ops.Depthwise)
        return is_own and bool(_built(computation_of(node, target), unroll))

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        return (cls(unroll) for unroll in _UNROLLS if cls._suits(node, target, unroll))

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        work = max(*(tensor.size for tensor in (*node.inputs, node.output)), node.op.macs(node))
        unrolls = (64, 128) if work >= _HOT else (32,) if work >= cls._least else ()
        return (cls(unroll) for unroll in unrolls if cls._suits(node, target, unroll))

    def build(self, node: Node, target: Target) -> Built:
        built = _built(computation_of(node, target), self.unroll)
        assert built
        return built

    @property
    def is_compact(self) -> bool:
        return False


@lru_cache(maxsize=256)
def _unscheduled(computation: Computation) -> Built:
    """An operator's own schedule would unroll its loops for a C compiler."""
    return replace(computation, is_scheduled=False).built


@lru_cache(maxsize=256)
def _built(computation: Computation, unroll: int) -> Built | None:
    """None where no loop is regular."""
    plain = _unscheduled(computation)
    function = assembled(plain.function, computation.target, unroll)
    return replace(plain, function=function) if any(callee.isa for callee in with_callees(function)) else None


@dataclass(frozen=True)
class FpuLoops(_Loops):
    family = "loops_f32_fpu"
    needs = Feature.FPU
    _least = 24

    @classmethod
    def _suits(cls, node: Node, target: Target, unroll: int) -> bool:
        return not target.has(Feature.HELIUM) and super()._suits(node, target, unroll)


@dataclass(frozen=True)
class HeliumLoops(_Loops):
    family = "loops_f32_helium"
    needs = Feature.HELIUM
    _least = 4
