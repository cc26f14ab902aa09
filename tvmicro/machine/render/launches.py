"""C for the host of a GPU. A function with a grid becomes its source as a string, and a call of it a launch.

The host never reads through the pointers that it passes: each stands for a place in the device's one buffer.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from tvmicro.digest import digest
from tvmicro.machine.expr import Expr, Term, expr
from tvmicro.machine.ir import Declare, Function, Linkage, walk, with_callees
from tvmicro.machine.operands import Region
from tvmicro.machine.render.c import Printer
from tvmicro.machine.render.gpu import Dialect
from tvmicro.machine.source import Source
from tvmicro.resources import TEMPLATES, render


def runtime_call(code: Source, name: str, *arguments: Term) -> None:
    """Of a function in templates/gpu/runtime.c.j2."""
    code.call(Function(f"gpu_{name}", tuple(map(expr, arguments)), (), linkage=Linkage.ELSEWHERE), *arguments)


def _string(text: str) -> str:
    """JSON's escapes of ASCII text are C's too."""
    return "\n".join(f"    {json.dumps(line)}" for line in text.splitlines(keepends=True))


class Host(Printer):
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._preamble = (TEMPLATES / "gpu" / f"{dialect.name}.{dialect.suffix}").read_text(encoding="utf-8")
        self._named = cache(self._name)
        self.kernels: dict[str, str] = {}
        """The source of each that has been printed, by its name."""

    def _name(self, kernel: Function) -> str:
        """Equal kernels have one name in any program, so that a driver's cache finds them."""
        return f"{kernel.name}_{digest(self._dialect.text(kernel))[:8]}"

    def text(self, *functions: Function) -> str:
        """What a kernel calls is in that kernel's source."""
        launched = (function for function in with_callees(*functions) if function.grid)
        theirs = {callee for kernel in launched for callee in with_callees(kernel) if callee is not kernel}
        printed = (f for f in with_callees(*functions) if f not in theirs and f.linkage is not Linkage.ELSEWHERE)
        return "\n".join(filter(None, map(self.definition, printed)))

    def definition(self, function: Function) -> str:
        if not function.grid:
            return super().definition(function)
        if (name := self._named(function)) in self.kernels:
            return ""
        source = self.kernels[name] = self._dialect.text(replace(function, name=name))
        shares = any(isinstance(s, Declare) and s.variable.region is Region.LOCAL for s in walk(function.body))
        numbers = ", ".join(str(int(number)) for number in (*function.grid, len(function.parameters), shares))
        return f'static struct gpu_kernel {name} = {{"{name}",\n{_string(source)},\n    {numbers}, NULL}};\n'

    def _call(self, function: Function, arguments: Sequence[Expr]) -> tuple[str, Iterable[str]]:
        name, texts = super()._call(function, arguments)
        if not function.grid:
            return name, texts
        numbers = (
            f"gpu_at({text})" if given.is_pointer else text for given, text in zip(arguments, texts, strict=True)
        )
        return "gpu_launch", [f"&{self._named(function)}", *numbers]

    def runtime(self, arena_bytes: int, weights: str = "NULL", weight_bytes: int = 0) -> str:
        sizes = {"arena_bytes": arena_bytes, "weights": weights, "weight_bytes": weight_bytes}
        return render("gpu/runtime.c.j2", dialect=self._dialect, preamble=_string(self._preamble), **sizes)

    def device_file(self) -> str:
        return "\n".join([self._preamble, *self.kernels.values()])
