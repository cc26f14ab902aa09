"""Schedules: data that reshapes a stage's loops and leaves its values alone."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tvmicro.te.errors import ScheduleError
from tvmicro.te.expr import Axis, Expr, Reduction, as_expr, binary, make, substitute, unconditional

Config = Mapping[str, int | str]
_MOST_COPIES = 512


@dataclass(frozen=True)
class Choice:
    """Stands for one of `options`, which a tuner picks. The first is the default. Choices of one name are one."""

    name: str
    options: Sequence[int | str]


@dataclass(frozen=True)
class Split:
    """Replaces the loop `axis` by `axis.outer` and, of `factor` steps, `axis.inner`. The factor need not divide."""

    axis: str
    factor: int | Choice


@dataclass(frozen=True)
class Reorder:
    """Puts the loops named in `axes`, with spaces between, in that order, outermost first. The others stay put."""

    axes: str | Choice


@dataclass(frozen=True)
class Unroll:
    """Writes out each step of the loops named in `axes`."""

    axes: str | Choice


Transform = Split | Reorder | Unroll


def choices_in(schedule: Iterable[Transform]) -> list[Choice]:
    steps = [step for step in schedule if isinstance(step, Transform)]
    return [value for step in steps for value in vars(step).values() if isinstance(value, Choice)]


@dataclass
class Nest:
    """A stage's loops, outermost first. `values` gives its original axes in terms of them."""

    loops: list[Axis]
    reducing: set[Axis]
    values: dict[Expr, Expr]
    unrolled: set[Axis] = field(default_factory=set)
    guard: Expr = field(default_factory=lambda: as_expr(True))  # keeps a split reduction within its extent

    @property
    def first_reducing(self) -> int:
        return next((n for n, loop in enumerate(self.loops) if loop in self.reducing), len(self.loops))

    @property
    def tile(self) -> list[Axis]:
        """The loops over outputs that stand inside a reduction. Each of their steps has a total of its own."""
        return [loop for loop in self.loops[self.first_reducing :] if loop not in self.reducing]

    def find(self, name: str) -> int:
        names = [loop.name for loop in self.loops]
        if names.count(name) != 1:
            cause = "several loops are" if name in names else "no loop is"
            raise ScheduleError(
                f"{cause} named {name!r}. The loops are: {' '.join(names)}. "
                "Reductions add theirs if they all share their axes and stand outside any select."
            )
        return names.index(name)

    def split(self, name: str, factor: int) -> None:
        position = self.find(name)
        axis = self.loops[position]
        if not isinstance(factor, int) or factor < 1:
            raise ScheduleError(f"{name} cannot be split by {factor!r}. Give a whole number from 1 up.")
        if axis in self.unrolled:
            raise ScheduleError(f"{name} is already unrolled. Split it first, then unroll a part.")
        factor = min(factor, max(axis.extent, 1))
        outer, inner = Axis(f"{name}.outer", -(-axis.extent // factor)), Axis(f"{name}.inner", factor)
        self.loops[position : position + 1] = [outer, inner]
        if axis in self.reducing:
            self.reducing |= {outer, inner}
            value = outer * factor + inner + axis.start
            self.guard &= value < axis.start + axis.extent
        else:
            # The last tile moves back to overlap the one before it, so that no tile needs a guard.
            value = binary("min", outer * factor, axis.extent - factor) + inner
        self.guard = substitute(self.guard, {axis: value})
        self.values = {old: substitute(new, {axis: value}) for old, new in self.values.items()}

    def reorder(self, names: Sequence[str]) -> None:
        positions = [self.find(name) for name in names]
        if len(set(positions)) != len(positions):
            raise ScheduleError(f"the order {' '.join(names)!r} names a loop twice. Name each once.")
        for position, loop in zip(sorted(positions), [self.loops[p] for p in positions], strict=True):
            self.loops[position] = loop

    def unroll(self, names: Sequence[str]) -> None:
        self.unrolled |= {self.loops[self.find(name)] for name in names}
        if (copies := math.prod(loop.extent for loop in self.unrolled)) > _MOST_COPIES:
            raise ScheduleError(
                f"unrolling {' '.join(names)} makes {copies} copies of the body, and {_MOST_COPIES} is the limit. "
                "Split the loop and unroll its inner part."
            )

    def rewrite(self, expr: Expr) -> Expr:
        """An expression of the stage, in terms of the loops."""
        spatial = {old: new for old, new in self.values.items() if old not in self.reducing}
        if self.reducing:
            axes = tuple(loop for loop in self.loops if loop in self.reducing)
            for node in reductions([expr]):
                body, where = (substitute(arg, self.values) for arg in node.args)
                spatial[node] = make("reduce", node.dtype, (body, where & self.guard), Reduction(node.detail.op, axes))
        return substitute(expr, spatial)


def reductions(roots: Iterable[Expr]) -> list[Expr]:
    return [node for node in unconditional(roots) if node.op == "reduce"]


def arrange(axes: Sequence[Axis], body: Expr, schedule: Sequence[Transform], config: Config) -> Nest:
    def chosen(value: Any) -> Any:
        return config.get(value.name, value.options[0]) if isinstance(value, Choice) else value

    found = [node.detail.axes for node in reductions([body])]
    reducing = found[0] if len({tuple(map(id, one)) for one in found}) == 1 else ()
    loops = [*axes, *reducing]
    nest = Nest(loops, set(reducing), {loop: loop for loop in loops})
    for step in schedule:
        if isinstance(step, Split):
            nest.split(step.axis, chosen(step.factor))
        elif isinstance(step, Reorder | Unroll) and isinstance(names := chosen(step.axes), str):
            (nest.reorder if isinstance(step, Reorder) else nest.unroll)(names.replace(",", " ").split())
        else:
            raise ScheduleError(f"{step!r} is not a step. Use te.Split('i', 4), te.Reorder('j i') or te.Unroll('i').")
    nest.unrolled |= {loop for loop in nest.loops if loop.extent == 1}
    return nest
