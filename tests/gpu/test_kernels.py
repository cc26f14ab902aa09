"""Every family and every float operator against the reference, and through NVRTC."""

import ctypes
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests.kernels import cases
from tests.kernels.generic import nodes
from tests.kernels.generic.test_operators import EVERY, check
from tests.kernels.harness import STRICT, check_steps, step_for
from tvmicro import kernels
from tvmicro.codegen.bench import Bench
from tvmicro.files import write_files
from tvmicro.graph import ops
from tvmicro.kernels.generic.family import Generic
from tvmicro.targets import Feature, find_target

FAMILIES = {name: family for name, family in kernels.families().items() if Feature.GPU in family.needs}
FLOAT = [(key, types) for key, types in EVERY if "float32" in types and not any(t[0] == "q" for t in types)]


def three_by_three(rng, dtype):
    before, after = (tuple(rng.integers(2, size=2).tolist()) for _ in range(2))
    over = ops.Window((3, 3), before=before, after=after)
    data, shape = cases.image(rng, over, cases.pick(rng, [8, 10, 16]), dtype)
    channels = cases.pick(rng, [9, 12, 32])
    return cases.weighted(rng, ops.Conv(over), data, (*shape, channels), (channels, 3, 3, data.shape[3]), 0)


MAKERS = [cases.convolution, cases.pointwise, cases.residual_convolution, cases.depthwise, cases.pool, three_by_three]


def kind_of(kernel):
    """Kernels of different kinds take different paths through their generator."""
    return kernel.width, *(getattr(kernel, choice, 0) > 2 for choice in ("staged", "slices", "size", "pixels"))


def varied_steps(family, target, rng, count):
    steps, seen = [], set()
    for attempt in range(10_000):
        node = cases.pick(rng, MAKERS)(rng, np.float32)
        choices = [k for k in family.candidates(node, target) if kind_of(k) not in seen or attempt > 20 * count]
        if choices and node.output.size * node.inputs[-1].size < 200_000:
            seen.add(kind_of(kernel := cases.pick(rng, choices)))
            steps.append(step_for(node, kernel, target))
        if len(steps) == count:
            return steps
    raise AssertionError(f"{family.family} suits only {len(steps)} of the random nodes")


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.parametrize("device", ["oclgrind", "nvidia"])
def test_family_matches_the_reference(family, device, request, pytestconfig):
    board, rng = request.getfixturevalue(device), np.random.default_rng(pytestconfig.getoption("--seed"))
    count = 60 if device == "nvidia" else 8 if family.fuses_residual else 4
    check_steps(varied_steps(family, board.target, rng, count), board, rng)


@pytest.mark.parametrize("device", [pytest.param("oclgrind", marks=pytest.mark.long), "nvidia"])
def test_every_float_operator_has_a_plain_kernel(device, request, pytestconfig):
    check(FLOAT, request.getfixturevalue(device), pytestconfig.getoption("--seed"))


@pytest.fixture(scope="module")
def toolkit():
    if not (spec := find_spec("nvidia")):
        pytest.skip("NVRTC is not installed")
    return next(Path(folder) / "cu13" for folder in spec.submodule_search_locations)


def nvrtc_log(toolkit, source):
    """What NVRTC has to say against the source."""
    ctypes.CDLL(next((toolkit / "lib").glob("libnvrtc-builtins.so*")), ctypes.RTLD_GLOBAL)
    nvrtc, program = ctypes.CDLL(next((toolkit / "lib").glob("libnvrtc.so*"))), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, 2, (ctypes.c_char_p * 2)(b"-arch=compute_75", b"-w"))
    size = ctypes.c_size_t()
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    return log.value.decode() if status else ""


def test_cuda_compiles(toolkit, tmp_path):
    target, rng = find_target("cuda"), np.random.default_rng(0)
    steps = [step for family in FAMILIES.values() for step in varied_steps(family, target, rng, 6)]
    drawn = (nodes.random_node(rng, key, types) for key, types in FLOAT)
    steps += [
        step_for(n, Generic() if hasattr(n.op, "kernel") else kernels.candidates(n, target)[0], target) for n in drawn
    ]
    files = Bench(steps, target).module.files
    assert not nvrtc_log(toolkit, files["bench.cu"])
    assert "undefined" in nvrtc_log(toolkit, files["bench.cu"].replace("#define vload4", "#define other"))
    write_files(tmp_path, files)
    host = ["cc", *STRICT, "-fsyntax-only", "-isystem", toolkit / "include", "bench_steps.c"]
    subprocess.run(host, cwd=tmp_path, check=True)
