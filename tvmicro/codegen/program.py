"""A compiled model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tvmicro.codegen.emit import CALL_PARAMETERS, Constant, Emitter
from tvmicro.codegen.options import Options
from tvmicro.codegen.plan import Plan
from tvmicro.files import write_files
from tvmicro.graph import Array, Graph
from tvmicro.module import Function, Module, Parameter
from tvmicro.targets import Target

_C_FILES = {"{}.h": "model.h", "{}.c": "model.c", "{}_constants.c": "constants.c"}
_BUILD_FILES = {"{}.cmake": "model.cmake", "zephyr/CMakeLists.txt": "CMakeLists.txt", "zephyr/module.yml": "module.yml"}


@dataclass(frozen=True, eq=False)
class Program:
    model: Graph  # as it was imported
    target: Target
    name: str
    options: Options
    plan: Plan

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
        return self.plan.flash

    @cached_property
    def _emitter(self) -> Emitter:
        return Emitter(self.plan.steps, self.plan.memory, self.target, self.name, self.options)

    @property
    def constant_bytes(self) -> int:
        return self._emitter.constant_bytes

    def _initial(self, values: Array) -> int | Constant:
        """A byte to repeat, or the constant to copy."""
        distinct = set(values.tobytes()) or {0}
        return distinct.pop() if len(distinct) == 1 else self._emitter.constant(values)

    def _render(self, templates: dict[str, str], stepping: bool) -> dict[str, str]:
        """With `stepping`, a further function makes any one call, for checking and timing layer by layer."""
        plan = self.plan
        values = {
            "plan": plan,
            "prefix": self.name.upper(),
            "stepping": stepping,
            "groups": [group for group in plan.schedule.groups if plan.steps[group.steps.start].kernel],
            "initial_states": [
                (plan.memory.offset(state.current), state.current.nbytes, self._initial(state.initial))
                for state in plan.graph.states
            ],
        }
        return {file.format(self.name): self._emitter.render(source, **values) for file, source in templates.items()}

    @cached_property
    def files(self) -> dict[str, str]:
        return self._render(_C_FILES | _BUILD_FILES, stepping=False)

    @cached_property
    def module(self) -> Module:
        """For a host-driven board, where the arena is a device array."""
        arena = Parameter("arena", np.dtype(np.uint8), (self.arena,))
        signatures = {"init": (arena,), "run": (arena,), "run_step": (arena, *CALL_PARAMETERS)}
        functions = (Function(f, f"{self.name}_{f}", signature, self.plan.stack) for f, signature in signatures.items())
        return Module(self._render(_C_FILES, stepping=True), tuple(functions))

    def write(self, folder: str | Path) -> None:
        write_files(Path(folder), self.files)
