import json

import numpy as np

from tvmicro.graph import Builder
from tvmicro.kernels.base import SYMBOL, Built
from tvmicro.machine.ir import Opaque
from tvmicro.machine.source import Source


def float_conv():
    net = Builder("conv")
    weights = np.random.default_rng(0).normal(size=(8, 5, 5, 3))
    return net.build(net.conv(net.input((1, 16, 16, 3)), weights, padding=2))


def separable(blocks=2, seed=0):
    """Equal blocks with other weights, between which layouts can change."""
    net, rng = Builder("separable"), np.random.default_rng(seed)
    x = net.input((1, 10, 5, 16), "int8", scale=0.05)
    for _ in range(blocks):
        x = net.conv(x, rng.normal(0, 0.2, (16, 1, 1, 16)), activation="relu", scale=0.04, zero_point=-128)
        x = net.depthwise(x, rng.normal(0, 0.3, (1, 3, 3, 16)), activation="relu", scale=0.04, zero_point=-128)
    return net.build(x)


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def trials(path):
    return [line for line in lines(path) if "outcome" in line]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return path


def chosen(program):
    return [step.kernel for step in program.plan.steps if step.kernel]


def kernel_in_c(statements):
    code = Source(SYMBOL, ["const float *x", "float *y"])
    code.add(Opaque(statements, {}))
    return Built(code.finish())
