"""C from the families' templates. A model's sizes are constants there, and the text leaves out what they make idle.

Besides its own values, a template can call these:

    var("x")                  a Term, so that `var("x") * 1 - 0` prints as `x`
    each("x", stop, step)     a call block that loops, and passes its counter on
    when(condition)           a call block under `if`, unless the condition is empty
    advance("in", distance)   `in += 2`, or `in++`
    parameters(...)           a function's parameters, without those that are empty

The result is indented by its braces.
"""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tvmicro.resources import render

ROW_PARAMETERS = ("uint8_t *arena", "const int32_t *in", "const int32_t *out", "int32_t rows")
ADD_PARAMETERS = ("uint8_t *arena", "const int32_t *first", "const int32_t *second", *ROW_PARAMETERS[2:])

_INDENT = "    "
_WIDTH = 116
_BESIDE_NAME = 68  # columns that a long name leaves for parameters


@dataclass(frozen=True)
class Term:
    """A sum of C expressions and a constant."""

    parts: tuple[str, ...]
    constant: int = 0

    def __add__(self, other: "Term | int") -> "Term":
        if isinstance(other, Term):
            return Term(self.parts + other.parts, self.constant + other.constant)
        return Term(self.parts, self.constant + other)

    __radd__ = __add__

    def __sub__(self, number: int) -> "Term":
        return self + -number

    def __mul__(self, number: int) -> "Term":
        return self if number == 1 else var(f"{self.enclosed} * {number}")

    def __floordiv__(self, number: int) -> "Term":
        return self if number == 1 else var(f"{self.enclosed} / {number}")

    @property
    def enclosed(self) -> str:
        """As an operand of any operator that binds more tightly than a sum."""
        return f"({self})" if self.constant or len(self.parts) > 1 else str(self)

    def __str__(self) -> str:
        tail = f" {'-' if self.constant < 0 else '+'} {abs(self.constant)}" if self.constant else ""
        return " + ".join(self.parts) + tail


def var(text: str) -> Term:
    return Term((text,))


def parameters(*declarations: str) -> str:
    """A long list starts on a line of its own."""
    text = ", ".join(declaration.replace(" ", "~") for declaration in declarations if declaration)
    lines = [line.replace("~", " ") for line in textwrap.wrap(text, _WIDTH - len(_INDENT))]
    return "".join(f"\n{_INDENT}{line}" for line in lines) if len(text) > _BESIDE_NAME else "".join(lines)


def _advance(name: str, distance: int) -> str:
    return f"{name}++" if distance == 1 else f"{name} += {distance}"


def _each(
    name: str, stop: Term | int, step: int = 1, unroll: bool = False, *, caller: Callable[[Term | int], str]
) -> str:
    """Copies of an unrolled body share one scope, and so does a body that runs once."""
    if isinstance(stop, int) and (unroll or stop <= step):
        return "".join(map(caller, range(0, stop, step)))
    return f"for (int32_t {name} = 0; {name} < {stop}; {_advance(name, step)}) {{\n{caller(var(name))}}}\n"


def _when(condition: object, *, caller: Callable[[], str]) -> str:
    return f"if ({condition}) {{\n{caller()}}}\n" if condition else caller()


def _indented(text: str) -> Iterator[str]:
    depth, is_open = 0, False
    for line in text.splitlines():
        code = line.strip()
        if not line or code.startswith("#"):
            yield code
        elif code:
            yield _INDENT * (depth - code.startswith("}") + (is_open and code != "{")) + code
            depth += code.count("{") - code.count("}")
            is_open = not code.endswith((";", "{", "}", "*/"))


def c_source(template: str, /, **values: object) -> str:
    """`template` is a path below this package, without `.c.j2`."""
    tools = {"var": var, "each": _each, "when": _when, "advance": _advance, "parameters": parameters}
    text = render(f"kernels/{template}.c.j2", ROW=ROW_PARAMETERS, ADD=ADD_PARAMETERS, **tools, **values)
    return "".join(f"{line}\n" for line in _indented(text))
