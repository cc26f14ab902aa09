"""Features combine. `python -m tests.codegen.combinations` runs as many more seeds as it is given."""

import pytest

from tests.codegen.combinations import Combination


@pytest.mark.parametrize("seed", [2, 6, *(pytest.param(seed, marks=pytest.mark.long) for seed in (1, 5, 7))])
def test_compiled(seed, tmp_path, pytestconfig):
    Combination(seed + 1000 * pytestconfig.getoption("--seed"), tmp_path).assert_right()


def test_uncompiled(tmp_path, pytestconfig):
    for seed in range(10, 16):
        Combination(seed + 1000 * pytestconfig.getoption("--seed"), tmp_path).assert_right(is_compiled=False)
