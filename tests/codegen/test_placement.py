"""Budgets for fast memories."""

import subprocess

import numpy as np
import pytest

import tvmicro
from tests.conftest import DIGITS
from tvmicro.boards import find_board
from tvmicro.codegen.summary import cycles_by_cause
from tvmicro.errors import UsageError
from tvmicro.projects.generate import render_project

SECTIONS = {"code_section": ".itcm", "weights_section": ".dtcm"}


@pytest.fixture(scope="module")
def plain():
    return tvmicro.compile(tvmicro.load(DIGITS), chip="mimxrt1052", name="m")


def section_sizes(program, folder):
    program.write(folder)
    flags = ["-mcpu=cortex-m7", "-mfloat-abi=hard", "-O2", "-Wall", "-Werror", "-r", "-nostdlib"]
    subprocess.run(["arm-none-eabi-gcc", *flags, *folder.glob("*.c"), "-o", folder / "m.o"], check=True)
    table = subprocess.check_output(["arm-none-eabi-size", "-A", folder / "m.o"], text=True)
    return {row.split()[0]: int(row.split()[1]) for row in table.splitlines() if row.startswith(".")}


def test_the_sections_keep_their_budgets_and_the_estimate_follows(plain, tmp_path):
    parts = plain.flash_parts
    budgets = {"fast_code": parts.kernels * 2 // 3, "fast_data": parts.constants * 2 // 3}
    placed = tvmicro.compile(plain.model, chip="mimxrt1052", name="m", **SECTIONS, **budgets)
    sizes = section_sizes(placed, tmp_path)
    assert 0 < sizes[".itcm"] <= budgets["fast_code"]
    assert 0 < sizes[".dtcm"] <= budgets["fast_data"]
    before, after = cycles_by_cause(plain), cycles_by_cause(placed)
    assert after["execute"] == before["execute"]
    assert 0 < after["fetch"] < before["fetch"] and 0 < after["flash_data"] < before["flash_data"]
    assert placed.plan.cycles == pytest.approx(sum(after.values()), abs=6)
    assert placed.placed().files == placed.files


def test_ample_memory_removes_every_wait_and_none_changes_nothing(plain):
    ample = cycles_by_cause(plain.placed(**SECTIONS, fast_code=1 << 20, fast_data=1 << 20))
    assert (ample["fetch"], ample["flash_data"]) == (0, 0)
    none = plain.placed(**SECTIONS, fast_code=0, fast_data=0)
    assert none.plan.cycles == plain.plan.cycles
    assert "\nHOT " not in none.files["m.c"] and " M_PLACED(4) =" not in none.files["m_constants.c"]


def test_weights_that_are_read_often_come_first():
    net, rng = tvmicro.graph.Builder("two"), np.random.default_rng(0)
    x = net.conv(net.input((1, 1, 1, 64), "int8", scale=0.1), rng.normal(size=(64, 1, 1, 64)), scale=0.1)
    y = net.conv(net.input((1, 16, 16, 64), "int8", scale=0.1), rng.normal(size=(64, 1, 1, 64)), scale=0.1)
    plain = tvmicro.compile(net.build(x, y), chip="stm32l4r5")
    size = {i: step.cost.flash for i, step in enumerate(plain.plan.steps) if step.kernel}
    waits = {i: plain.plan.steps[i].cost.causes.flash_data for i in size}
    placed = plain.placed(weights_section=".dtcm", fast_data=plain.flash_parts.constants - 100)
    assert placed.placement.weights == {max(waits, key=waits.get)}


def test_a_budget_needs_its_section(plain):
    with pytest.raises(UsageError, match="needs --code-section"):
        plain.placed(fast_code=1000)


@pytest.mark.parametrize("kind", ["standalone", "host-driven"])
def test_a_zephyr_project_uses_the_tcm_by_itself(plain, kind):
    board = find_board("mimxrt1050_evk").changed(itcm="128K")
    files, _ = render_project(plain, board, kind)
    assert 'section(".itcm")' in files["src/m.c"] and "\nHOT " in files["src/m.c"]
    assert 'section(".dtcm_data")' in files["src/m_constants.c"] and " M_PLACED(4) =" in files["src/m_constants.c"]
    files, _ = render_project(plain.placed(fast_data=0), board, kind)
    assert "dtcm_data" not in files["src/m_constants.c"]
