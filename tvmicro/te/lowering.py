"""Everything that can be built as a function, and its way to a module of C."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tvmicro.ctext import initializer
from tvmicro.machine import expr as machine
from tvmicro.machine.ir import Declare, Linkage
from tvmicro.machine.operands import Region
from tvmicro.machine.price import stack_bound
from tvmicro.machine.render.c import c_text
from tvmicro.machine.render.gpu import dialect
from tvmicro.machine.render.launches import Host, runtime_call
from tvmicro.machine.source import Source
from tvmicro.module import Function, Module, Parameter
from tvmicro.resources import render
from tvmicro.targets import Feature, Target
from tvmicro.te.arithmetic import INT32, Array
from tvmicro.te.c_function import Argument, CFunction, passed
from tvmicro.te.errors import DefinitionError, ScheduleError
from tvmicro.te.interpreter import Interpreter
from tvmicro.te.loops import write_body
from tvmicro.te.parallel import write_launches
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


def lower(name: str, definition: Definition, target: Target | None = None) -> Module:
    """One C file, which defines the function `name`. The target matters only if it is a GPU."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise DefinitionError(f"{name!r} cannot name a function. Use letters, digits and underscores, as in C.")
    symbol = f"te_{name}"
    if isinstance(definition, CFunction):
        declared: Sequence[Argument] = [p for p in definition.parameters if not isinstance(p, int | float)]
        source, stack = _wrap(symbol, definition.symbol or name, definition), definition.stack
    else:
        bound = bind(definition, {})
        declared = bound.arguments
        source, stack = _launch(symbol, bound, target) if target and target.has(Feature.GPU) else _define(symbol, bound)
    parameters = tuple(
        Parameter(f"arg{n}", *((p.dtype, p.shape) if isinstance(p, Tensor) else (INT32, None)))
        for n, p in enumerate(declared)
    )
    return Module({f"{symbol}.c": source}, (Function(name, symbol, parameters, stack),))


def _wrap(symbol: str, callee: str, function: CFunction) -> str:
    source = function.checked_text(callee)
    arguments = [passed(parameter, f"arg{n}") for n, parameter in enumerate(function.parameters)]
    code = Source(symbol, [argument for argument in arguments if argument.op == "name"])
    code.call(function.stand_in(callee, arguments), *arguments)
    return render("te/function.c.j2", source=source, function=c_text(code.finish(linkage=Linkage.PUBLIC)))


def _table(pointer: machine.Expr, tensor: Tensor) -> Declare:
    assert tensor.data is not None
    return Declare(
        pointer, machine.Expr("constant", pointer.type, detail=initializer(tensor.data)), max(tensor.size, 1)
    )


def _define(symbol: str, bound: Bound) -> tuple[str, int]:
    """Large temporaries are static, so that the linker sees whether they fit."""
    body = write_body(bound.arguments, bound.config)
    code, on_stack = Source(symbol, [body.buffers[tensor] for tensor in bound.arguments]), 0
    for tensor in body.constants:
        code.add(_table(body.buffers[tensor], tensor))
    for tensor in body.temporaries:
        array = body.buffers[tensor]
        if on_stack + tensor.nbytes <= _MOST_BYTES_ON_STACK:
            array, on_stack = replace(array, region=Region.STACK), on_stack + tensor.nbytes + 8
        code.add(Declare(array, length=max(tensor.size, 1)))
    code.add(*body.statements)
    function = code.finish(linkage=Linkage.PUBLIC)
    return render("te/function.c.j2", source="", function=c_text(function)), stack_bound(function)


def _launch(symbol: str, bound: Bound, target: Target) -> tuple[str, int]:
    """Every array gets a place on the device. Each call copies the inputs there, and the results back."""
    body = write_launches(bound.arguments, bound.config)
    tensors = [*bound.arguments, *body.constants, *body.temporaries]
    *offsets, size = itertools.accumulate((-(-tensor.nbytes // 16) * 16 for tensor in tensors), initial=16)
    here = {tensor: replace(body.buffers[tensor], detail=f"host{n}") for n, tensor in enumerate(tensors)}
    code, arena = Source(symbol, [here[tensor] for tensor in bound.arguments]), machine.declared("uint8_t *arena")
    code.add(Declare(arena, length=size), *(_table(here[tensor], tensor) for tensor in body.constants))
    runtime_call(code, "begin", arena)
    for tensor, offset in zip(tensors, offsets, strict=True):
        code.add(Declare(place := body.buffers[tensor], (arena + offset).cast(place.type)))
        if place.type.startswith("const") and tensor.size:
            runtime_call(code, "write", place, here[tensor], tensor.nbytes)
    code.add(*body.statements)
    for tensor in bound.arguments:
        if not tensor.is_placeholder and tensor.size:
            runtime_call(code, "read", here[tensor], body.buffers[tensor], tensor.nbytes)
    runtime_call(code, "end")
    host, function = Host(dialect(target.features)), code.finish(linkage=Linkage.PUBLIC)
    return f"{host.runtime(size)}\n{host.text(function)}", function.stack
