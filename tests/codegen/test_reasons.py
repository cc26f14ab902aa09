"""Totals by operator, and what is said of a slow layer."""

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import Network, residual_network
from tvmicro.codegen.reasons import reasons, totals
from tvmicro.codegen.summary import summarize
from tvmicro.graph import Quantization, constant, ops


def timed(program):
    layers = summarize(program)
    return layers, [layer.estimated_cycles for layer in layers]


def test_totals_add_up():
    layers, times = timed(tvmicro.compile(residual_network()))
    found = totals(layers, times)
    assert {total.operator: total.steps for total in found}["DEPTHWISE"] == 2
    assert [total.time for total in found] == sorted((total.time for total in found), reverse=True)
    assert np.sum([total[1:] for total in found], 0).tolist() == [len(layers), sum(x.macs for x in layers), sum(times)]


def convolution(net):
    return net.convolve(net.image(1, 12, 12, 16), 16)


def offset_weights(net):
    weights = constant("weights", net.rng.integers(-99, 99, (8, 3, 3, 8), np.int8), Quantization((0.01,), (9,)))
    bias = constant("bias", np.zeros(8, np.int32))
    return net.apply(ops.Conv(ops.Window((3, 3))), net.image(1, 8, 8, 8), weights, bias, scale=0.2)


def float_dense(net):
    return net.dense(net.input((1, 128)), *net.parameters((64, 128), 0))


def cosine(net):
    return net.apply(ops.Unary("cos"), net.input((1, 128)))


@pytest.mark.parametrize(
    ("build", "options", "words"),
    [
        (convolution, {"cpu": "cortex-m55"}, "the fastest kernel"),
        (convolution, {"cpu": "cortex-m4", "flash": 3200}, "takes more memory"),
        (offset_weights, {"cpu": "cortex-m3"}, "without a zero point"),
        (float_dense, {"cpu": "cortex-m4"}, "waits for weights"),
        (float_dense, {"cpu": "cortex-m3"}, "has no FPU"),
        (cosine, {"cpu": "cortex-m4"}, "no kernel for cos on float32"),
    ],
)
def test_a_slow_layer_has_its_reason(build, options, words):
    net = Network()
    program = tvmicro.compile(net.build(build(net)), **options)
    (reason,) = reasons(program, *timed(program)).values()
    assert words in reason
