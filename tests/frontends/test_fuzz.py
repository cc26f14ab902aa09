from collections import Counter

import pytest

from tests.frontends.fuzz import fuzz


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 240), marks=pytest.mark.long)], ids=str)
def test_mutants_are_refused_or_run_clean(seeds):
    failures = list(fuzz(seeds, counts := Counter()))
    assert not failures, "\n".join(failures)
    assert min(counts["refused"], counts["run"]) > len(seeds) / 10
