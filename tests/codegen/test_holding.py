"""A loop's weights wait in RAM where flash is slow, no cache holds them, and there is room."""

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import Network
from tvmicro.boards import find_board
from tvmicro.codegen.passes.recurrent import split_recurrent
from tvmicro.deploy import build_model
from tvmicro.graph import constant, ops
from tvmicro.job import Job

UNITS, ROOMY = 20, 64 * 1024
MATRIX = 4 * 3 * UNITS * UNITS


@pytest.fixture(scope="module")
def gru():
    net = Network()
    shapes = [(3 * UNITS, 4), (3 * UNITS, UNITS), (3 * UNITS,), (3 * UNITS,)]
    weights = [constant("weights", np.float32(net.rng.normal(size=shape) / 4)) for shape in shapes]
    state = net.input((1, UNITS))
    return split_recurrent(net.build(net.apply(ops.Gru(True), net.input((1, 12, 4)), *weights, state)))


def held_bytes(program):
    return sum(step.held.copy.nbytes for step in program.plan.steps if step.held)


@pytest.mark.parametrize("options", [{}, {"slice": 20_000}])
def test_a_loop_reads_its_weights_from_the_arena(gru, options):
    program = tvmicro.compile(gru, chip="stm32l4r5", name="model", ram=ROOMY, **options)
    lean = tvmicro.compile(gru, chip="stm32l4r5", ram=program.ram - MATRIX, **options)
    assert held_bytes(program) >= MATRIX > held_bytes(lean)
    assert program.plan.cycles < 0.9 * lean.plan.cycles
    assert program.constant_bytes < lean.constant_bytes + MATRIX / 2
    index, copy = next((at, step.held.copy) for at, step in enumerate(program.plan.steps) if step.held)
    step = program.files["model.c"].split(f" model_step{index}(")[1].split("}")[0]
    assert f"(const void *)(arena + {program.plan.memory.offset(copy)})".replace("(arena + 0)", "arena") in step
    with tvmicro.connect(build_model(program, find_board("qemu_m4"))) as session:
        assert session.check().passed


@pytest.mark.parametrize(
    "options", [{"chip": "mimxrt1052"}, {"cpu": "cortex-m55"}, {"chip": "stm32l4r5", "optimize": "ram"}]
)
def test_nothing_is_held_where_a_cache_would_do_or_ram_is_dear(gru, options):
    assert not held_bytes(tvmicro.compile(gru, ram=ROOMY, **options))


def test_a_loop_that_a_cache_holds_waits_only_in_its_first_trip(gru):
    program = tvmicro.compile(gru, chip="mimxrt1052")
    looped = [step for step in program.plan.steps if step.kernel and step.runs > 1]
    cold = sum(step.kernel.cost(step.node, program.target).causes.flash_data for step in looped)
    assert cold > 0
    assert sum(step.wait("flash_data") * step.runs for step in looped) == pytest.approx(cold)


def test_the_report_lists_the_budget_that_holds_them(gru):
    assert any(step.held for step in Job.of(gru, None, None, None, chip="stm32l4r5").tradeoffs()[0].steps)
