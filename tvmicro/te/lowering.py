"""Everything that can be built as a function, and its way to a module of C."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro.ctext import c_type, initializer
from tvmicro.module import Function, Module, Parameter
from tvmicro.resources import render
from tvmicro.te.arithmetic import INT32, Array
from tvmicro.te.c_function import Argument, CFunction, argument_type, fixed_argument
from tvmicro.te.errors import DefinitionError, ScheduleError
from tvmicro.te.interpreter import Interpreter
from tvmicro.te.loops import stack_bound, write_body
from tvmicro.te.schedule import Config, choices_in
from tvmicro.te.tensor import Tensor, ancestry

_MOST_BYTES_ON_STACK = 256


@dataclass(frozen=True)
class Bound:
    """A function's arguments, with values for the choices in their schedules."""

    arguments: Sequence[Tensor]
    config: Config


Definition = Sequence[Tensor] | Bound | CFunction


def _arguments(definition: Definition) -> Sequence[Tensor]:
    arguments = definition.arguments if isinstance(definition, Bound) else definition
    if not isinstance(arguments, list | tuple) or not all(isinstance(tensor, Tensor) for tensor in arguments):
        raise DefinitionError(f"cannot build {definition!r}. Give a list of the function's tensors, or a te.CFunction.")
    if len(set(arguments)) != len(arguments) or any(tensor.data is not None for tensor in arguments):
        raise DefinitionError("each argument must be a placeholder or a computed tensor, and stand in the list once.")
    return arguments


def choices(definition: Definition) -> dict[str, tuple[int | str, ...]]:
    """The options of each named choice, the default first."""
    found: dict[str, tuple[int | str, ...]] = {}
    tensors = [] if isinstance(definition, CFunction) else ancestry(_arguments(definition))
    for stage in (stage for tensor in tensors for stage in tensor.stages):
        for choice in choices_in(stage.schedule):
            if not choice.options:
                raise ScheduleError(f"the choice {choice.name!r} has no options. Give it at least one.")
            if found.setdefault(choice.name, tuple(choice.options)) != tuple(choice.options):
                raise ScheduleError(f"two choices named {choice.name!r} have different options. Rename one of them.")
    return found


def bind(definition: Definition, config: Config) -> Bound:
    """Fixes some choices. The others keep their values."""
    options = choices(definition)
    for name, value in config.items():
        if name not in options:
            raise ScheduleError(f"no choice is named {name!r}. The choices are: {', '.join(options) or 'none'}.")
        if value not in options[name]:
            raise ScheduleError(f"{value!r} is not an option of {name!r}. Choose one of {list(options[name])}.")
    return Bound(_arguments(definition), {**(definition.config if isinstance(definition, Bound) else {}), **config})


def evaluate(definition: Definition, *inputs: Array) -> list[Array]:
    """The computed arguments, from an array for each placeholder: what the function gives, worked out in NumPy."""
    arguments = _arguments(definition)
    placeholders = [tensor for tensor in arguments if tensor.is_placeholder]
    expected, given = ([f"{x.dtype}{list(x.shape)}" for x in xs] for xs in (placeholders, map(np.asarray, inputs)))
    if expected != given:
        raise DefinitionError(f"the inputs are {', '.join(given) or 'missing'}. Give {', '.join(expected)}.")
    write_body(arguments, {})  # refuses what a build would refuse
    interpreter = Interpreter(dict(zip(placeholders, map(np.asarray, inputs), strict=True)))
    return [interpreter.tensor(tensor) for tensor in arguments if not tensor.is_placeholder]


def lower(name: str, definition: Definition) -> Module:
    """One C file, which defines the function `name`."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise DefinitionError(f"{name!r} cannot name a function. Use letters, digits and underscores, as in C.")
    symbol = f"te_{name}"
    if isinstance(definition, CFunction):
        declared: Sequence[Argument] = [p for p in definition.parameters if not isinstance(p, int | float)]
        source, stack = _wrap(symbol, definition.symbol or name, definition), definition.stack
    else:
        bound = bind(definition, {})
        declared = bound.arguments
        source, stack = _define(symbol, bound)
    parameters = tuple(
        Parameter(f"arg{n}", *((p.dtype, p.shape) if isinstance(p, Tensor) else (INT32, None)))
        for n, p in enumerate(declared)
    )
    return Module({f"{symbol}.c": source}, (Function(name, symbol, parameters, stack),))


def _wrap(symbol: str, callee: str, function: CFunction) -> str:
    source = function.checked_text(callee)
    parameters: list[str] = []
    arguments = []
    for parameter in function.parameters:
        if isinstance(parameter, int | float):
            arguments.append(fixed_argument(parameter))
        else:
            arguments.append(f"arg{len(parameters)}")
            parameters.append(argument_type(parameter) + arguments[-1])
    return render(
        "te/c_function.c.j2", source=source, symbol=symbol, callee=callee, parameters=parameters, arguments=arguments
    )


def _define(symbol: str, bound: Bound) -> tuple[str, int]:
    """Large temporaries are static, so that the linker sees whether they fit."""
    body = write_body(bound.arguments, bound.config)
    lines = [f"(void){body.buffers[tensor]};" for tensor in bound.arguments if tensor not in body.used]
    on_stack = 0
    for tensor, name in body.buffers.items():
        array = f"{c_type(tensor.dtype)} {name}[{max(tensor.size, 1)}]"
        if tensor in body.used and tensor.data is not None:
            lines += f"static const {array} = {initializer(tensor.data)};".splitlines()
        elif tensor in body.used and tensor in body.temporaries:
            fits = on_stack + tensor.nbytes <= _MOST_BYTES_ON_STACK
            on_stack += (tensor.nbytes + 8) * fits
            lines.append(f"{'' if fits else 'static '}{array};")
    parameters = [body.pointer(tensor) for tensor in bound.arguments]
    source = render("te/function.c.j2", symbol=symbol, parameters=parameters, lines=[*lines, *body.lines])
    return source, stack_bound(bound.arguments, bound.config) + on_stack
