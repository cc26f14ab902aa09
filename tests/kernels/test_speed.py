"""Instruction counts, which an emulator gives exactly, show when a core has lost its fast kernels."""

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import LINEAR, Network
from tests.codegen.test_rolling import one_layer
from tvmicro import kernels
from tvmicro.codegen.summary import summarize
from tvmicro.graph import Quantization, constant, ops
from tvmicro.machine.chips import CHIPS
from tvmicro.machine.ir import Loop, with_callees
from tvmicro.machine.size import code_size
from tvmicro.targets import TARGETS

# A little above what each takes, and far below portable C.
MOST_INSTRUCTIONS_FOR_A_MAC = {"qemu_m0": 3.0, "qemu_m3": 1.8, "qemu_m4": 1.1, "qemu_m7": 1.1, "qemu_m55": 0.22}


def network():
    net = Network()
    data = net.convolve(net.convolve(net.image(1, 8, 8, 16), 16), 32, (1, 1))
    return net.build(net.classify(net.convolve(net.filter(data), 16, (1, 1), LINEAR), 16))


@pytest.mark.parametrize(("board", "most"), MOST_INSTRUCTIONS_FOR_A_MAC.items())
def test_a_core_keeps_its_speed(board, most):
    firmware = tvmicro.build(network(), board)
    macs = sum(layer.macs for layer in summarize(firmware.program))
    with tvmicro.connect(firmware) as session:
        arena = session.zeros(firmware.program.arena, np.uint8)
        assert most / 2 < session.function("run")(arena).time / macs < most


def between_convolutions():
    """An attention block with a layer normalisation's arithmetic, from floats."""
    net = Network()
    data = net.quantize(net.input((2, 16, 16), np.float32), 0.02, -3)
    scores = net.softmax(net.apply(ops.MatMul(), data, data, scale=0.1, zero_point=1))
    mixed = net.apply(ops.MatMul(), scores, data, **LINEAR)
    mean = net.apply(ops.Reduce("mean", (2,)), mixed, shape=(2, 16, 1))
    gated = net.mul(net.apply(ops.Binary("sub"), mixed, mean, scale=0.037, zero_point=2), data, **LINEAR)
    return net.build(gated, net.apply(ops.Binary("maximum"), gated, mixed))


# Instructions for an element of the largest operand, a little above what each takes.
MOST_FOR_AN_ELEMENT = {
    "qemu_m0": {"convert": 45, "matmul": 80, "softmax": 46, "mean": 5.5, "sub": 12, "mul": 23, "maximum": 8},
    "qemu_m3": {"convert": 26, "matmul": 44, "softmax": 24, "mean": 3.4, "sub": 7, "mul": 13, "maximum": 9},
    "qemu_m4": {"convert": 11, "matmul": 31, "softmax": 16, "mean": 1.4, "sub": 7, "mul": 8, "maximum": 1.5},
}


@pytest.mark.parametrize(("board", "most"), MOST_FOR_AN_ELEMENT.items())
def test_the_layers_between_convolutions_keep_their_speed(board, most):
    with tvmicro.connect(tvmicro.build(between_convolutions(), board)) as session:
        profile, steps = session.profile(), session.program.plan.steps
    nodes = [steps[layer.step].node for layer in profile.layers]
    taken = {node.op.name: time / node.inputs[0].size for node, time in zip(nodes, profile.times, strict=True)}
    assert {name: count for name, count in taken.items() if not most[name] / 2 < count < most[name]} == {}


def wide_network():
    """In 16x8, from floats."""
    net, output = Network(), {"scale": 1e-4, "zero_point": 0}
    data = net.apply(ops.Convert(), net.input((1, 12, 12, 4), np.float32), dtype=np.int16, **output)
    data = net.convolve(data, 8, output=output)
    return net.build(net.add(data, net.depthwise(data, *net.parameters((1, 3, 3, 8), 3), **output), **output))


@pytest.mark.parametrize(
    ("board", "most"),
    [
        ("qemu_m0", {"convert": 31, "conv": 3.9, "depthwise": 8.1, "add": 35}),
        ("qemu_m3", {"convert": 18, "conv": 2.4, "depthwise": 4.4, "add": 13}),
        ("qemu_rv32", {"convert": 27, "conv": 3.3, "depthwise": 5.9, "add": 18}),
    ],
)
def test_16x8_keeps_its_speed_without_dsp_instructions(board, most):
    """In instructions for a MAC, or for an element."""
    with tvmicro.connect(tvmicro.build(wide_network(), board)) as session:
        profile, steps = session.profile(), session.program.plan.steps
    nodes = [steps[layer.step].node for layer in profile.layers]
    taken = {n.op.name: time / (n.op.macs(n) or n.output.size) for n, time in zip(nodes, profile.times, strict=True)}
    assert all(0.8 * most[name] < taken[name] < most[name] for name in most), taken


def one_step(dtype):
    """In floats a gate, and in integers an SVDF."""
    net = Network()
    if dtype == np.float32:
        return net.build(
            net.apply(ops.Unary("sigmoid"), net.dense(net.input((1, 128)), net.rng.normal(size=(64, 128))))
        )

    def fixed(*shape):
        return constant("weights", net.rng.integers(-127, 128, shape, np.int8), Quantization((0.002,), (0,)))

    data, state = (net.input((1, size), dtype, scale=0.05, zero_point=3) for size in (128, 64 * 16))
    bias = constant("bias", np.zeros(64, np.int32))
    return net.build(net.apply(ops.Svdf(), data, fixed(64, 128), fixed(64, 16), bias, state, **LINEAR))


@pytest.mark.parametrize(
    ("board", "dtype", "most"),
    [
        ("qemu_m4", np.int8, {"conv": 9000, "timefilter": 3900}),
        ("qemu_m4", np.float32, {"conv": 18500, "sigmoid": 2200}),
        ("qemu_m55", np.int8, {"conv": 1500, "timefilter": 700}),
        ("qemu_m55", np.float32, {"conv": 5500, "sigmoid": 700}),
    ],
)
def test_a_recurrent_step_keeps_its_speed(board, dtype, most):
    with tvmicro.connect(tvmicro.build(one_step(dtype), board)) as session:
        profile, steps = session.profile(), session.program.plan.steps
    taken = {steps[layer.step].node.op.name: time for layer, time in zip(profile.layers, profile.times, strict=True)}
    assert all(0.8 * most[name] < taken[name] < most[name] for name in most), taken


def test_the_steps_of_a_rolled_up_network_are_in_assembly():
    steps = tvmicro.compile(one_layer(10), chip="stm32l4r5").plan.steps
    families = {step.kernel.family for step in steps if isinstance(step.node.op, ops.Varying)}
    assert families == {"dense_varying_dsp", "sum_varying_thumb", "product_varying_dsp", "function_varying"}


@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
def test_the_code_that_is_weighed_grows_no_faster_than_a_window(cpu):
    def weighed(width):
        net = Network()
        (node,) = net.build(net.filter(net.image(1, 2, 300, 4), (1, width))).nodes
        offered = [kernel for kernel in kernels.shortlist(node, TARGETS[cpu]) if kernel.reads().is_plain]
        return sum(kernel.cost(node, TARGETS[cpu]).flash for kernel in offered)

    assert weighed(87) < 87 / 15 * weighed(15)


def test_hot_loops_fit_the_code_cache_and_reused_weights_leave_flash_once():
    program = tvmicro.compile(network(), chip="stm32l4r5", ram=64 << 10)
    for step in (step for step in program.plan.steps if step.kernel):
        routines = [f for f in with_callees(step.kernel.build(step.node, program.target).function) if f.isa]
        loops = [loop for routine in routines for loop in routine.body if isinstance(loop, Loop) and loop.trips > 1]
        assert all(code_size(loop.body) <= CHIPS["stm32l4r5"].code_cache.size for loop in loops), step.kernel
        if step.node.output.shape[1] > 1 and step.node.op.window.size == (1, 1):
            assert step.cost.causes.fetch + step.cost.causes.flash_data < 0.12 * step.cost.cycles, step.kernel
