"""A compiled model."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from tvmicro.codegen.driver import Driver, repeated_part
from tvmicro.codegen.emit import CALL_PARAMETERS, Emitter
from tvmicro.codegen.flash import Flash, count_flash
from tvmicro.codegen.gpu import GpuDriver, GpuEmitter
from tvmicro.codegen.options import Options
from tvmicro.codegen.placement import WHOLE, Placement, choose, repriced
from tvmicro.codegen.plan import Plan
from tvmicro.codegen.slicing.counting import Slices, slices_of
from tvmicro.codegen.slicing.driver import SlicedDriver
from tvmicro.codegen.streaming import Streamed
from tvmicro.files import write_generated
from tvmicro.graph import Graph
from tvmicro.module import Function, Module, Parameter
from tvmicro.targets import Feature, Target

_C_FILES = {"{}.h": "model.h", "{}.c": "model.c", "{}_constants.c": "constants.c"}
_BUILD_FILES = {"{}.cmake": "model.cmake", "zephyr/CMakeLists.txt": "CMakeLists.txt", "zephyr/module.yml": "module.yml"}


@dataclass(frozen=True, eq=False)
class Program:
    model: Graph  # as it was imported
    target: Target
    name: str
    options: Options
    plan: Plan
    placement: Placement = WHOLE

    def placed(self, **changes: Any) -> Self:
        """With these options changed, and the fast memories filled that have a budget and are not filled yet."""
        options = replace(self.options, **changes)
        if options.fast_code is None and options.fast_data is None:
            return replace(self, options=options) if changes else self
        fresh, before = choose(self.plan.steps, self._emitter.code_of, options), self.placement
        placement = Placement(before.code or fresh.code, before.weights or fresh.weights)
        return replace(self, options=options, plan=repriced(self.plan, placement), placement=placement)

    @property
    def arena(self) -> int:
        return self.plan.memory.size

    @property
    def ram(self) -> int:
        """The arena and the bound on the stack."""
        return self.plan.ram

    @property
    def flash(self) -> int:
        """An estimate."""
        return self.flash_parts.total

    @cached_property
    def _emitter(self) -> Emitter:
        kind = GpuEmitter if self.target.has(Feature.GPU) else Emitter
        return kind(self.plan.steps, self.plan.memory, self.target, self.name, self.options, self.placement)

    @property
    def constant_bytes(self) -> int:
        return self.flash_parts.constants

    @cached_property
    def flash_parts(self) -> Flash:
        parts = (repeated_part(state.initial) for state in self.plan.graph.states)
        return count_flash(self.plan.steps, self._emitter.code_of, [part for part in parts if len(part) > 1])

    @cached_property
    def _driver(self) -> Driver:
        if self.options.slice:
            return SlicedDriver(self.plan, self._emitter, self.name, self.options.slice)
        return (GpuDriver if self.target.has(Feature.GPU) else Driver)(self.plan, self._emitter, self.name)

    @cached_property
    def slices(self) -> Slices | None:
        return slices_of(self.plan, self.options.slice) if self.options.slice else None

    def _render(self, templates: dict[str, str], stepping: bool) -> dict[str, str]:
        driver, emitter = self._driver, self._emitter
        functions = [*emitter.steps.values(), *driver.entries]
        if stepping:
            functions.append(emitter.run_step)
        values: dict[str, object] = {"plan": self.plan, "prefix": self.name.upper(), "stepping": stepping}
        values["slices"] = self.slices
        values["stream"] = self.model if isinstance(self.model, Streamed) else None
        return {
            file.format(self.name): emitter.render(template, functions if template == "model.c" else (), **values)
            for file, template in templates.items()
        } | emitter.further_files()

    @cached_property
    def files(self) -> dict[str, str]:
        return self._render(_C_FILES | _BUILD_FILES, stepping=False)

    @cached_property
    def binaries(self) -> dict[str, bytes]:
        """What the files include: on a GPU, the weights."""
        return self._emitter.binaries()

    @cached_property
    def module(self) -> Module:
        """For a host-driven board, where the arena is a device array."""
        arena = Parameter("arena", np.dtype(np.uint8), (self.arena,))
        signatures = {"init": (arena,), "run": (arena,), "run_step": (arena, *CALL_PARAMETERS)}
        if self.slices:
            signatures["run_slice"] = (arena,)
        functions = (Function(f, f"{self.name}_{f}", signature, self.plan.stack) for f, signature in signatures.items())
        return Module(self._render(_C_FILES, stepping=True), tuple(functions), self.binaries)

    def write(self, folder: str | Path) -> None:
        """Replaces only files that tvmicro generated."""
        write_generated(Path(folder), {**self.files, **self.binaries})
