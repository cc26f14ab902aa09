import re

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import residual_network
from tests.conftest import DIGITS
from tests.kernels import other_cases
from tests.kernels.harness import check_steps, step_for
from tests.kernels.test_speed import one_step
from tvmicro import kernels, reference
from tvmicro.codegen.options import Options
from tvmicro.deploy.samples import random_samples
from tvmicro.kernels.generic.family import Generic
from tvmicro.targets import TARGETS


def uses_r9(program):
    return bool(re.search(r"\br9\b", program.files["model.c"]))


@pytest.mark.parametrize("board", ["qemu_m0", "qemu_m3", "qemu_m4", "qemu_m55"])
def test_r9_can_be_reserved(board):
    model = residual_network(8, 8, 1)
    assert uses_r9(tvmicro.compile(model, board=board, name="model"))
    firmware = tvmicro.build(model, tvmicro.boards.find_board(board).changed(cflags="-ffixed-r9"), reserve_r9=True)
    assert not uses_r9(firmware.program)
    assert "__asm__(\n" in firmware.program.files["model.c"]
    (sample,) = random_samples(model, 1)
    with tvmicro.connect(firmware) as session:
        assert session.run(*sample)[0].tolist() == reference.Interpreter(model).run(*sample)[0].tolist()


def test_recurrent_layers_do_without_r9():
    model, board = one_step(np.int8), tvmicro.boards.find_board("qemu_m4").changed(cflags="-ffixed-r9")
    (node,) = model.nodes
    target = Options(reserve_r9=True).narrowed(board.target)
    check_steps([step_for(node, Generic(), target)], board, np.random.default_rng(0))
    assert not uses_r9(tvmicro.compile(model, board=board, name="model", reserve_r9=True))


def test_winograd_does_without_r9():
    program = tvmicro.compile(tvmicro.load(DIGITS), "cortex-m4", name="model", reserve_r9=True)
    assert "winograd" in program.files["model.c"]
    assert not uses_r9(program)


@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m3", "cortex-m4"])
def test_the_layers_between_convolutions_and_16x8_find_registers_without_r9(cpu):
    target, rng = Options(reserve_r9=True).narrowed(TARGETS[cpu]), np.random.default_rng(0)
    for maker in 12 * [other_cases.matrices, other_cases.broadcast, other_cases.attention, other_cases.wide_layer]:
        node = maker(rng, np.int8)
        for kernel in kernels.shortlist(node, target):
            if kernel.needs and kernel.reads().is_plain:
                assert not re.search(r"\br9\b", kernel.generate(node, target).source), kernel
