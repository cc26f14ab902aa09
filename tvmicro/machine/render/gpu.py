"""OpenCL 1.2 and CUDA as dialects of C.

All memory is one buffer, so a kernel gets that and, for each pointer, an offset into it.
"""

from dataclasses import replace
from typing import ClassVar

from tvmicro.machine.expr import Expr, declared, variable
from tvmicro.machine.features import Feature
from tvmicro.machine.ir import Declare, Function, Linkage
from tvmicro.machine.operands import Region
from tvmicro.machine.render.c import Printer

_MEMORY = declared("char *all_memory")


class Dialect(Printer):
    name: ClassVar[str]
    suffix: ClassVar[str]  # of a file
    kernel: ClassVar[str]  # what stands before a kernel, with the items in a group

    def definition(self, function: Function) -> str:
        if not function.grid:
            return super().definition(function)
        offsets = [variable(f"{p.detail}_at", "uint32_t") if p.is_pointer else p for p in function.parameters]
        pointers = (
            Declare(parameter, replace(_MEMORY + offset, region=parameter.region).cast(parameter.type))
            for parameter, offset in zip(function.parameters, offsets, strict=True)
            if parameter.is_pointer
        )
        returns, body = self.kernel.format(function.grid.group), (*pointers, *function.body)
        whole = replace(function, parameters=(_MEMORY, *offsets), body=body, returns=returns, linkage=Linkage.PUBLIC)
        return super().definition(whole)


class OpenCL(Dialect):
    name, suffix, kernel = "opencl", "cl", "__kernel void"
    _SPACES: ClassVar = {Region.STACK: "", Region.LOCAL: "__local "}

    def _type(self, node: Expr) -> str:
        return self._SPACES.get(node.region, "__global ") + node.type if node.is_pointer else node.type

    def _array(self, variable: Expr) -> str:
        return self._SPACES[variable.region]

    def _callee(self, name: str) -> str:
        """The functions of floats have no suffix."""
        return name.removesuffix("f")

    def _reinterpreted(self, node: Expr, operand: str) -> str:
        return f"as_{node.type.removesuffix('32_t')}({operand})"


class Cuda(Dialect):
    name, suffix, kernel = "cuda", "cu", 'extern "C" __global__ void __launch_bounds__({})'

    def definition(self, function: Function) -> str:
        return super().definition(
            function if function.grid else replace(function, returns=f"__device__ {function.returns}")
        )

    def _array(self, variable: Expr) -> str:
        return "__shared__ __align__(16) " if variable.region is Region.LOCAL else ""

    def _reinterpreted(self, node: Expr, operand: str) -> str:
        return f"{'__int_as_float' if node.type == 'float' else '__float_as_int'}({operand})"


def dialect(features: Feature) -> Dialect:
    return Cuda() if Feature.CUDA in features else OpenCL()
