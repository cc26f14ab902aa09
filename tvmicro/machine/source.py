"""Builds a function that a C compiler finishes.

code = Source("KERNEL", ["const int8_t *in", "int32_t count"])
data, count = code.arguments
with code.each("i", count, trips=8) as i:
    code.call(routine, data + i * 4)
function = code.finish()
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tvmicro.machine.compiled import frame
from tvmicro.machine.expr import INDEX, Expr, Term, declared, expr, variable
from tvmicro.machine.ir import Assign, Call, Declare, Function, If, Linkage, Loop, Statement
from tvmicro.machine.operands import Region


class Source:
    def __init__(self, name: str, parameters: Sequence[str | Expr], purpose: str = "") -> None:
        self._name, self._purpose = name, purpose
        self.arguments = tuple(declared(p) if isinstance(p, str) else p for p in parameters)
        self._block: list[Statement] = []

    def add(self, *statements: Statement) -> None:
        self._block += statements

    def let(self, name: str, value: Term, type: str | None = None) -> Expr:
        """A new variable, of the value's type unless one is given. A name that the block has gets a number."""
        start, taken = expr(value), {s.variable.detail for s in self._block if isinstance(s, Declare)}
        if name in taken:
            name = next(other for n in itertools.count(2) if (other := f"{name}_{n}") not in taken)
        self.add(Declare(made := variable(name, type or start.type, start.region), start))
        return made

    def named(self, name: str, value: Term) -> Expr:
        """A value that never changes. It gets a variable only if there is something to compute."""
        known = expr(value)
        return self.let(name, known) if known.operands else known

    def array(self, name: str, element: str, length: int) -> Expr:
        made = variable(name, f"{element}{'' if element.endswith('*') else ' '}*", Region.STACK)
        self.add(Declare(made, length=length))
        return made

    def set(self, target: Expr, value: Term) -> None:
        self.add(Assign(target, expr(value)))

    def call(self, function: Function, *arguments: Term) -> None:
        self.add(Call(function, tuple(map(expr, arguments))))

    @contextmanager
    def _nested(self) -> Iterator[list[Statement]]:
        outer, self._block = self._block, []
        yield self._block
        self._block = outer

    @contextmanager
    def loop(
        self, test: Expr, trips: float, *steps: tuple[Expr, Term], rereads: bool = False, by_rows: bool = False
    ) -> Iterator[None]:
        """While the test holds. Each step adds to a variable after a trip."""
        with self._nested() as body:
            yield
        moves = tuple(Assign(target, target + distance) for target, distance in steps)
        self.add(Loop(tuple(body), test, trips, rereads, by_rows, steps=moves))

    @contextmanager
    def each(
        self,
        name: str,
        stop: Term,
        step: int = 1,
        *,
        start: Term = 0,
        trips: float | None = None,
        rereads: bool = False,
        by_rows: bool = False,
    ) -> Iterator[Expr]:
        """Counts up. `trips` is needed where the bounds are not constants. A loop of one trip is only its body."""
        first, end = expr(start), expr(stop)
        if first.number is not None and end.number is not None:
            trips = len(range(first.number, end.number, step))
            if trips == 1:
                yield first
                return
        assert trips is not None, "a loop whose bounds vary must say how often it runs"
        counter = variable(name, INDEX)
        with self._nested() as body:
            yield counter
        onward = Assign(counter, counter + step)
        self.add(Loop(tuple(body), counter < end, trips, rereads, by_rows, Declare(counter, first), (onward,)))

    @contextmanager
    def when(self, test: Expr | None, share: float = 0.5) -> Iterator[None]:
        """With no test, the body always runs."""
        if test is None:
            yield
            return
        with self._nested() as body:
            yield
        self.add(If(test, share, tuple(body)))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Straight after `when`."""
        choice = self._block.pop()
        assert isinstance(choice, If)
        with self._nested() as body:
            yield
        self.add(choice._replace(otherwise=tuple(body)))

    def finish(self, returns: str = "void", linkage: Linkage = Linkage.PRIVATE) -> Function:
        body = tuple(self._block)
        return Function(
            self._name, self.arguments, body, self._purpose, None, frame(self.arguments, body), returns, linkage
        )
