"""One module for most device tests, so that a board needs one build."""

from pathlib import Path

import numpy as np

from tvmicro import te
from tvmicro.module import Function, Module, Parameter

SOURCE = Path(__file__).with_suffix(".c").read_text()


def line_of(comment):
    return next(number for number, line in enumerate(SOURCE.splitlines(), 1) if f"/* {comment} */" in line)


def c_function(name, *parameters, stack=512):
    """A parameter is (dtype, shape), or int."""
    fields = [("int32", None) if parameter is int else parameter for parameter in parameters]
    declared = (Parameter(f"p{i}", np.dtype(dtype), shape) for i, (dtype, shape) in enumerate(fields))
    return Function(name, name, tuple(declared), stack)


def _expressions():
    a, b = te.placeholder((2,), "int8"), te.placeholder((1,), "int8")
    yield te.lower("add", [a, b, te.compute(a.shape, lambda i: a[i] + b[0])])
    yield te.lower("identity", [a, te.compute(a.shape, lambda i: a[i])])
    data, weights = te.placeholder((1, 3, 5, 5), "float32"), te.placeholder((4, 3, 3, 3), "float32")
    yield te.lower("conv2d", [data, weights, te.nn.conv2d(data, weights, padding=1)])


def _module():
    functions = (
        c_function("accumulate", ("int32", (2,)), int),
        c_function("spin", int),
        c_function("use_stack", stack=1200),
        c_function("chatter", int, stack=2048),
        c_function("address_of", ("uint8", (3,)), ("uint32", ())),
        c_function("wild_store", int),
        c_function("bad_instruction"),
        c_function("unaligned_load", ("uint8", (8,)), int),
        c_function("failed_assertion", int, stack=2048),
        c_function("recurse", int),
        c_function("write_at", ("int8", (5,)), int),
        c_function("hang"),
        c_function("hang_unwatched"),
        c_function("restart"),
    )
    files = {"functions.c": SOURCE}
    for module in _expressions():
        files |= module.files
        functions += module.functions
    return Module(files, functions)


MODULE = _module()


def add_works(session):
    x, y, z = (session.array(np.int8(values)) for values in ([2, 3], [4], [0, 0]))
    session.function("add")(x, y, z)
    return z.numpy().tolist() == [6, 7]
