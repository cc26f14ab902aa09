from dataclasses import replace

import numpy as np
import pytest

from tests.kernels import cases
from tvmicro import reference
from tvmicro.kernels.fixed_point import Addition, Requantization

FIRST, SECOND = np.mgrid[-128:128, -128:128].astype(np.int8).reshape(2, 1, 256, 256, 1)


def test_thresholds_are_where_the_output_steps():
    rng = np.random.default_rng(0)
    multipliers = np.concatenate([rng.integers(2**30, 2**31, 60), [2**30, 2**31 - 1] * 10])
    scaling = Requantization(multipliers, rng.integers(-20, 3, 80), zero_point=7, low=-128, high=127)
    levels = np.arange(-127, 128)[:, None]
    assert (scaling.apply(scaling.thresholds()) >= levels).all()
    assert (scaling.apply(scaling.thresholds() - 1) < levels).all()


@pytest.mark.parametrize("seed", range(30))
def test_addition_and_its_affine_form_match_the_reference_on_all_pairs(seed):
    node = cases.addition(np.random.default_rng(seed), np.int8)
    first, second, result = (replace(tensor, shape=FIRST.shape) for tensor in (*node.inputs, node.output))
    node = replace(node, inputs=(first, second), outputs=(result,))
    addition, (expected,) = Addition.of(node), reference.evaluate(node, [FIRST, SECOND])
    np.testing.assert_array_equal(addition.apply(FIRST, SECOND), expected)
    if form := addition.affine():
        total = FIRST.astype(np.int32) * form.first + SECOND.astype(np.int32) * form.second + form.offset
        np.testing.assert_array_equal(np.clip(total >> form.shift, addition.low, addition.high), expected)
