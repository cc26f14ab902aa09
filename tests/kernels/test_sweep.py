"""Every family, present and future, over random shapes, quantisation, layouts and placements of rows."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

from tests.kernels import cases, other_cases, vector_cases
from tests.kernels.harness import check_steps, step_for
from tvmicro import boards, kernels
from tvmicro.codegen.bench import Bench
from tvmicro.graph import Layout, ops
from tvmicro.targets import Feature

MAKERS = cases.MAKERS + other_cases.MAKERS + vector_cases.MAKERS
LAYOUTS = [Layout(planar, wide) for planar in (False, True) for wide in (False, True)]
# The least core that has the instructions: it lacks the others, and qemu_m0 refuses unaligned access.
# A second board is for --long.
BOARDS = {
    Feature.GPU: [],
    Feature.VECTOR: ["host", "linux_aarch64"],
    Feature.HELIUM: ["qemu_m55"],
    Feature.FPU: ["qemu_m4"],
    Feature.DSP: ["qemu_m4"],
    Feature.THUMB2: ["qemu_m3"],
    Feature.THUMB: ["qemu_m0"],
    Feature.RISCV_VECTOR: ["qemu_rv32v"],
    Feature.RISCV: ["qemu_rv32"],
    Feature.NONE: ["host", "qemu_m0"],
}
LEVELS = [["-O2"], ["-Os", "-fno-omit-frame-pointer"], ["-O3"]]
FAMILIES = [
    pytest.param(family, board, id=f"{name}-{board}", marks=[pytest.mark.long] if rank else [])
    for name, family in kernels.families().items()
    for rank, board in enumerate(next(names for needs, names in BOARDS.items() if needs in family.needs))
]
FUSED = {"residual": cases.residual_convolution, "pool": cases.pooled_convolution, "table": cases.layer_with_table}
FUSIONS = [
    pytest.param(family, board, maker, id=f"{family.family}-{board}-{kind}")
    for family, first in (case.values for case in FAMILIES if not case.marks)
    for board in [first, *(["qemu_m3"] if first == "qemu_m0" else [])]  # which requantises in another way
    for kind, maker in FUSED.items()
    if getattr(family, f"fuses_{kind}")
]


def random_steps(family, target, rng, count, offered=MAKERS):
    makers, steps = dict.fromkeys(offered, 0), []
    for _ in range(20_000):
        # Makers that never suit the family are given up on.
        maker = cases.pick(rng, [maker for maker, misses in makers.items() if misses < 300] or offered)
        node = maker(rng, cases.pick(rng, [np.int8, np.float32]))
        if not (choices := list(family.candidates(node, target)) if family.knows(node.op) else []):
            makers[maker] += 1
            continue
        if isinstance(node.op, ops.Conv | ops.Depthwise) and not cases.responds(rng, node):
            continue
        assert family in kernels.eligible(node, target), "its package's may_suit would hide this family"
        makers[maker], kernel = 0, cases.pick(rng, choices)
        is_image = node.output.dtype == np.int8 and len(node.output.shape) == 4
        layouts = [Layout(), *(layout for layout in LAYOUTS if is_image and kernel.may_write(node, layout))]
        steps.append(step_for(node, kernel, target, cases.pick(rng, layouts)))
        if len(steps) == count:
            return steps
    raise AssertionError(f"{family.family} suits only {len(steps)} of the random nodes: add a maker to cases.py")


@pytest.mark.parametrize("maker", [cases.convolution, cases.depthwise, cases.dense])
def test_random_layers_respond_to_their_input(maker):
    """The sweep passes over the few that do not, such as one whose only window lies in the padding."""
    rng = np.random.default_rng(0)
    assert sum(cases.responds(rng, maker(rng, np.int8)) for _ in range(100)) >= 90


def in_batches(node, times):
    inputs, outputs = (
        tuple(t if t.is_constant else replace(t, shape=(times * t.shape[0], *t.shape[1:])) for t in tensors)
        for tensors in (node.inputs, node.outputs)
    )
    return replace(node, inputs=inputs, outputs=outputs)


def check_declarations(step, target):
    """What the compiler takes a family's word for."""
    assert "KERNEL" not in Bench([step], target).module.files["bench_steps.c"], "only functions' names are replaced"
    if step.by_rows:
        # Both are large, since a shortcut may be proven only for a tensor that is worth it.
        many, tripled = (step.kernel.cost(in_batches(step.node, times), target).cycles for times in (4096, 3 * 4096))
        assert tripled == pytest.approx(3 * many), "the estimate must cover every image of a batch"


@pytest.mark.parametrize(("family", "board"), FAMILIES)
@pytest.mark.parametrize("optimised", [True, pytest.param(False, marks=pytest.mark.long)], ids=["optimised", "O0"])
def test_family_matches_the_reference(family, board, optimised, pytestconfig):
    rng = np.random.default_rng([zlib.crc32(family.family.encode()), optimised, pytestconfig.getoption("--seed")])
    board, flags = boards.find_board(board), cases.pick(rng, LEVELS) if optimised else ["-O0", "-fno-builtin"]
    steps = random_steps(family, board.target, rng, 16 if optimised and pytestconfig.option.long else 8)
    check_steps(steps, board, rng, flags=flags if board.emulated else ())
    check_declarations(steps[0], board.target)


@pytest.mark.long
@pytest.mark.parametrize(("family", "board", "maker"), FUSIONS)
def test_family_does_what_it_fuses(family, board, maker, pytestconfig):
    """Among all its nodes, the sweep would draw too few of these."""
    rng = np.random.default_rng([zlib.crc32(family.family.encode()), pytestconfig.getoption("--seed")])
    board = boards.find_board(board)
    check_steps(random_steps(family, board.target, rng, 8, [maker]), board, rng)
