"""The proofs behind the shortcuts, checked on the host."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tvmicro.kernels.fixed_point import Requantization, quantize_multiplier
from tvmicro.kernels.requantize import _first_multiple_within, fit_single_product


@given(st.integers(0, 200), st.integers(1, 200), st.integers(0, 199), st.integers(0, 12))
def test_first_multiple_is_the_first(step, modulus, low, width):
    step, low = step % modulus, low % modulus
    hits = [n for n in range(modulus) if (n * step - low) % modulus <= width]
    assert _first_multiple_within(step, modulus, low, low + width) == (hits[0] if hits else None)


def scaling_of(factors, zero_point=-128, low=-128, high=127):
    multipliers, shifts = np.array([quantize_multiplier(factor) for factor in factors]).T
    return Requantization(multipliers, shifts, zero_point, low, high)


@pytest.mark.parametrize(("zero_point", "high"), [(-128, 127), (-128, 40), (17, 127)])
def test_a_fit_gives_the_same_for_every_sum(zero_point, high):
    rng = np.random.default_rng(high)
    factors = [*2 ** rng.uniform(-9.5, -5, 20), 2**-8, 3 * 2**-9, 1 / 300, 2**-18]
    scaling = scaling_of(factors, zero_point, zero_point, high)
    least, most = np.full(len(factors), -3000), np.full(len(factors), 200_000)
    fit = fit_single_product(scaling, least, most)
    sums = np.arange(least[0], most[0] + 1)[:, None]
    fitted = (((sums + fit.nudges) * fit.factors >> 32) + fit.addends) >> fit.shift
    np.testing.assert_array_equal(np.clip(fitted, zero_point, high), scaling.apply(sums))
    assert fit.factors.max() < 2**31


@pytest.mark.parametrize(
    "scaling",
    [scaling_of([0.003], zero_point=0), scaling_of([0.7]), scaling_of([0.3, 1.2345e-7])],
    ids=["negative results", "no right shift", "scales too far apart"],
)
def test_no_fit_is_claimed_where_none_holds(scaling):
    bound = np.full(len(scaling.shifts), 2**29)
    assert fit_single_product(scaling, -bound, bound) is None
