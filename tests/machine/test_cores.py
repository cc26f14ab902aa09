"""The timing tables against LLVM's, which Arm's engineers wrote, on the hot loops of real kernels."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from tests.kernels import cases
from tvmicro import kernels
from tvmicro.codegen.estimator import with_layouts
from tvmicro.graph import Layout, ops
from tvmicro.machine.ir import Instr, Loop, walk, with_callees
from tvmicro.machine.isa.arm import Q, R, S
from tvmicro.machine.operands import Address
from tvmicro.machine.pipeline import Pipeline
from tvmicro.targets import Feature, find_target

MCA = shutil.which("llvm-mca-19")  # older ones know no Cortex-M85
TRIPS = 20

pytestmark = pytest.mark.skipif(not MCA, reason="needs Debian's llvm-19")


def nodes():
    rng, same = np.random.default_rng(0), ops.Window((3, 3), before=(1, 1), after=(1, 1))
    data, floats = (cases.activation(rng, "data", (1, 8, 8, 64), dtype) for dtype in (np.int8, np.float32))
    yield cases.weighted(rng, ops.Conv(), data, data.shape, (64, 1, 1, 64), 0)
    yield cases.weighted(rng, ops.Conv(same), data, data.shape, (64, 3, 3, 64), 0)
    yield cases.weighted(rng, ops.Depthwise(same), data, data.shape, (1, 3, 3, 64), 3)
    yield cases.weighted(rng, ops.Conv(), floats, data.shape, (64, 1, 1, 64), 0)


def hot_loop(node, target):
    """The longest innermost loop of the fastest kernel in assembly."""
    choices = [(k, with_layouts(node, k.reads(), Layout())) for k in kernels.shortlist(node, target) if k.needs]
    kernel, node = min(choices, key=lambda choice: choice[0].cost(choice[1], target).cycles)
    functions = [function for function in with_callees(kernel.build(node, target).function) if function.isa]
    loops = (s.body for function in functions for s in walk(function.body) if isinstance(s, Loop))
    return kernel.name, max((body for body in loops if all(isinstance(s, Instr) for s in body)), key=len)


def own_cycles(body, target):
    pipeline = Pipeline(target.core, 0)
    for instr in body * TRIPS:
        pipeline.issue(instr, pipeline.start(instr))
    return pipeline.now


def llvm_cycles(body, target):
    text = "\n".join(target.isa.text(instr.name, instr.operands) for instr in body)
    command = [
        MCA,
        "-mtriple=thumb-none-eabi",
        f"-mcpu={target.cpu}",
        f"-iterations={TRIPS}",
        "-all-views=0",
        "-summary-view",
    ]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return int(re.search(r"Total Cycles: +(\d+)", done.stdout)[1])


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m7", "cortex-m55"])
def test_hot_loops_take_about_as_long_as_llvm_says(cpu):
    """llvm-mca lets no result arrive before an earlier one, so it stalls a load behind any slow instruction.

    That rules out the loops of the Cortex-M85, and floats on the M7. The probes below cover those.
    """
    target = find_target(cpu)
    loops = dict(hot_loop(node, target) for node in nodes() if node.output.dtype == np.int8 or not target.core.pairs)
    ratios = {name: own_cycles(body, target) / llvm_cycles(body, target) for name, body in loops.items()}
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.15)


def probes(target):
    """Runs of independent instructions for their throughput, and single ones that wait for themselves."""
    yield "sums", [("add", R[n], R[8], R[9]) for n in range(6)]
    yield "products", [("mla", R[n], R[8], R[9], R[n]) for n in range(6)]
    yield "a chain of products", [("mul", R[0], R[0], R[1])]
    yield "float products", [("vmul.f32", S[n], S[8], S[9]) for n in range(6)]
    if target.has(Feature.HELIUM):
        yield "fused products", [("vfma.f32", S[n], S[8], S[9]) for n in range(6)]
        yield "dot products", [("vmladava.s8", R[n], Q[0], Q[1]) for n in (0, 2, 4)]
        yield "vector floats", [("vfma.f32", Q[n], Q[7], R[0]) for n in range(3)]
        yield "a chain of narrowings", [("vqmovnb.s32", Q[0], Q[0])]
        yield "a chain through two pipes", [("vadd.i32", Q[0], Q[0], Q[1]), ("vmla.s32", Q[0], Q[1], R[0])]
        yield "a copy", [("vldrw.32", Q[0], Address(R[0])), ("vstrw.32", Q[0], Address(R[1]))]


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m7", "cortex-m55", "cortex-m85"])
def test_throughputs_and_latencies_are_llvms(cpu):
    target = find_target(cpu)
    bodies = {name: [target.isa.instr(op, tuple(rest)) for op, *rest in lines] for name, lines in probes(target)}
    own, llvm = (
        {name: run(body, target) / TRIPS for name, body in bodies.items()} for run in (own_cycles, llvm_cycles)
    )
    assert own == pytest.approx(llvm, abs=0.35)
