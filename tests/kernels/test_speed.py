"""Instruction counts, which an emulator gives exactly, show when a core has lost its fast kernels."""

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import LINEAR, Network
from tvmicro import kernels
from tvmicro.codegen.summary import summarize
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
