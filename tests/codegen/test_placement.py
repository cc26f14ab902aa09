"""Budgets for fast memories."""

import subprocess
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import tvmicro
from tests.conftest import DIGITS
from tvmicro.boards import find_board
from tvmicro.codegen import Options
from tvmicro.codegen.placement import choose
from tvmicro.codegen.summary import cycles_by_cause
from tvmicro.errors import UsageError
from tvmicro.kernels import Cost
from tvmicro.machine.price import Cycles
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


def test_the_longest_wait_for_each_byte_comes_first(plain):
    step = next(step for step in plain.plan.steps if step.kernel)
    layers = [(1000, 100), (1000, 900), (2000, 1000), (1000, 700)]  # bytes of weights, and cycles of waiting
    steps = [replace(step, cost=Cost(wait + 10, size, causes=Cycles(10, flash_data=wait))) for size, wait in layers]
    weights = (np.full(size, n, np.int8) for n, (size, _) in enumerate(layers))
    codes = {s: SimpleNamespace(source="", constants=[w]) for s, w in zip(steps, weights, strict=True)}
    for budget, expected in (1100, {1}), (2100, {1, 3}), (3100, {0, 1, 3}), (4100, {1, 2, 3}):
        assert choose(steps, codes.get, Options(weights_section=".dtcm", fast_data=budget)).weights == expected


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
