import pytest

from tests.frontends.fuzz import fuzz


@pytest.mark.parametrize("seeds", [range(100), pytest.param(range(100, 400), marks=pytest.mark.long)], ids=str)
def test_mutants_are_refused_or_run_clean(seeds):
    counts, failures = fuzz(seeds)
    assert not failures, "\n".join(f"seed {seed}: {text}" for seed, text in failures.items())
    assert min(counts["refused"], counts["run"]) > len(seeds) / 10
