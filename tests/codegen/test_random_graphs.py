"""Passes, selection, schedules and memory together. Every compile also runs the plan's verifier."""

import pytest

import tvmicro
from tests.codegen.networks import assert_runs_like_the_reference, random_network

GOALS = ["ram", "speed", "flash"]


def seeds(quick, long):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(quick, quick + long))]


@pytest.fixture
def model(seed, pytestconfig):
    return random_network(seed + 1000 * pytestconfig.getoption("--seed"))


@pytest.mark.parametrize("seed", seeds(12, 24))
def test_on_the_host(model, seed, tmp_path):
    assert_runs_like_the_reference(tvmicro.compile(model, name="model", optimize=GOALS[seed // 4 % 3]), tmp_path)


@pytest.mark.parametrize("seed", seeds(4, 12))
def test_layer_by_layer_on_a_board(model, seed):
    board = ["qemu_m4", "qemu_m55", "qemu_m3", "qemu_m0", "qemu_rv32", "qemu_rv32v"][seed // 2 % 6]
    with tvmicro.connect(tvmicro.build(model, board, optimize=GOALS[seed % 3])) as session:
        assert session.check().difference is None
