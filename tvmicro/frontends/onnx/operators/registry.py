"""The table of converters, and what they share.

A converter takes the assembler, the node's inputs in order (None for one left out) and its attributes by keyword. An
attribute that the signature does not name is refused, so none can be overlooked.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tvmicro.frontends.assembler import Refusal
from tvmicro.graph import Array, Tensor, limits
from tvmicro.graph.shapes import axis_of, require

Convert = Callable[..., Tensor | Sequence[Tensor]]
Integers = Sequence[int] | None  # an attribute that may be left out
F = TypeVar("F", bound=Convert)


@dataclass(frozen=True)
class Converter:
    convert: Convert
    remark: str  # its limits, for the manual


CONVERTERS: dict[str, Converter] = {}


def converts(*names: str, remark: str = "") -> Callable[[F], F]:
    def register(convert: F) -> F:
        CONVERTERS.update(dict.fromkeys(names, Converter(convert, remark)))
        return convert

    return register


def one_of(attribute: str, value: object, *implemented: object) -> None:
    if value not in implemented:
        raise Refusal(f"{attribute} = {value!r} is not implemented", f"Use {' or '.join(map(repr, implemented))}.")


def known(tensor: Tensor, role: str) -> Array:
    if not tensor.is_constant:
        raise Refusal(f"its {role} must be constant, but {tensor.name!r} is computed at run time")
    return tensor.value


def settings(tensor: Tensor, role: str) -> list[Any]:
    """A constant input that holds axes, lengths, factors or the like."""
    values = known(tensor, role)
    limits.require_within(values.size, limits.NODES, f"the length of its {role}")
    return list(values.ravel().tolist())


def integers(values: Tensor | Iterable[int] | None, role: str) -> list[int]:
    """Of an attribute, or of the input that a later opset has in its place."""
    if isinstance(values, Tensor):
        values = settings(values, role)
    return [] if values is None else [int(value) for value in values]


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    places = [axis_of(axis, rank) for axis in axes]
    require(len(set(places)) == len(places), "an axis is named twice")
    return places
